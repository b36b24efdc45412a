//! The system calls of the signal handler.
//!
//! They bypass libc. That leaves `errno` alone, and the handler always runs with cold caches, so
//! each page of code that it spares counts.
#![allow(unsafe_code)]

use std::{mem, ptr};

use super::arch::system_call;

/// Makes a timer fire once, at this time of the monotonic clock.
///
/// The kernel does not hand out an id again soon, so setting a deleted timer just fails.
#[inline]
pub fn set_timer(id: libc::c_int, nanoseconds: u64) {
    let no_interval_then_time = [
        0,
        0,
        nanoseconds / 1_000_000_000,
        nanoseconds % 1_000_000_000,
    ];
    let setting = no_interval_then_time.as_ptr().expose_provenance();
    // SAFETY: Four 64-bit words are an `itimerspec`. The kernel checks the id, and only reads.
    unsafe {
        system_call(
            libc::SYS_timer_settime,
            [id as usize, libc::TIMER_ABSTIME as usize, setting, 0],
        )
    };
}

/// The calling thread's CPU time, in nanoseconds.
#[inline]
pub fn thread_cpu() -> u64 {
    let mut time = [0_u64; 2];
    let (clock, address) = (
        libc::CLOCK_THREAD_CPUTIME_ID as usize,
        time.as_mut_ptr().expose_provenance(),
    );
    // SAFETY: Two 64-bit words are a `timespec`, and the kernel writes nothing else.
    unsafe { system_call(libc::SYS_clock_gettime, [clock, address, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

/// How often the calling thread has given up the CPU to wait.
pub fn thread_sleeps() -> i64 {
    // SAFETY: All zeros is a valid `rusage`, and the kernel writes nothing else.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        let address = ptr::from_mut(&mut usage).expose_provenance();
        system_call(
            libc::SYS_getrusage,
            [libc::RUSAGE_THREAD as usize, address, 0, 0],
        );
        usage.ru_nvcsw
    }
}

/// Whether the word at `address` can be read.
///
/// `rt_sigprocmask` copies in a word before it looks at what to do with it. Given nonsense to
/// do, it fails either way, and the error tells whether the word could be read.
pub fn is_readable(address: usize) -> bool {
    thread_local!(static TELLS_BAD_ADDRESSES: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    const NO_SUCH_ACTION: usize = 0x7fff;
    let error_for = |address: usize| {
        // SAFETY: The kernel checks the address, and changes nothing.
        -unsafe { system_call(libc::SYS_rt_sigprocmask, [NO_SUCH_ACTION, address, 0, 8]) }
    };
    // An emulated kernel that checked in the other order would vouch for every address.
    if !TELLS_BAD_ADDRESSES.get() {
        TELLS_BAD_ADDRESSES.set(error_for(8) == i64::from(libc::EFAULT));
    }
    TELLS_BAD_ADDRESSES.get() && address != 0 && error_for(address) == i64::from(libc::EINVAL)
}
