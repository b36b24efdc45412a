//! Another profiler in the same process.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static COUNT: AtomicU64 = AtomicU64::new(0);

pub fn install() {
    extern "C" fn handle(_: libc::c_int) {
        COUNT.fetch_add(1, SeqCst);
        // Long enough to be interrupted by the sampler now and then.
        crate::support::burn(10);
    }
    // SAFETY: The handler only touches an atomic and reads the clock.
    unsafe { libc::signal(libc::SIGPROF, handle as *const () as usize) };
}

/// `thread` must not have been joined.
pub fn send(thread: libc::pthread_t) {
    // SAFETY: The signal has a handler, and the id is valid until the thread is joined.
    unsafe { libc::pthread_kill(thread, libc::SIGPROF) };
}

pub fn count() -> u64 {
    COUNT.load(SeqCst)
}
