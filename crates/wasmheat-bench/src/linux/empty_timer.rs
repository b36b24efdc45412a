//! A timer whose handler does nothing: the least that any signal sampler can cost.
#![allow(unsafe_code)]

use std::{io, mem, ptr};

pub struct EmptyTimer(libc::timer_t);

extern "C" fn do_nothing(_signal: libc::c_int) {}

impl EmptyTimer {
    /// Interrupts the calling thread until it is dropped.
    pub fn start(period_nanoseconds: i64) -> io::Result<Self> {
        // SAFETY: All zeros is valid for each of these structs, the handler touches nothing, and
        // the timer is set only if it was created.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGPROF, &action, ptr::null_mut());

            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_signo = libc::SIGPROF;
            let mut timer = mem::zeroed();
            if libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0 {
                return Err(io::Error::last_os_error());
            }
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_interval.tv_nsec = period_nanoseconds;
            setting.it_value.tv_nsec = period_nanoseconds / 2;
            libc::timer_settime(timer, 0, &setting, ptr::null_mut());
            Ok(Self(timer))
        }
    }
}

impl Drop for EmptyTimer {
    fn drop(&mut self) {
        // SAFETY: The timer was created by `start`, and is deleted once.
        unsafe { libc::timer_delete(self.0) };
    }
}
