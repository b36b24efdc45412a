//! A global allocator that asks the default one for more than it is asked for.

use std::alloc::{GlobalAlloc, Layout, System};

/// As large as any alignment in the program.
const HEADER: usize = 256;

#[global_allocator]
static ALLOCATOR: WithHeader = WithHeader;

struct WithHeader;

fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + HEADER, layout.align()).unwrap()
}

// SAFETY: Each block lies in one of the default allocator's, and keeps its alignment.
unsafe impl GlobalAlloc for WithHeader {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The padded layout is never empty.
        match unsafe { System.alloc(padded(layout)) } {
            block if block.is_null() => block,
            block => block.wrapping_add(HEADER),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this block with this layout.
        unsafe { System.dealloc(block.wrapping_sub(HEADER), padded(layout)) }
    }
}

fn main() {
    heaps::run();
}
