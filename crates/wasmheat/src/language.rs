//! Putting the stack of a guest's own language in the place of its wasm stack.

use std::ops::Range;
use std::sync::Arc;

use wasmheat_symbols::FileOffset;
use wasmheat_symbols::languages::{Captured, Language, Machine, Moment, Outcome, Piece, Step};

use crate::Wasm;
use crate::guest::{Guest, Role, TextOffset};
use crate::guests::{GuestId, GuestTable};
use crate::instance::GlobalOffsets;
use crate::raw::{Marker, RawFrame};
use crate::sync::lock;

/// A guest's language, and the way to the globals that it needs.
pub(crate) struct Runtime {
    pub language: Arc<dyn Language>,
    /// With the machine code of the module that has them.
    pub globals: Option<(GlobalOffsets, Range<TextOffset>)>,
}

impl Runtime {
    /// `text` gives the machine code of a core module.
    pub fn of(wasm: &Wasm, text: impl Fn(usize) -> Range<TextOffset>) -> Option<Self> {
        let language = lock(&wasm.symbolizer).language()?;
        let globals = match language.globals() {
            Some((module, indices)) => {
                Some((GlobalOffsets::of(wasm, module, indices)?, text(module)))
            }
            None => None,
        };
        Some(Self { language, globals })
    }
}

/// The innermost guest on a stack that has a language of its own. It neither allocates nor locks.
#[cfg_attr(not(signal_sampler), allow(dead_code))]
pub(crate) fn runtime_in<'a>(
    frames: &[RawFrame],
    guests: &'a GuestTable,
) -> Option<(GuestId, &'a Runtime)> {
    frames.iter().find_map(|frame| {
        let id = frame.guest()?;
        let guest = guests.find(id)?;
        let runtime = guest.runtime.as_ref()?;
        // A trampoline also runs while a component is instantiated, before there is a runtime.
        let is_trampoline =
            matches!(frame, RawFrame::Native(_, at) if guest.function_at(*at).is_none());
        (!is_trampoline).then_some((id, runtime))
    })
}

/// Makes stacks of a language, and keeps its buffers from one to the next.
#[derive(Default)]
pub(crate) struct Restacker {
    steps: Vec<Step>,
    /// Always empty. Only its room is kept.
    pieces: Vec<Piece<'static>>,
    /// The result, innermost first.
    pub frames: Vec<RawFrame>,
}

/// A wasm stack with frames of a guest that has a language.
pub(crate) struct WasmStack<'a> {
    pub frames: &'a [RawFrame],
    pub id: GuestId,
    pub guest: &'a Guest,
    pub moment: Moment,
    pub max_depth: usize,
}

impl Restacker {
    /// Takes the stack from a guest that stands still.
    #[inline]
    pub fn read(&mut self, stack: &WasmStack<'_>, machine: Machine<'_>) -> Outcome {
        let mut pieces = recycle(std::mem::take(&mut self.pieces));
        if let Some(runtime) = &stack.guest.runtime {
            let keep = &mut |piece| {
                pieces.push(piece);
                true
            };
            runtime.language.capture(machine, stack.max_depth, keep);
        }
        let outcome = self.unwind(stack, &pieces);
        self.pieces = recycle(pieces);
        outcome
    }

    /// Fills `frames`, with the wasm stack if the language has nothing to add.
    pub fn unwind(&mut self, stack: &WasmStack<'_>, pieces: &[Piece<'_>]) -> Outcome {
        self.steps.clear();
        self.frames.clear();
        let captured = Captured {
            pieces,
            moment: stack.moment,
            depth: stack.frames.len(),
            function: &|position| stack.offset(position, false),
            instruction: &|position| stack.offset(position, true),
            max_depth: stack.max_depth,
        };
        let outcome = match &stack.guest.runtime {
            Some(_) if stack.moment == Moment::Sample && stack.is_in_probe() => Outcome::Idle,
            Some(runtime) => runtime.language.unwind(&captured, &mut self.steps),
            None => Outcome::Idle,
        };
        if outcome == Outcome::Idle {
            self.frames.extend_from_slice(stack.frames);
            return outcome;
        }
        self.frames
            .extend(self.steps.iter().map(|step| match *step {
                Step::Wasm(position) => stack.frames[position],
                Step::Instruction(offset) => RawFrame::Wasm(stack.id, offset),
                Step::Own(frame) => RawFrame::Interpreted(stack.id, frame),
            }));
        self.frames.extend(match outcome {
            Outcome::Truncated => Some(RawFrame::Marker(Marker::Truncated)),
            Outcome::Failed => Some(RawFrame::Marker(Marker::FailedWalk)),
            _ => None,
        });
        outcome
    }

    /// For a stack whose guest's memory could not be found.
    #[cfg_attr(not(signal_sampler), allow(dead_code))]
    pub fn fail(&mut self, frames: &[RawFrame]) {
        self.frames.clear();
        self.frames.extend_from_slice(frames);
        self.frames.push(RawFrame::Marker(Marker::FailedWalk));
    }
}

impl WasmStack<'_> {
    /// Somewhere in a frame's function. Its exact instruction takes far longer to find.
    fn offset(&self, position: usize, is_exact: bool) -> Option<FileOffset> {
        match self.frames[position] {
            RawFrame::Wasm(id, offset) if id == self.id => Some(offset),
            RawFrame::Native(id, offset) if id == self.id => {
                let function = self.guest.function_at(offset)?;
                let body = (function.body.as_ref()).filter(|_| function.role != Role::Reporter)?;
                let exact = is_exact.then(|| self.guest.instruction_at(function, offset));
                Some(exact.flatten().unwrap_or(body.start))
            }
            _ => None,
        }
    }

    fn is_in_probe(&self) -> bool {
        matches!(self.frames.first(), Some(RawFrame::Native(id, offset))
            if *id == self.id && self.guest.is_probe(*offset))
    }
}

/// An empty vector with the same room, for pieces of another lifetime.
fn recycle<'a>(mut pieces: Vec<Piece<'_>>) -> Vec<Piece<'a>> {
    pieces.clear();
    pieces
        .into_iter()
        .map(|(number, _)| (number, &[][..]))
        .collect()
}
