//! Putting the stack of a guest's own language in the place of its wasm stack.

use wasmheat_symbols::languages::{Captured, Language, Machine, Outcome, Piece, Step, Trigger};
use wasmheat_wasm::FileOffset;

use crate::code_map::{CodeMap, Origin};
use crate::guest::GuestId;
use crate::raw::{Marker, RawFrame};

/// Makes stacks of a language, and keeps its buffers from one to the next.
#[derive(Default)]
pub struct LanguageUnwinder {
    steps: Vec<Step>,
    /// Always empty. Only its room is kept.
    pieces: Vec<Piece<'static>>,
    /// The result, innermost first.
    pub frames: Vec<RawFrame>,
}

/// A wasm stack with frames of a guest that has a language.
pub struct WasmStack<'a> {
    /// Innermost first.
    pub frames: &'a [RawFrame],
    /// The guest that has the language.
    pub guest: GuestId,
    /// That guest's machine code.
    pub code: &'a CodeMap,
    /// Its language.
    pub language: &'a dyn Language,
    /// Why the stack was taken.
    pub trigger: Trigger,
    /// The most frames to give.
    pub max_depth: usize,
}

impl LanguageUnwinder {
    /// Takes the stack from a guest that stands still. `None` is one whose memory was not found.
    #[inline]
    pub fn read(&mut self, stack: &WasmStack<'_>, machine: Option<Machine<'_>>) -> Outcome {
        let Some(machine) = machine else {
            return self.unwind(stack, None);
        };
        let mut pieces = recycle(std::mem::take(&mut self.pieces));
        stack
            .language
            .capture(machine, stack.max_depth, &mut |piece| {
                pieces.push(piece);
                true
            });
        let outcome = self.unwind(stack, Some(&pieces));
        self.pieces = recycle(pieces);
        outcome
    }

    /// Takes the stack from what was captured, which is `None` if the memory was not found. Where
    /// the language has nothing to add, the result is the wasm stack.
    pub fn unwind(&mut self, stack: &WasmStack<'_>, pieces: Option<&[Piece<'_>]>) -> Outcome {
        self.steps.clear();
        self.frames.clear();
        let outcome = match pieces {
            None => {
                self.steps.extend((0..stack.frames.len()).map(Step::Wasm));
                Outcome::Failed
            }
            Some(_) if stack.trigger == Trigger::Sample && stack.is_in_probe() => Outcome::Idle,
            Some(pieces) => {
                let captured = Captured {
                    pieces,
                    trigger: stack.trigger,
                    depth: stack.frames.len(),
                    function: &|position| stack.offset(position, false),
                    instruction: &|position| stack.offset(position, true),
                    max_depth: stack.max_depth,
                };
                stack.language.unwind(&captured, &mut self.steps)
            }
        };
        if outcome == Outcome::Idle {
            self.frames.extend_from_slice(stack.frames);
            return outcome;
        }
        self.frames
            .extend(self.steps.iter().map(|step| match *step {
                Step::Wasm(position) => stack.frames[position],
                Step::Instruction(offset) => RawFrame::Wasm(stack.guest, offset),
                Step::Own(frame) => RawFrame::Interpreted(stack.guest, frame),
            }));
        self.frames.extend(match outcome {
            Outcome::Truncated => Some(RawFrame::Marker(Marker::Truncated)),
            Outcome::Failed => Some(RawFrame::Marker(Marker::FailedWalk)),
            _ => None,
        });
        outcome
    }
}

impl WasmStack<'_> {
    /// Somewhere in a frame's function. Its exact instruction takes far longer to find.
    fn offset(&self, position: usize, is_exact: bool) -> Option<FileOffset> {
        match self.frames[position] {
            RawFrame::Wasm(id, offset) if id == self.guest => Some(offset),
            RawFrame::Native(id, offset) if id == self.guest => {
                let function = self.code.function_at(offset)?;
                let body = function.original_body()?;
                let exact = is_exact.then(|| self.code.instruction_at(function, offset));
                Some(exact.flatten().unwrap_or(body.start))
            }
            _ => None,
        }
    }

    fn is_in_probe(&self) -> bool {
        matches!(self.frames.first(), Some(RawFrame::Native(id, offset))
            if *id == self.guest && self.code.rewriting.is_some() && self.code.origin(*offset) == Origin::Probe)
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
