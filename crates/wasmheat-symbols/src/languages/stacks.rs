//! Following the stack that a language keeps in the guest's memory.
//!
//! A collector takes such a stack in two steps. [`Language::capture`] picks out the pieces of memory
//! that matter while the guest stands still. [`Language::unwind`] makes sense of them, at once or
//! from a copy. The memory may be corrupt, or caught in the middle of a change.

use std::ops::Range;

use wasmheat_wasm::FileOffset;

use crate::frame::Frame;

/// The language of one guest, as a collector needs it.
pub trait Language: Send + Sync {
    /// Its name in lower case.
    fn name(&self) -> &'static str;

    /// Whether its functions are interpreted, so that counts of wasm functions say little.
    fn is_interpreted(&self) -> bool;

    /// Where the walk of a stack starts.
    fn root(&self) -> Root;

    /// Whether `value` is the one that a [`Root::Argument`] stands for, as far as `memory` shows.
    /// It neither allocates nor locks.
    fn is_root(&self, _memory: &[u8], _value: u32) -> bool {
        false
    }

    /// For a [`Root::Argument`], what is known of where the interpreter is in the running function.
    /// It neither allocates nor locks.
    fn cursor(&self, _memory: &[u8], _root: u32) -> Option<Cursor> {
        None
    }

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

    /// What a reader must know of the stacks so far, and of blocks in use if the profile has those.
    /// Each is said of the guest, whose name goes before it.
    fn notes(&self, _shows_in_use: bool) -> Vec<String> {
        Vec::new()
    }
}

/// An interpreter's instruction pointer, which it keeps in a local and only now and then in memory.
#[derive(Clone, Debug)]
pub struct Cursor {
    /// The values that it can have.
    pub range: Range<u32>,
    /// The value that was last put in memory.
    pub saved: u32,
}

/// Where a language finds the state of the thread that is running.
#[derive(Clone, Copy, Debug)]
pub enum Root {
    /// At addresses that it knows.
    Memory,
    /// In two globals of a core module that defines its own memory.
    Globals {
        /// The module's position in the file.
        module: usize,
        /// The indices of the globals.
        indices: [u32; 2],
    },
    /// In a 32-bit argument of the innermost call of a function, which needs it until it returns.
    ///
    /// Machine code keeps an argument in no fixed place, so the values in and near the function's
    /// frame are offered to [`Language::is_root`]. Outside that function the language is idle.
    Argument {
        /// Where the function's body starts.
        function: FileOffset,
    },
}

/// The state of a guest that stands still.
#[derive(Clone, Copy)]
pub struct Machine<'m> {
    /// Its first memory.
    pub memory: &'m [u8],
    /// The values that [`Language::root`] asks for. The upper half of a 32-bit one means nothing.
    /// After an argument comes the value of the [`Cursor`], or 0 if that was not found.
    pub roots: [u64; 2],
}

/// A number and some bytes, whose meaning is the language's own.
pub type Piece<'m> = (u64, &'m [u8]);

/// All that is known of one stack.
pub struct Captured<'a> {
    /// What `capture` gave.
    pub pieces: &'a [Piece<'a>],
    /// Why the stack was taken.
    pub trigger: Trigger,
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
pub enum Trigger {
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
