//! Taking the stack of an allocation, in a few nanoseconds a frame.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use wasmheat_symbols::languages::{Machine, Moment, Outcome};

use crate::guest::{Guest, TextOffset};
use crate::guests::{GuestId, GuestTable, Guests};
use crate::instance::{LinearMemory, word};
use crate::language::{Restacker, Runtime, WasmStack};
use crate::raw::{Marker, PackedFrame, RawFrame};

const ENTRIES: usize = 32;
/// Some processors keep a signature in the upper bits of a return address.
const ADDRESS_BITS: usize = usize::MAX >> if cfg!(target_arch = "aarch64") { 16 } else { 0 };

/// The guest code that has called a hook. It is good until the hook returns.
pub(super) struct Caller {
    memory: LinearMemory,
    frame: usize,
    #[cfg_attr(not(signal_sampler), allow(dead_code))]
    anchor: usize,
}

impl Caller {
    /// # Safety
    ///
    /// `frame` must be the frame record of a gate that is running, and `memory` its instance's.
    pub unsafe fn new(memory: LinearMemory, frame: usize, anchor: usize) -> Self {
        Self {
            memory,
            frame,
            anchor,
        }
    }

    pub fn memory(&self) -> &LinearMemory {
        &self.memory
    }

    /// `None` unless the memory is the runtime's. `offset` is where the hook was called.
    #[inline]
    fn machine(&self, runtime: &Runtime, offset: TextOffset) -> Option<Machine<'_>> {
        // SAFETY: The instance is alive, and waits for the hook to return. A guest whose
        // memory other threads can change is given no runtime.
        let memory = unsafe { self.memory.bytes() };
        let globals = match &runtime.globals {
            Some((_, text)) if !text.contains(&offset) => return None,
            // SAFETY: The hook's instance is one of the module that the offsets are for, which
            // defines its own memory.
            Some((offsets, _)) => offsets.read(&self.memory, |at| Some(unsafe { word(at) }))?,
            None => [0; 2],
        };
        runtime
            .language
            .owns(memory)
            .then_some(Machine { memory, globals })
    }
}

/// The guests as one walker knows them, which spares it their lock.
#[derive(Default)]
pub(super) struct Walker {
    guests: GuestTable,
    /// The guest that was walked last, and its code.
    current: Option<(GuestId, Range<usize>, Arc<Guest>)>,
    /// The records of entries into the guest that had no guest beyond them, and what they held.
    /// Each fiber's stack has its own.
    outermost_entries: [(usize, [usize; 2]); ENTRIES],
    /// The frame that called the hook, if the walk has started again since.
    dropped_innermost: Option<PackedFrame>,
    restacker: Restacker,
    unpacked: Vec<RawFrame>,
    /// The result, innermost first.
    pub frames: Vec<PackedFrame>,
}

/// What a walk does at an allocator other than its first frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AtAllocator {
    GiveUp,
    /// Forgets the frames inside it.
    StartAgain,
}

impl Walker {
    /// Fills `frames`. Returns whether it has met an allocator other than the first frame.
    #[inline]
    pub fn walk(
        &mut self,
        caller: &Caller,
        guests: &Guests,
        max_depth: usize,
        at_allocator: AtAllocator,
    ) -> bool {
        self.frames.clear();
        self.dropped_innermost = None;
        let mut has_met_allocator = false;
        let mut record = caller.frame;
        let mut saved;
        // SAFETY: The first record is the gate's. Any other is that of a function in the text of a
        // guest, where Wasmtime always keeps frame pointers, and which has not returned.
        let read = |record: usize| unsafe { [word(record), word(record + size_of::<usize>())] };
        let call = |saved: [usize; 2]| (saved[1] & ADDRESS_BITS).wrapping_sub(1);
        // Each turn takes the frames of one guest.
        loop {
            if let Some((id, text, guest)) = &self.current {
                let (id, text) = (*id, text.clone());
                let is_in_allocator = guest.heap.allocators.test();
                // Out of `self`, its length can stay in a register.
                let mut frames = std::mem::take(&mut self.frames);
                let has_ended = loop {
                    saved = read(record);
                    let offset = call(saved).wrapping_sub(text.start);
                    if offset >= text.len() {
                        break false;
                    }
                    let offset = TextOffset(offset as u32);
                    // The first frame is the probe's or the allocator's.
                    if !frames.is_empty() && is_in_allocator(offset) {
                        has_met_allocator = true;
                        if at_allocator == AtAllocator::GiveUp {
                            break true;
                        }
                        self.dropped_innermost.get_or_insert(frames[0]);
                        frames.clear();
                    }
                    if frames.len() > max_depth {
                        frames.push(RawFrame::Marker(Marker::Truncated).into());
                        break true;
                    }
                    frames.push(RawFrame::Native(id, offset).into());
                    record = saved[0];
                };
                self.frames = frames;
                if has_ended || (record, saved) == self.outermost_entries[entry_slot(record)] {
                    return has_met_allocator;
                }
            } else {
                saved = read(record);
            }
            if !self.find_guest(call(saved), guests) {
                self.cross_host(caller, record, saved, max_depth);
                return has_met_allocator;
            }
        }
    }

