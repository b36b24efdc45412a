//! Taking the stack of an allocation, in a few nanoseconds a frame.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use wasmheat_core::code_map::TextOffset;
use wasmheat_core::guest::GuestId;
use wasmheat_core::language_stack::{LanguageUnwinder, WasmStack};
use wasmheat_core::raw::{Marker, PackedFrame, RawFrame};
use wasmheat_symbols::languages::{Machine, Outcome, Trigger};

use super::factory::{GuestHeap, HeapFactory};
use crate::engine::guests::GuestTable;
use crate::engine::internals::context::{LinearMemory, word};
use crate::engine::runtime::{LanguageRuntime, RootPlace};
use crate::platform::callee_saved_registers;
use crate::unwind::frame_pointers::{FrameRecord, follow};
use crate::unwind::language::{self, StoppedThread};
use crate::unwind::native::outer_frames;

const ENTRIES: usize = 32;

/// A call of a hook. It is good until the hook returns.
pub(super) struct Call {
    frame: usize,
    anchor: usize,
}

/// The same, from an instance that has a memory.
pub(super) struct Caller {
    memory: LinearMemory,
    pub call: Call,
}

impl Call {
    /// # Safety
    ///
    /// `frame` must be the frame record of a running trampoline.
    pub unsafe fn new(frame: usize, anchor: usize) -> Self {
        Self { frame, anchor }
    }
}

impl Caller {
    /// # Safety
    ///
    /// `frame` must be the frame record of a running trampoline, and `memory` its instance's.
    pub unsafe fn new(memory: LinearMemory, frame: usize, anchor: usize) -> Self {
        Self {
            memory,
            call: Call { frame, anchor },
        }
    }

    pub fn memory(&self) -> &LinearMemory {
        &self.memory
    }

    /// `None` unless the memory is the runtime's. `offset` is where the hook was called.
    #[inline]
    fn machine(&self, runtime: &LanguageRuntime, offset: TextOffset) -> Option<Machine<'_>> {
        if matches!(&runtime.root, RootPlace::Globals(_, text) if !text.contains(&offset)) {
            return None;
        }
        let registers = callee_saved_registers();
        let thread = StoppedThread::in_call(self.call.frame, &registers);
        // SAFETY: The instance is alive, and waits for the hook to return. A guest whose memory
        // other threads can change is given no runtime. What is read is this thread's live stack, or
        // the globals of the module that the offsets are for, which defines its own memory.
        unsafe {
            language::machine(runtime, &self.memory, &thread, |address| {
                Some(word(address))
            })
        }
    }
}

/// The guests as one walker knows them, which spares it their locks.
#[derive(Default)]
pub(super) struct Walker {
    guests: GuestTable,
    heaps: BTreeMap<GuestId, Arc<GuestHeap>>,
    /// The guest that was walked last.
    current: Option<CurrentGuest>,
    /// The records of entries into the guest that had no guest beyond them. Each fiber's stack has
    /// its own.
    outermost_entries: [FrameRecord; ENTRIES],
    /// The frame that called the hook, if the walk has started again since.
    dropped_innermost: Option<PackedFrame>,
    unwinder: LanguageUnwinder,
    unpacked: Vec<RawFrame>,
    /// The result, innermost first.
    pub frames: Vec<PackedFrame>,
}

