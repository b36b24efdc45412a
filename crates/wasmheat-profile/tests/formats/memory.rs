//! A cap on the memory of one test. What does not handle a failed allocation ends the process.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ROOM: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

// SAFETY: Every block comes from the system's allocator and goes back to it, with its layout.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(room) = ROOM.get().checked_sub(layout.size()) else {
            return std::ptr::null_mut();
        };
        ROOM.set(room);
        // SAFETY: The caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ROOM.set(ROOM.get().saturating_add(layout.size()));
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn within_mebibytes<T>(cap: usize, work: impl FnOnce() -> T) -> T {
    ROOM.set(cap << 20);
    let result = work();
    ROOM.set(usize::MAX);
    result
}