    /// The guest whose code has called the hook of the last walk.
    pub fn innermost_guest(&self) -> Option<(GuestId, &Guest)> {
        match RawFrame::from(*self.frames.first()?) {
            RawFrame::Native(id, _) => Some((id, self.guests.find(id)?)),
            _ => None,
        }
    }

    /// Gives the last walk the frames of its guest's language, if it has one. The first stays.
    #[inline]
    pub fn restack(&mut self, caller: &Caller, moment: Moment, max_depth: usize) -> Outcome {
        let Some(first @ RawFrame::Native(id, offset)) = self.frames.first().map(|it| (*it).into())
        else {
            return Outcome::Idle;
        };
        // The memory is that of the instance that called the hook, so the runtime must be too.
        let offset = match self.dropped_innermost.map(RawFrame::from) {
            Some(RawFrame::Native(own, offset)) if own == id => offset,
            Some(_) => return Outcome::Idle,
            None => offset,
        };
        let Some(guest) = self.guests.find(id) else {
            return Outcome::Idle;
        };
        let Some(machine) = (guest.runtime.as_ref()).and_then(|it| caller.machine(it, offset))
        else {
            return Outcome::Idle;
        };
        self.unpacked.clear();
        self.unpacked
            .extend(self.frames.iter().map(|frame| RawFrame::from(*frame)));
        let stack = WasmStack {
            frames: &self.unpacked,
            id,
            guest,
            moment,
            max_depth,
        };
        let outcome = self.restacker.read(&stack, machine);
        if outcome != Outcome::Idle {
            self.frames.truncate(1);
            let frames = self.restacker.frames.iter().copied();
            (self.frames).extend(
                frames
                    .skip_while(|frame| *frame == first)
                    .map(PackedFrame::from),
            );
        }
        outcome
    }

    /// Makes the guest whose code holds `pc` the current one. Returns whether there is one.
    #[cold]
    fn find_guest(&mut self, pc: usize, guests: &Guests) -> bool {
        if self.guests.at(pc).is_none() && guests.update(&mut self.guests) {
            self.current = None;
        }
        let Some((id, text)) = self.guests.at(pc) else {
            return false;
        };
        self.current = Some((id, text, self.guests.get(id).clone()));
        true
    }

    /// The host may have been called by a guest in turn. Its frames take far longer to cross, so
    /// an entry that had no guest beyond it is remembered.
    #[cold]
    #[cfg_attr(not(signal_sampler), allow(unused_variables))]
    fn cross_host(&mut self, caller: &Caller, record: usize, saved: [usize; 2], max_depth: usize) {
        #[cfg(signal_sampler)]
        {
            let mut outer =
                crate::signal::outer_frames(record, saved, caller.anchor, &self.guests, max_depth);
            // Whether anything lies beyond host code without unwind tables cannot be told.
            if outer == [RawFrame::Marker(Marker::Broken)] {
                outer.clear();
            }
            if !outer.is_empty() {
                return self.frames.extend(outer.into_iter().map(PackedFrame::from));
            }
        }
        self.outermost_entries[entry_slot(record)] = (record, saved);
    }
}

fn entry_slot(record: usize) -> usize {
    ((record as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % ENTRIES
}
