//! `perf record` on the calling thread, turned on and off through its control pipes.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub struct Perf {
    child: RefCell<Child>,
    _folder: tempfile::TempDir,
}

impl Perf {
    /// It will take whole stacks, at 1 kHz.
    pub fn attach() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new("perf");
        command.args("record -q -g -e cpu-clock -F 1000 --delay=-1 --control=fd:0,1 -t".split(' '));
        command.arg(rustix::thread::gettid().as_raw_nonzero().to_string());
        command
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // It would otherwise take a piped stdout for its output.
        let child = command
            .args(["-o", "perf.data"])
            .stderr(Stdio::null())
            .spawn();
        Ok(Self {
            child: RefCell::new(child.context("cannot run perf")?),
            _folder: folder,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.borrow().id()
    }

    pub fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.command("enable")?;
        let result = work();
        self.command("disable")?;
        result
    }

    fn command(&self, word: &str) -> Result<()> {
        let child = &mut *self.child.borrow_mut();
        let pipes = child.stdin.as_mut().zip(child.stdout.as_mut());
        let (control, answers) = pipes.context("perf has no pipes")?;
        control.write_all(format!("{word}\n").as_bytes())?;
        let mut answer = *b"ack\n\0";
        answers.read_exact(&mut answer).context("perf has ended")
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        let _ = self.child.get_mut().kill();
        let _ = self.child.get_mut().wait();
    }
}
