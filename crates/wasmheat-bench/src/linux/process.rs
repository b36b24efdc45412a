//! Measuring a whole process.
#![allow(unsafe_code)]

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub struct Measured {
    /// In nanoseconds.
    pub elapsed: u64,
    /// In bytes.
    pub peak_memory: u64,
    pub stdout: Vec<u8>,
}

/// The command that was built beside this program.
pub fn wasmheat() -> Result<Command> {
    Ok(Command::new(
        std::env::current_exe()?.with_file_name("wasmheat"),
    ))
}

#[allow(clippy::zombie_processes, reason = "wait4 waits for it")]
pub fn measure(command: &mut Command) -> Result<Measured> {
    let start = Instant::now();
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {command:?}"))?;
    let mut stdout = Vec::new();
    child
        .stdout
        .take()
        .context("it has no stdout")?
        .read_to_end(&mut stdout)?;
    let mut status = -1;
    // SAFETY: All zeros is a valid `rusage`, and the kernel writes only to it and to `status`.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "{command:?} failed");
    Ok(Measured {
        elapsed: start.elapsed().as_nanos() as u64,
        peak_memory: usage.ru_maxrss as u64 * 1024,
        stdout,
    })
}
