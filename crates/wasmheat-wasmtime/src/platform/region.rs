//! Address space from the system: reserved first, and made usable as needed.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::system;

/// A multiple of every system's page size.
const GRANULE: usize = 1 << 16;

/// Zeroed memory between two guards. What has not been opened faults when touched.
pub struct Region {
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
    pub fn prefer_huge_pages(&self, range: Range<usize>) {
        system::prefer_huge_pages(self.base().wrapping_add(range.start), range.len());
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
