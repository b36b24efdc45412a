//! The system's clocks, in nanoseconds. On Unix a signal handler may read them.
#![allow(unsafe_code)]

/// The CPU time that the calling thread has used, in the kernel too.
#[cfg(unix)]
pub(crate) fn thread_cpu() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// The clock that the signal sampler's timers run on.
#[cfg(signal_sampler)]
pub(crate) fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// The CPU time of another thread of this process, unless it has ended.
#[cfg(signal_sampler)]
pub(crate) fn cpu_of(thread: libc::pid_t) -> Option<u64> {
    // The kernel's encoding. `pthread_getcpuclockid` gives the same, but not safely for a thread
    // that may be gone.
    const PER_THREAD_SCHEDULER_CLOCK: libc::clockid_t = 6;
    read(!thread << 3 | PER_THREAD_SCHEDULER_CLOCK)
}

#[cfg(unix)]
fn read(clock: libc::clockid_t) -> Option<u64> {
    // SAFETY: All zeros is a valid `timespec`, and the call writes nothing else.
    let (status, time) = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(clock, &mut time), time)
    };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The CPU time that the calling thread has used. Windows counts it in steps of about 16 ms.
#[cfg(windows)]
pub(crate) fn thread_cpu() -> u64 {
    use windows_sys::Win32::Foundation::FILETIME;
    use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes};

    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: The handle is this thread's, and each pointer is to a distinct `FILETIME`.
    unsafe { GetThreadTimes(GetCurrentThread(), created, exited, kernel, user) };
    let ticks =
        |time: &FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    (ticks(kernel) + ticks(user)) * 100
}
