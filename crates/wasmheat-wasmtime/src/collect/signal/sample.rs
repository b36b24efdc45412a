//! All that the handler takes of a guest at one tick.
#![allow(unsafe_code)]

use std::sync::Arc;

use wasmheat_core::raw::{LabelSet, RawFrame};
use wasmheat_symbols::languages::Trigger;

use super::pieces::Pieces;
use crate::collect::Labelling;
use crate::engine::guests::GuestTable;
use crate::engine::internals::instances::StoreAddress;
use crate::engine::internals::prologues::registers_to_walk;
use crate::platform::CheckedMemory;
use crate::platform::linux::arch;
use crate::platform::linux::images::HostImages;
use crate::unwind::language::{StoppedThread, find_machine, with_language};
use crate::unwind::native::{Anchors, Walker};
use crate::unwind::pulley::Interpreter;

/// A stack of a language that needs more shows as truncated.
const PIECE_BYTES: usize = 256 << 10;
const PIECES_PER_FRAME: usize = 5;

/// What an observation samples.
#[derive(Clone)]
pub(super) struct Subject {
    pub store: StoreAddress,
    /// Where the guest's registers are, if Pulley runs it.
    pub interpreter: Option<Interpreter>,
    pub labels: Labelling,
}

/// Takes samples, and has room for one.
pub(super) struct SampleTaker {
    pub walker: Walker,
    labels: Option<LabelSet>,
    pieces: Pieces,
    has_pieces: bool,
    max_depth: usize,
}

/// One stack, before its language has been asked about it.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub frames: &'a [RawFrame],
    /// `None` if the guest has no language, or its memory was not found.
    pub pieces: Option<&'a Pieces>,
    pub labels: Option<LabelSet>,
}

impl SampleTaker {
    pub fn new(images: Arc<HostImages>, max_depth: usize) -> Self {
        Self {
            walker: Walker::new(images, max_depth),
            labels: None,
            pieces: Pieces::with_room(PIECES_PER_FRAME * (max_depth + 1), PIECE_BYTES),
            has_pieces: false,
            max_depth,
        }
    }

    /// This runs in the signal handler, and `context` is what that has interrupted.
    pub fn take(
        &mut self,
        context: &libc::mcontext_t,
        anchors: Anchors<'_>,
        subject: &Subject,
        guests: &GuestTable,
        memory: &mut CheckedMemory,
    ) {
        self.has_pieces = false;
        if let Some(pulley) = subject.interpreter {
            self.labels =
                (subject.labels).of_stack(self.walker.walk_pulley(pulley, guests, memory));
            return;
        }
        let registers = &arch::general_registers(context);
        let start = registers_to_walk(arch::interrupted_registers(context), registers, memory);
        self.labels = (subject.labels).of_stack(self.walker.walk(start, anchors, guests, memory));
        let language = with_language(
            self.walker.frames(),
            guests,
            Trigger::Sample,
            self.max_depth,
        );
        let Some(((_, runtime), guest)) = language.zip(self.walker.innermost_guest()) else {
            return;
        };
        let thread = StoppedThread {
            guest,
            sp: start.sp,
            registers,
        };
        // SAFETY: The walk has found the guest on this thread, which runs the handler.
        if let Some(machine) = unsafe { find_machine(runtime, subject.store, &thread, memory) } {
            self.has_pieces = true;
            self.pieces.clear();
            runtime
                .language
                .capture(machine, self.max_depth, &mut |piece| {
                    self.pieces.push(piece)
                });
        }
    }

    /// What was taken last.
    pub fn sample(&self) -> Sample<'_> {
        Sample {
            frames: self.walker.frames(),
            pieces: self.has_pieces.then_some(&self.pieces),
            labels: self.labels,
        }
    }
}

impl<'a> From<&'a [RawFrame]> for Sample<'a> {
    fn from(frames: &'a [RawFrame]) -> Self {
        Self {
            frames,
            pieces: None,
            labels: None,
        }
    }
}
