//! Looking at the calling thread's own stack, outside the signal handler.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;

use wasmheat_symbols::languages::Moment;

use super::arch::{self, Registers};
use super::machine::{Finder, Place};
use super::unwind::{HostImages, Memory, Walker, thread_stack};
use crate::guests::GuestTable;
use crate::language::{Restacker, WasmStack, runtime_in};
use crate::raw::RawFrame;
use crate::stores::StorePlace;

thread_local! {
    /// It remembers the rules of the host's functions, which take long to find.
    static WALKER: RefCell<Option<(Walker, Arc<HostImages>, usize)>> = const { RefCell::new(None) };
}

fn with_walker<R>(max_depth: usize, walk: impl FnOnce(&mut Walker) -> R) -> Option<R> {
    let result = WALKER.try_with(|known| {
        let mut known = known.borrow_mut();
        known.take_if(|(_, images, depth)| *depth != max_depth || !images.are_current());
        let (walker, ..) = known.get_or_insert_with(|| {
            let images = Arc::new(HostImages::load());
            (Walker::new(images.clone(), max_depth), images, max_depth)
        });
        walk(walker)
    });
    result.ok()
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
    let mut memory = Memory::new(&thread_stack(), registers.sp);
    let anchors = &mut [anchor].into_iter();
    let walk = |walker: &mut Walker| {
        walker
            .walk(registers, anchors, guests, &mut memory)
            .to_vec()
    };
    with_walker(max_depth, walk).unwrap_or_default()
}

/// Gives the wasm stack of the guest that has called us the frames of its language, if it has one.
pub(crate) fn restack(
    frames: Vec<RawFrame>,
    store: StorePlace,
    guests: &GuestTable,
    max_depth: usize,
) -> Vec<RawFrame> {
    let Some((id, runtime)) = runtime_in(&frames, guests) else {
        return frames;
    };
    let registers = arch::current_registers();
    let mut memory = Memory::new(&thread_stack(), registers.sp);
    let innermost = with_walker(max_depth, |walker| {
        walker.find_guest(registers, guests, &mut memory)
    });
    let machine = innermost.flatten().and_then(|stack| {
        let place = Place {
            registers: &[],
            stack,
            store,
        };
        // SAFETY: The guest is waiting for this call to return, on this thread.
        unsafe { Finder::default().find(&place, runtime, &mut memory) }
    });
    let stack = WasmStack {
        frames: &frames,
        id,
        guest: guests.get(id),
        moment: Moment::Sample,
        max_depth,
    };
    let mut restacker = Restacker::default();
    match machine {
        Some(machine) => drop(restacker.read(&stack, machine)),
        None => restacker.fail(&frames),
    }
    restacker.frames
}
