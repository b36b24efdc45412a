//! Waiting for the guest's thread, a deadline or a signal, whichever comes first.
//!
//! The guest's code is unmodified, so nothing can make it return. It runs on a thread of its own,
//! and when its time is up the profile is written and the process ends around it.

pub mod signals;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use self::signals::{CHECK_INTERVAL, Signals};
use crate::runner::ending::Ending;
use crate::runner::guest::Outcome;

/// What the host gets beside the guest's own stack: as much as a main thread has.
const HOST_STACK_BYTES: usize = 8 << 20;

pub fn guest_thread(guest_stack_bytes: usize) -> std::thread::Builder {
    std::thread::Builder::new()
        .name("guest".to_owned())
        .stack_size(guest_stack_bytes + HOST_STACK_BYTES)
}

pub fn supervise(
    timeout: Option<Duration>,
    guest_stack_bytes: usize,
    guest: impl FnOnce() -> Outcome + Send + 'static,
) -> Result<Ending> {
    let signals = Signals::catch()?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (finish, finished) = mpsc::channel();
    let thread = guest_thread(guest_stack_bytes);
    (thread.spawn(move || finish.send(guest()))).context("cannot start the guest's thread")?;

    loop {
        let left = deadline.map_or(Duration::MAX, |at| {
            at.saturating_duration_since(Instant::now())
        });
        let finished = finished.recv_timeout(left.min(CHECK_INTERVAL));
        let ending = match (finished, signals.caught()) {
            (Ok(outcome), _) => return outcome.map(Ending::Finished),
            (Err(mpsc::RecvTimeoutError::Disconnected), _) => bail!("the guest's thread panicked"),
            (Err(_), Some(signal)) => Ending::Signalled(signal),
            _ if left <= CHECK_INTERVAL => Ending::TimedOut(timeout.unwrap_or_default()),
            _ => continue,
        };
        silence_stdout();
        return Ok(ending);
    }
}

/// A guest that is past its end runs on while we write. What it prints then must not show.
fn silence_stdout() {
    #[cfg(unix)]
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}
