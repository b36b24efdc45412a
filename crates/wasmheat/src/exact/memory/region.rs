//! Address space from the system: reserved first, and made usable as needed.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

/// A multiple of every system's page size.
const GRANULE: usize = 1 << 16;

/// Zeroed memory between two guards. What has not been opened faults when touched.
pub(super) struct Region {
    start: NonNull<u8>,
    guard: usize,
    capacity: usize,
}

// SAFETY: A region owns its pages and only hands out their address.
unsafe impl Send for Region {}
// SAFETY: As above.
unsafe impl Sync for Region {}

impl Region {
    pub fn reserve(capacity: usize, guard: usize) -> io::Result<Self> {
        let sizes = || {
            let guard = guard.max(1).checked_next_multiple_of(GRANULE)?;
            let capacity = capacity.checked_next_multiple_of(GRANULE)?;
            Some((
                guard,
                capacity,
                guard.checked_mul(2)?.checked_add(capacity)?,
            ))
        };
        let (guard, capacity, total) = sizes().ok_or(io::ErrorKind::OutOfMemory)?;
        let start = NonNull::new(system::reserve(total)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self {
            start,
            guard,
            capacity,
        })
    }

    pub fn base(&self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.guard)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// A hint, which only Linux takes.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn prefer_huge_pages(&self, range: std::ops::Range<usize>) {
        #[cfg(target_os = "linux")]
        // SAFETY: This advice changes neither the content of memory nor the access to it.
        unsafe {
            libc::madvise(
                self.base().wrapping_add(range.start).cast(),
                range.len(),
                libc::MADV_HUGEPAGE,
            )
        };
    }

    /// Makes the first `length` bytes readable and writable.
    pub fn open(&self, length: usize) -> io::Result<()> {
        if length > self.capacity {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        // SAFETY: The range lies in this region, and no access that was allowed is taken away.
        match length == 0 || unsafe { system::open(self.base(), length) } {
            true => Ok(()),
            false => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: This is what `reserve` mapped, and its owner is going away.
        unsafe { system::release(self.start.as_ptr(), self.capacity + 2 * self.guard) }
    }
}

#[cfg(unix)]
mod system {
    pub fn reserve(length: usize) -> *mut u8 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
        // SAFETY: A mapping at an address of the system's choice replaces nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) } {
            libc::MAP_FAILED => std::ptr::null_mut(),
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
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::System::Memory::{
        MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc,
        VirtualFree,
    };

    pub fn reserve(length: usize) -> *mut u8 {
        // SAFETY: A reservation at an address of the system's choice replaces nothing.
        unsafe { VirtualAlloc(std::ptr::null(), length, MEM_RESERVE, PAGE_NOACCESS).cast() }
    }

    pub unsafe fn open(start: *mut u8, length: usize) -> bool {
        // SAFETY: The caller owns the range.
        !unsafe { VirtualAlloc(start.cast(), length, MEM_COMMIT, PAGE_READWRITE) }.is_null()
    }

    pub unsafe fn release(start: *mut u8, _length: usize) {
        // SAFETY: The caller owns the reservation, and is done with it.
        unsafe { VirtualFree(start.cast(), 0, MEM_RELEASE) };
    }
}