struct CurrentGuest {
    id: GuestId,
    text: Range<usize>,
    heap: Arc<GuestHeap>,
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
        call: &Call,
        factory: &HeapFactory,
        max_depth: usize,
        at_allocator: AtAllocator,
    ) -> bool {
        self.frames.clear();
        self.dropped_innermost = None;
        let mut has_met_allocator = false;
        let mut address = call.frame;
        // SAFETY: The first record is the trampoline's. Any other is that of a function in the text
        // of a guest, where Wasmtime always keeps frame pointers, and which has not returned.
        let read = |address| Some(unsafe { word(address) });
        // Each turn takes the frames of one guest.
        loop {
            // Out of `self`, its length can stay in a register.
            let mut frames = std::mem::take(&mut self.frames);
            let broken = Some(Marker::Broken);
            let last = match &self.current {
                None => follow(address, &(0..0), read, broken, |_| Ok(())),
                Some(CurrentGuest { id, text, heap }) => {
                    let (id, is_in_allocator) = (*id, heap.allocator_code.test());
                    follow(address, &text.clone(), read, broken, |offset| {
                        // The first frame is the probe's or the allocator's.
                        if !frames.is_empty() && is_in_allocator(offset) {
                            has_met_allocator = true;
                            if at_allocator == AtAllocator::GiveUp {
                                return Err(None);
                            }
                            self.dropped_innermost.get_or_insert(frames[0]);
                            frames.clear();
                        }
                        if frames.len() > max_depth {
                            return Err(Some(Marker::Truncated));
                        }
                        frames.push(RawFrame::Native(id, offset).into());
                        Ok(())
                    })
                }
            };
            self.frames = frames;
            match last {
                Err(marker) => self
                    .frames
                    .extend(marker.map(|it| PackedFrame::from(RawFrame::Marker(it)))),
                Ok(last) if last == self.outermost_entries[entry_slot(last)] => {}
                Ok(last) if self.find_guest(last.call(), factory) => {
                    address = last.address;
                    continue;
                }
                Ok(last) => self.cross_host(call, last, max_depth),
            }
            return has_met_allocator;
        }
    }

    /// The guest whose code has called the hook of the last walk.
    pub fn innermost_guest(&self) -> Option<GuestId> {
        RawFrame::from(*self.frames.first()?).guest()
    }

    /// Gives the last walk the frames of its guest's language, if it has one. The first stays.
    #[inline]
    pub fn restack(&mut self, caller: &Caller, trigger: Trigger, max_depth: usize) -> Outcome {
        let Some(first @ RawFrame::Native(guest, offset)) =
            self.frames.first().map(|it| (*it).into())
        else {
            return Outcome::Idle;
        };
        let Some(runtime) = self.guests.runtime(guest) else {
            return Outcome::Idle;
        };
        // The memory is that of the instance that called the hook, so the runtime must be too.
        let machine = match self.dropped_innermost.map(RawFrame::from) {
            Some(RawFrame::Native(own, offset)) if own == guest => caller.machine(runtime, offset),
            Some(_) => None,
            None => caller.machine(runtime, offset),
        };
        if machine.is_none() {
            return Outcome::Idle;
        }
        self.unpacked.clear();
        self.unpacked
            .extend(self.frames.iter().map(|frame| RawFrame::from(*frame)));
        let stack = WasmStack {
            frames: &self.unpacked,
            guest,
            code: self.guests.code(guest),
            language: &*runtime.language,
            trigger,
            max_depth,
        };
        let outcome = self.unwinder.read(&stack, machine);
        if outcome != Outcome::Idle {
            self.frames.truncate(1);
            let frames = self.unwinder.frames.iter().copied();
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
    fn find_guest(&mut self, pc: usize, factory: &HeapFactory) -> bool {
        if self.guests.at(pc).is_none() && factory.guests.update(&mut self.guests) {
            self.current = None;
            self.heaps.clear();
        }
        let Some((id, text)) = self.guests.at(pc) else {
            return false;
        };
        let Some(heap) = self.heaps.get(&id).cloned().or_else(|| factory.heap_of(id)) else {
            return false;
        };
        self.heaps.entry(id).or_insert_with(|| heap.clone());
        self.current = Some(CurrentGuest { id, text, heap });
        true
    }

    /// The host may have been called by a guest in turn. Its frames take far longer to cross, so
    /// an entry that had no guest beyond it is remembered.
    #[cold]
    fn cross_host(&mut self, call: &Call, entry: FrameRecord, max_depth: usize) {
        match &outer_frames(entry, call.anchor, &self.guests, max_depth)[..] {
            // Whether anything lies beyond host code without unwind tables cannot be told.
            [] | [RawFrame::Marker(Marker::Broken)] => {
                self.outermost_entries[entry_slot(entry)] = entry
            }
            outer => self
                .frames
                .extend(outer.iter().map(|frame| PackedFrame::from(*frame))),
        }
    }
}

fn entry_slot(record: FrameRecord) -> usize {
    ((record.address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % ENTRIES
}
