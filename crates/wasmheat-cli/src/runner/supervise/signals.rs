//! The signals that ask us to end. They are caught, so that the profile is written first.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// They are caught from its making on.
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let signals = Self(Arc::default());
        signals.register().context("cannot handle signals")?;
        Ok(signals)
    }

    fn register(&self) -> std::io::Result<()> {
        for signal in [SIGINT, SIGTERM].into_iter().chain(system::others()) {
            if signal == SIGINT || system::is_quit(signal) {
                // Pressing the key again ends the process at once.
                let was_pressed = Arc::new(AtomicBool::new(false));
                flag::register_conditional_default(signal, was_pressed.clone())?;
                flag::register(signal, was_pressed)?;
            }
            flag::register_usize(signal, self.0.clone(), signal as usize)?;
        }
        Ok(())
    }

    pub fn caught(&self) -> Option<c_int> {
        Some(self.0.load(SeqCst) as c_int).filter(|signal| *signal != 0)
    }

    /// Returns the first signal, or `None` after `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<c_int> {
        let start = Instant::now();
        while self.caught().is_none() && timeout.is_none_or(|timeout| start.elapsed() < timeout) {
            std::thread::sleep(CHECK_INTERVAL);
        }
        self.caught()
    }
}

/// Whether it is one of the two by which a server is shut down in good order.
pub fn is_orderly(signal: c_int) -> bool {
    matches!(signal, SIGINT | SIGTERM)
}

pub use system::is_out_of_cpu;

#[cfg(unix)]
mod system {
    use std::ffi::c_int;

    use libc::{SIGHUP, SIGQUIT, SIGXCPU};

    /// One that we were started to ignore, as by `nohup`, stays ignored.
    pub fn others() -> impl Iterator<Item = c_int> {
        [SIGHUP, SIGQUIT, SIGXCPU]
            .into_iter()
            .filter(|it| !is_ignored(*it))
    }

    fn is_ignored(signal: c_int) -> bool {
        // SAFETY: All zeros is a valid `sigaction`. Given no new action, the call changes nothing
        // and only writes the current one to it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    pub fn is_quit(signal: c_int) -> bool {
        signal == SIGQUIT
    }

    /// Whether it says that our CPU time is used up. The hard limit, which kills, may be near.
    pub fn is_out_of_cpu(signal: c_int) -> bool {
        signal == SIGXCPU
    }
}

#[cfg(not(unix))]
mod system {
    use std::ffi::c_int;

    pub fn others() -> impl Iterator<Item = c_int> {
        std::iter::empty()
    }

    pub fn is_quit(_: c_int) -> bool {
        false
    }

    pub fn is_out_of_cpu(_: c_int) -> bool {
        false
    }
}
