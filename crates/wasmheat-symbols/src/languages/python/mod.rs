//! CPython, whose wasm stack shows only the interpreter.

mod capture;
mod frames;
mod layout;
mod locate;
mod natives;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::capture::{Capture, Item};
use self::frames::Frames;
use self::locate::Located;
use self::natives::{Natives, Role};
use super::{
    Allocator, Captured, Definition, Detected, Language, Machine, Outcome, Piece, Root, Step,
    Symbols, Trigger,
};
use crate::frame::Frame;
use crate::image::Read;

pub(super) const DEFINITION: Definition = Definition {
    landmark: ("python", "_PyEval_EvalFrameDefault"),
    allocators: &[
        Allocator::wrapper("PyMem_RawMalloc", "size"),
        Allocator::wrapper("PyMem_RawCalloc", "count, size"),
        Allocator::wrapper("PyMem_RawRealloc", "ptr, size"),
        Allocator::wrapper("PyMem_RawFree", "ptr"),
        Allocator::wrapper("PyMem_Malloc", "size"),
        Allocator::wrapper("PyMem_Calloc", "count, size"),
        Allocator::wrapper("PyMem_Realloc", "ptr, size"),
        Allocator::wrapper("PyMem_Free", "ptr"),
        Allocator::wrapper("PyObject_Malloc", "size"),
        Allocator::wrapper("PyObject_Calloc", "count, size"),
        Allocator::wrapper("PyObject_Realloc", "ptr, size"),
        Allocator::wrapper("PyObject_Free", "ptr"),
    ],
    allocator_fragments: &["alloc", "Free"],
    plumbing: &[],
    tables: None,
    dwarf_files: &layout::FILES,
    detect,
};

struct Python {
    located: Located,
    /// `None` if the interpreter's functions have no names.
    natives: Option<Natives>,
    frames: Mutex<Frames>,
}

fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let Some(located) = locate::locate(symbols).transpose()? else {
        return Ok(None);
    };
    Ok(Some(Arc::new(Python {
        natives: Some(Natives::of(symbols, located.module)).filter(Natives::knows_the_evaluator),
        located,
        frames: Mutex::default(),
    })))
}

impl Python {
    fn frames(&self) -> MutexGuard<'_, Frames> {
        self.frames.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Language for Python {
    fn name(&self) -> &'static str {
        "python"
    }

    fn is_interpreted(&self) -> bool {
        true
    }

    fn root(&self) -> Root {
        Root::Memory
    }

    fn owns(&self, memory: &[u8]) -> bool {
        let (address, version) = self.located.version;
        memory.u32_at(address) == Some(version)
    }

    fn capture<'m>(
        &self,
        machine: Machine<'m>,
        max_depth: usize,
        keep: &mut dyn FnMut(Piece<'m>) -> bool,
    ) {
        let mut capture = Capture {
            layout: &self.located.layout,
            memory: machine.memory,
            keep,
            pieces: 0,
            is_full: false,
        };
        capture.run(self.located.runtime, max_depth);
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        let items = || stack.pieces.iter().map(|(number, _)| Item::decode(*number));
        let outcome = match items().next_back() {
            Some(Item::Root) => Outcome::Whole,
            Some(Item::Broken) => Outcome::Failed,
            _ => Outcome::Truncated,
        };
        if outcome == Outcome::Whole && !items().any(|item| matches!(item, Item::Frame { .. })) {
            return Outcome::Idle;
        }
        // An allocation belongs to its Python line, whichever C function has made it.
        let natives = self
            .natives
            .as_ref()
            .filter(|_| stack.trigger == Trigger::Sample);
        let mut between = natives.map(|natives| {
            let entries = items().filter(|item| *item == Item::Entry).count();
            Between::new(
                natives,
                stack,
                (outcome == Outcome::Whole).then_some(entries),
            )
        });
        let mut frames = self.frames();
        between
            .iter_mut()
            .for_each(|between| between.add_next(steps));
        for item in items() {
            match item {
                Item::Frame { name, instruction } => {
                    let code = stack.pieces.get(name as usize..).unwrap_or_default();
                    steps.extend(frames.id(code, instruction).map(Step::Own));
                }
                Item::Entry => between
                    .iter_mut()
                    .for_each(|between| between.add_next(steps)),
                _ => {}
            }
        }
        outcome
    }

    fn describe(&self, id: u32) -> Frame {
        self.frames().known.describe(id)
    }
}

/// The C frames that each call of the interpreter's loop has called, innermost first.
struct Between {
    /// `None` outside the guest's own functions.
    roles: Vec<Option<Role>>,
    gaps: std::vec::IntoIter<Range<usize>>,
}

impl Between {
    /// `entries` is how many calls of the loop have Python frames, if that is known.
    fn new(natives: &Natives, stack: &Captured<'_>, entries: Option<usize>) -> Self {
        let role = |position| (stack.function)(position).map(|offset| natives.role_at(offset));
        let mut roles: Vec<_> = (0..stack.depth).map(role).collect();
        let loops = (0..roles.len()).filter(|at| roles[*at] == Some(Role::Evaluator));
        let mut loops: Vec<_> = loops.collect();
        // The innermost loop may be starting or ending, with no frame of its own.
        if entries.is_some_and(|entries| entries < loops.len()) {
            roles[loops.remove(0)] = Some(Role::Plumbing);
        }
        let starts = [0]
            .into_iter()
            .chain(loops.iter().map(|position| position + 1));
        let gaps: Vec<_> = starts.zip(&loops).map(|(start, end)| start..*end).collect();
        Self {
            roles,
            gaps: gaps.into_iter(),
        }
    }

    fn add_next(&mut self, steps: &mut Vec<Step>) {
        let Some(gap) = self.gaps.next() else {
            return;
        };
        let roles = &self.roles[gap.clone()];
        let is_operation = roles.last() == Some(&Some(Role::Operation));
        // What leads to the host is kept, as only its caller tells which import that is.
        let has_left = roles.first() == Some(&None);
        let is_shown = |position: &usize| match self.roles[*position] {
            Some(Role::Plumbing) => false,
            _ => has_left || !is_operation,
        };
        steps.extend(gap.filter(is_shown).map(Step::Wasm));
    }
}
