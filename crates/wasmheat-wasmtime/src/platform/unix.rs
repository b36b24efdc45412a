//! Clocks and memory on Unix.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::ptr;

use super::WORD;

/// The nanoseconds of CPU time that the calling thread has used, in the kernel too.
pub fn thread_cpu() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// In nanoseconds. A signal handler may call it.
pub(super) fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    // SAFETY: All zeros is a valid `timespec`, and the call writes nothing else.
    let (status, time) = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(clock, &mut time), time)
    };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Has the system copy words, so that an address may be anything, even in memory that another thread
/// is just unmapping. On Unix they go through a pipe.
pub struct WordCopier(PipeReader, PipeWriter);

impl WordCopier {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        // An aligned word lies in one page, so it is written whole or not at all.
        let source = address
            .is_multiple_of(WORD)
            .then(|| ptr::with_exposed_provenance(address))?;
        // SAFETY: The kernel only reads from the address, and fails if it cannot.
        let written = unsafe { libc::write(self.1.as_raw_fd(), source, WORD) };
        let mut word = [0; WORD];
        (written == WORD as isize && (&self.0).read_exact(&mut word).is_ok())
            .then(|| usize::from_ne_bytes(word))
    }
}

pub fn reserve(length: usize) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: A mapping at an address of the system's choice replaces nothing.
    match unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) } {
        libc::MAP_FAILED => ptr::null_mut(),
        start => start.cast(),
    }
}

pub unsafe fn open(start: *mut u8, length: usize) -> bool {
    // SAFETY: The caller owns the range.
    unsafe { libc::mprotect(start.cast(), length, libc::PROT_READ | libc::PROT_WRITE) == 0 }
}

pub unsafe fn release(start: *mut u8, length: usize) {
    // SAFETY: The caller owns the range, and is done with it.
    unsafe { libc::munmap(start.cast(), length) };
}

pub fn prefer_huge_pages(_start: *mut u8, _length: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: This advice changes neither the content of memory nor the access to it.
    unsafe {
        libc::madvise(_start.cast(), _length, libc::MADV_HUGEPAGE)
    };
}
