//! A global allocator that never calls `malloc`.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CAPACITY: usize = 16 << 20;
static mut ROOM: [u8; CAPACITY] = [0; CAPACITY];
static USED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Bump = Bump;

struct Bump;

// SAFETY: Each block is aligned, lies in `ROOM` and is handed out once. There is one thread.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let room = (&raw mut ROOM).cast::<u8>();
        let start =
            (room.addr() + USED.load(Relaxed)).next_multiple_of(layout.align()) - room.addr();
        if layout.size() > CAPACITY.saturating_sub(start) {
            return std::ptr::null_mut();
        }
        USED.store(start + layout.size(), Relaxed);
        room.wrapping_add(start)
    }

    unsafe fn dealloc(&self, _block: *mut u8, _layout: Layout) {}
}

fn main() {
    heaps::run();
}
