//! Waiting for the guest's thread, a deadline or a signal, whichever comes first.
//!
//! The guest's code is unmodified, so nothing can make it return. It runs on a thread of its own,
//! and when its time is up the profile is written and the process ends around it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::ending::Ending;
use crate::guest::Outcome;

/// As much as a main thread has, which is where other runners put the guest.
const STACK_BYTES: usize = 8 << 20;
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub fn supervise(
    timeout: Option<Duration>,
    guest: impl FnOnce() -> Outcome + Send + 'static,
) -> Result<Ending> {
    let Signals(signal) = Signals::catch()?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (finish, finished) = mpsc::channel();
    let thread = std::thread::Builder::new()
        .name("guest".to_owned())
        .stack_size(STACK_BYTES);
    (thread.spawn(move || finish.send(guest()))).context("cannot start the guest's thread")?;

    loop {
        let left = deadline.map_or(Duration::MAX, |at| {
            at.saturating_duration_since(Instant::now())
        });
        let ending = match finished.recv_timeout(left.min(SIGNAL_CHECK_INTERVAL)) {
            Ok(outcome) => return outcome.map(Ending::Finished),
            Err(mpsc::RecvTimeoutError::Disconnected) => bail!("the guest's thread panicked"),
            Err(_) if signal.load(SeqCst) != 0 => Ending::Signalled(signal.load(SeqCst) as c_int),
            Err(_) if left <= SIGNAL_CHECK_INTERVAL => {
                Ending::TimedOut(timeout.unwrap_or_default())
            }
            Err(_) => continue,
        };
        silence_stdout();
        return Ok(ending);
    }
}

/// The signals that ask us to end, which are caught from its making on.
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> Result<Self> {
        Ok(Self(catch_signals().context("cannot handle signals")?))
    }

    /// Returns at the first signal, or after `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) {
        let start = Instant::now();
        while self.0.load(SeqCst) == 0 && timeout.is_none_or(|timeout| start.elapsed() < timeout) {
            std::thread::sleep(SIGNAL_CHECK_INTERVAL);
        }
    }
}

/// Notes the first signal that asks us to end. A second Ctrl-C ends the process at once.
fn catch_signals() -> std::io::Result<Arc<AtomicUsize>> {
    let caught = Arc::new(AtomicUsize::new(0));
    let was_interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, was_interrupted.clone())?;
    signal_hook::flag::register(SIGINT, was_interrupted)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    Ok(caught)
}

/// A guest that is past its end runs on while we write. What it prints then must not show.
fn silence_stdout() {
    #[cfg(unix)]
    if let Ok(null) = std::fs::File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}
