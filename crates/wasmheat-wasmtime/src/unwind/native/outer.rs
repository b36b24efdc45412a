//! Crossing the host's frames on the calling thread's own stack, outside the signal handler.

use std::cell::RefCell;
use std::sync::Arc;

use wasmheat_core::raw::RawFrame;

use super::Walker;
use crate::engine::guests::GuestTable;
use crate::platform::linux::images::HostImages;
use crate::platform::linux::thread_stack;
use crate::platform::{CheckedMemory, Registers};
use crate::unwind::frame_pointers::FrameRecord;

thread_local! {
    /// It remembers the rules of the host's functions, which take long to find.
    static WALKER: RefCell<Option<(Walker, Arc<HostImages>)>> = const { RefCell::new(None) };
}

/// The frames between the caller of `record` and the frame that holds `anchor`, innermost first.
pub fn outer_frames(
    record: FrameRecord,
    anchor: usize,
    guests: &GuestTable,
    max_depth: usize,
) -> Vec<RawFrame> {
    let registers = Registers {
        pc: record.call(),
        ..record.after_return()
    };
    let memory = &mut CheckedMemory::new(&thread_stack(), registers.sp);
    let frames = WALKER.try_with(|known| {
        let mut known = known.borrow_mut();
        known.take_if(|(walker, images)| walker.max_depth != max_depth || !images.are_current());
        let (walker, _) = known.get_or_insert_with(|| {
            let images = Arc::new(HostImages::load());
            (Walker::new(images.clone(), max_depth), images)
        });
        walker
            .walk(registers, &mut [anchor].into_iter(), guests, memory)
            .to_vec()
    });
    frames.unwrap_or_default()
}
