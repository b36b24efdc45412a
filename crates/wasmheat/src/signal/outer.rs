//! Finding guest frames beyond the host's, outside the signal handler.

use std::cell::RefCell;
use std::sync::Arc;

use super::arch::Registers;
use super::unwind::{HostImages, Memory, Walker, thread_stack};
use crate::guest::GuestTable;
use crate::raw::RawFrame;

thread_local! {
    /// It remembers the rules of the host's functions, which take long to find.
    static WALKER: RefCell<Option<(Walker, Arc<HostImages>, usize)>> = const { RefCell::new(None) };
}

/// The frames of this thread's stack between a frame record and the frame that holds `anchor`,
/// innermost first. `caller` is the frame pointer and return address that the record holds.
pub(crate) fn outer_frames(
    record: usize,
    caller: [usize; 2],
    anchor: usize,
    guests: &GuestTable,
    max_depth: usize,
) -> Vec<RawFrame> {
    let registers = Registers {
        fp: caller[0],
        // Inside the call, as the instruction after it may already belong to other code.
        pc: caller[1].wrapping_sub(1),
        sp: record + size_of_val(&caller),
        lr: None,
    };
    let walk = |known: &RefCell<Option<(Walker, Arc<HostImages>, usize)>>| {
        let mut known = known.borrow_mut();
        known.take_if(|(_, images, depth)| *depth != max_depth || !images.are_current());
        let (walker, ..) = known.get_or_insert_with(|| {
            let images = Arc::new(HostImages::load());
            (Walker::new(images.clone(), max_depth), images, max_depth)
        });
        let mut memory = Memory::new(&thread_stack(), registers.sp);
        let anchors = &mut [anchor].into_iter();
        (walker.walk(registers, anchors, guests, &mut memory)).to_vec()
    };
    WALKER.try_with(walk).unwrap_or_default()
}
