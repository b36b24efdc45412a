//! Signals, timers and the loader's images, on Linux on x86-64 and aarch64.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod arch;
pub mod images;
pub mod kernel;
pub mod timer;

use std::ops::Range;
use std::{mem, ptr};

use super::system::read_clock;

/// What a thread was doing when a signal reached it.
#[derive(Clone, Copy, PartialEq)]
pub enum Interrupted {
    UserCode,
    /// Returning from a system call that had done its work.
    SystemCall,
    /// Waiting in a system call, which the signal has cut short.
    Wait,
}

impl Interrupted {
    fn new(restarts_call: bool, follows_call: bool, is_eintr: bool) -> Self {
        if restarts_call || follows_call && is_eintr {
            Self::Wait
        } else if follows_call {
            Self::SystemCall
        } else {
            Self::UserCode
        }
    }
}

/// The clock that the signal sampler's timers run on.
pub fn monotonic() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// The CPU time of another thread of this process, unless it has ended.
pub fn cpu_of(thread: libc::pid_t) -> Option<u64> {
    // The kernel's encoding. `pthread_getcpuclockid` gives the same, but not safely for a thread
    // that may be gone.
    const PER_THREAD_SCHEDULER_CLOCK: libc::clockid_t = 6;
    read_clock(!thread << 3 | PER_THREAD_SCHEDULER_CLOCK)
}

/// The addresses of the calling thread's stack. Empty if the system does not say.
pub fn thread_stack() -> Range<usize> {
    // For the main thread, glibc reads the process's whole memory map to answer.
    thread_local!(static STACK: Range<usize> = ask_for_thread_stack());
    STACK.with(Range::clone)
}

fn ask_for_thread_stack() -> Range<usize> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: The attributes are read and destroyed only after the first call has filled them in.
    unsafe {
        let mut attributes: libc::pthread_attr_t = mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    start.addr()..start.addr() + size
}
