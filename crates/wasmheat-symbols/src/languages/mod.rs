//! Languages whose stacks are not the wasm stack, but lie in the guest's memory.
//!
//! A sampler takes a stack in two steps. [`Language::capture`] picks out the pieces of memory that
//! matter while the guest stands still. [`Language::unwind`] makes sense of them, at once or from
//! a copy. The memory may be corrupt, or caught in the middle of a change.
//!
//! Another language is one more folder here, and a line in `detect`.

pub(crate) mod go;
mod python;

use std::sync::Arc;

use crate::{FileOffset, Frame, Symbolizer};

/// What a sampler needs of a language.
pub trait Language: Send + Sync {
    /// Its name in lower case.
    fn name(&self) -> &'static str;

    /// Whether its functions are interpreted, so that counts of wasm functions say little.
    fn is_interpreted(&self) -> bool;

    /// The core module whose globals `capture` needs, and their indices. That module defines its
    /// own memory.
    fn globals(&self) -> Option<(usize, [u32; 2])>;

    /// Whether this is the memory of an instance of the program. It neither allocates nor locks.
    fn owns(&self, memory: &[u8]) -> bool;

    /// Gives `keep` each piece that `unwind` needs, until that returns false for lack of room.
    /// It neither allocates nor locks, and does no more work than `max_depth` frames call for.
    fn capture<'m>(
        &self,
        machine: Machine<'m>,
        max_depth: usize,
        keep: &mut dyn FnMut(Piece<'m>) -> bool,
    );

    /// Appends the frames of a captured stack to `steps`, innermost first.
    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome;

    /// The frame behind a [`Step::Own`] that `unwind` has given. It may panic on another id.
    fn describe(&self, id: u32) -> Frame;
}

/// The state of a guest that stands still.
#[derive(Clone, Copy)]
pub struct Machine<'m> {
    /// Its first memory.
    pub memory: &'m [u8],
    /// The values of [`Language::globals`]. The upper half of a 32-bit one means nothing.
    pub globals: [u64; 2],
}

/// A number and some bytes, whose meaning is the language's own.
pub type Piece<'m> = (u64, &'m [u8]);

/// All that is known of one stack.
pub struct Captured<'a> {
    /// What `capture` gave.
    pub pieces: &'a [Piece<'a>],
    /// Why the stack was taken.
    pub moment: Moment,
    /// How many frames the wasm stack has.
    pub depth: usize,
    /// A place in the function of each of those, innermost first. `None` outside the file's own.
    pub function: &'a dyn Fn(usize) -> Option<FileOffset>,
    /// The instruction of each, which takes longer to find.
    pub instruction: &'a dyn Fn(usize) -> Option<FileOffset>,
    /// The most frames to give.
    pub max_depth: usize,
}

/// Why a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The guest was interrupted, at any instruction.
    Sample,
    /// The innermost frame is an allocator's.
    Allocation,
    /// The guest has grown its memory.
    Growth,
}

/// One frame of a language's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// This frame of the wasm stack.
    Wasm(usize),
    /// An instruction that is not on the wasm stack.
    Instruction(FileOffset),
    /// A frame that only [`Language::describe`] knows.
    Own(u32),
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// At the root.
    Whole,
    /// At the limit of depth or room.
    Truncated,
    /// At something that made no sense.
    Failed,
    /// None of the language's code is running, so the wasm stack tells all.
    Idle,
    /// The allocator was called by another, which has counted the block.
    Nested,
}

/// The error says why a language that was recognised cannot be followed.
pub(crate) fn detect(symbolizer: &mut Symbolizer) -> Result<Option<Arc<dyn Language>>, String> {
    for module in 0..symbolizer.binary.module_count() {
        if go::is_go(&symbolizer.binary, module) {
            symbolizer.open_sources(module);
            let go = symbolizer.sources[&module].go.clone();
            let go = go.ok_or("its Go tables cannot be used")?;
            if !go.has_known_goroutines() {
                return Err("its version of Go lays goroutines out in an unknown way".to_owned());
            }
            return Ok(Some(go));
        }
    }
    Ok(python::Python::find(symbolizer)?.map(|python| Arc::new(python) as _))
}
