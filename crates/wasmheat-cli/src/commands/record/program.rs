//! Waiting for the program that is recorded, and passing its ending on.

use std::io;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use crate::runner::supervise::signals::CHECK_INTERVAL;
use crate::terminal;

/// A signal to our process group reaches the program too, which gets this long to end by it.
pub const GRACE: Duration = Duration::from_secs(1);
/// What a shell gives a command that it cannot find, and one that it cannot run.
const NOT_FOUND_STATUS: u8 = 127;
pub const NOT_EXECUTABLE_STATUS: u8 = 126;

pub fn not_started(cause: &io::Error, program: &Path) -> ExitCode {
    let name = program.to_string_lossy();
    let advice = if name.parse::<u32>().is_ok() {
        format!("; to attach to a process, give --pid {name}")
    } else if program.is_file() && name.ends_with("js") {
        format!("; for a script, give `node {name}`")
    } else {
        String::new()
    };
    terminal::error(&anyhow!("cannot run {name}: {cause}{advice}"));
    ExitCode::from(match cause.kind() {
        io::ErrorKind::NotFound => NOT_FOUND_STATUS,
        _ => NOT_EXECUTABLE_STATUS,
    })
}

pub fn wait_until(timeout: Option<Duration>, mut is_over: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_over() {
        match timeout.map_or(CHECK_INTERVAL, |it| it.saturating_sub(start.elapsed())) {
            Duration::ZERO => return,
            left => std::thread::sleep(left.min(CHECK_INTERVAL)),
        }
    }
}

/// Our own status: the program's if that has failed, or else whether all was written.
pub fn status(program: Option<ExitStatus>, is_written: bool) -> ExitCode {
    match program.filter(|status| !status.success()) {
        #[cfg(unix)]
        Some(status)
            if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) =>
        {
            die_of(signal)
        }
        Some(status) => ExitCode::from(status.code().unwrap_or(1) as u8),
        None if is_written => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    }
}

/// Only so can a shell tell that the program was killed.
#[cfg(unix)]
fn die_of(signal: std::ffi::c_int) -> ExitCode {
    use rustix::process::{Resource, Rlimit, setrlimit};
    // Our core dump would take the place of the program's.
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = setrlimit(Resource::Core, none);
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    ExitCode::from(128 + signal as u8)
}
