//! POSIX timers that signal one thread. The system calls are made directly, as glibc's wrappers
//! hide the kernel's id.
#![allow(unsafe_code)]

use std::io;
use std::ptr;

/// The kernel's id of a timer.
pub struct Timer(pub libc::c_int);

impl Timer {
    /// A stopped timer that will send `signal` to `thread`, carrying `tag`.
    pub fn new(thread: libc::pid_t, signal: libc::c_int, tag: usize) -> io::Result<Self> {
        let mut id: libc::c_int = 0;
        // SAFETY: All zeros is a valid `sigevent`. The kernel reads it and writes one `c_int`.
        let status = unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = thread;
            event.sigev_signo = signal;
            event.sigev_value.sival_ptr = ptr::without_provenance_mut(tag);
            libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &raw const event,
                &raw mut id,
            )
        };
        match status {
            0 => Ok(Self(id)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: The call takes no pointer, and the timer is ours alone.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
