//! Stacks whose frames are spelled out while the guest stands still.
//!
//! The code of a frame may be freed a moment after a sample. So a language's `capture` finds its
//! name, file and line at once, and gives them to a [`Speller`]. [`Spelled`] numbers them later.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::fast::RandomState;
use wasmheat_wasm::FileOffset;

use super::known_frames::KnownFrames;
use super::{Captured, Outcome, Piece, Step, Symbols, Trigger};
use crate::frame::Frame;

/// A longer text is cut.
pub(super) const MAX_TEXT_UNITS: u64 = 1024;
/// The file of a function that the interpreter itself provides.
pub(super) const BUILT_IN: Text<'static> = Text::utf8(b"<built-in>");
/// The cache starts afresh when it has held this many bytes.
const MAX_CACHED_BYTES: usize = 32 << 20;
/// A garbage collector's calls nest no deeper.
const COLLECTOR_DEPTH: usize = 32;

/// A piece's number has its kind, its encoding, a function's first line, and then a line.
const ENCODING_SHIFT: u32 = 2;
const FIRST_LINE_SHIFT: u32 = 4;
const MAX_FIRST_LINE: u32 = u32::MAX >> FIRST_LINE_SHIFT;
const NAME: u64 = 0;
const FILE: u64 = 1;
const ROOT: u64 = 2;
const BROKEN: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Latin1,
    Utf16,
}

/// Some of the guest's memory that holds text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Text<'m> {
    pub bytes: &'m [u8],
    pub encoding: Encoding,
}

impl<'m> Text<'m> {
    pub const fn utf8(bytes: &'m [u8]) -> Self {
        Self {
            bytes,
            encoding: Encoding::Utf8,
        }
    }
}

/// Turns frames into pieces, innermost first. It neither allocates nor locks.
pub(super) struct Speller<'a, 'm> {
    keep: &'a mut dyn FnMut(Piece<'m>) -> bool,
    /// How many more frames it takes.
    room: usize,
    is_cut: bool,
}

impl<'a, 'm> Speller<'a, 'm> {
    /// `walk` adds the frames until `add` returns false, and returns `None` at what makes no sense.
    pub fn run(
        keep: &'a mut dyn FnMut(Piece<'m>) -> bool,
        max_depth: usize,
        walk: impl FnOnce(&mut Self) -> Option<()>,
    ) {
        let mut speller = Self {
            keep,
            room: max_depth,
            is_cut: false,
        };
        let end = walk(&mut speller).map_or(BROKEN, |()| ROOT);
        if !speller.is_cut {
            (speller.keep)((end, &[]));
        }
    }

    /// `name` has at most four parts. Returns whether there was room.
    pub fn add(&mut self, name: &[Text<'m>], file: Text<'m>, first_line: u32, line: u32) -> bool {
        let piece = |kind: u64, text: &Text<'m>| {
            (kind | (text.encoding as u64) << ENCODING_SHIFT, text.bytes)
        };
        let first_line = first_line.min(MAX_FIRST_LINE) << FIRST_LINE_SHIFT;
        let lines = u64::from(line) << 32 | u64::from(first_line);
        let parts = name.iter().filter(|part| !part.bytes.is_empty());
        let mut pieces = (parts.map(|part| piece(NAME, part))).chain([piece(FILE | lines, &file)]);
        self.is_cut = self.is_cut || self.room == 0 || !pieces.all(&mut *self.keep);
        self.room = self.room.saturating_sub(1);
        !self.is_cut
    }
}

/// Makes stacks of what a [`Speller`] has given.
pub(super) struct Spelled {
    /// The bodies of the functions that run the garbage collector.
    collectors: Vec<Range<FileOffset>>,
    frames: Mutex<Frames>,
}

#[derive(Default)]
struct Frames {
    known: KnownFrames,
    /// By all the numbers and bytes of a frame's pieces.
    cache: HashMap<Box<[u8]>, u32, RandomState>,
    cached_bytes: usize,
    key: Vec<u8>,
}

impl Spelled {
    /// `collectors` are the names of the functions in `module` that run the garbage collector.
    pub fn new(symbols: &mut dyn Symbols, module: usize, collectors: &[&str]) -> Self {
        let found = symbols.functions(module, &|name| collectors.contains(&name));
        let found = HashSet::<u32>::from_iter(found.into_iter().map(|it| it.index));
        let bodies =
            (found.into_iter()).filter_map(|it| symbols.binary().function_range(module, it));
        Self {
            collectors: bodies.collect(),
            frames: Mutex::default(),
        }
    }

    pub fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        let kind = |piece: &Piece<'_>| piece.0 % (1 << ENCODING_SHIFT);
        let outcome = match stack.pieces.last().map(kind) {
            Some(ROOT) if stack.pieces.len() == 1 => return Outcome::Idle,
            Some(ROOT) => Outcome::Whole,
            Some(BROKEN) => Outcome::Failed,
            _ => Outcome::Truncated,
        };
        // An allocation belongs to its line, whichever C function has made it.
        if stack.trigger == Trigger::Sample {
            steps.extend(self.shown_wasm_frames(stack).map(Step::Wasm));
        }
        let mut frames = self.frames();
        for pieces in stack.pieces.split_inclusive(|piece| kind(piece) == FILE) {
            if pieces.last().map(kind) == Some(FILE) {
                steps.push(Step::Own(frames.id(pieces)));
            }
        }
        outcome
    }

    pub fn describe(&self, id: u32) -> Frame {
        self.frames().known.describe(id)
    }

    /// The interpreter's work is its line's own, but for calls of the host and garbage collection.
    fn shown_wasm_frames(&self, stack: &Captured<'_>) -> impl Iterator<Item = usize> {
        let is_own = |position: &usize| (stack.function)(*position).is_some();
        // Only its caller tells which import that is. In a component, a shim may lie between.
        let way_out = match (0..stack.depth).find(is_own) {
            Some(first @ 1..) => (first + 2).min(stack.depth),
            _ => 0,
        };
        let is_collector = |position: &usize| {
            (stack.function)(*position)
                .is_some_and(|at| self.collectors.iter().any(|body| body.contains(&at)))
        };
        let depth = if self.collectors.is_empty() {
            0
        } else {
            stack.depth
        };
        (0..way_out).chain((way_out..depth.min(COLLECTOR_DEPTH)).rfind(is_collector))
    }

    fn frames(&self) -> MutexGuard<'_, Frames> {
        self.frames.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Frames {
    /// `pieces` are the parts of a name, and then the file.
    fn id(&mut self, pieces: &[Piece<'_>]) -> u32 {
        self.key.clear();
        for (number, bytes) in pieces {
            self.key.extend(number.to_le_bytes());
            self.key.extend((bytes.len() as u32).to_le_bytes());
            self.key.extend_from_slice(bytes);
        }
        if let Some(id) = self.cache.get(&self.key[..]) {
            return *id;
        }
        let (file, name) = pieces.split_last().expect("a frame has a file");
        let (first_line, line) = (file.0 as u32 >> FIRST_LINE_SHIFT, (file.0 >> 32) as u32);
        let name = name.iter().map(decode).collect();
        let id = self.known.intern((name, decode(file), first_line, line));
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        self.cached_bytes += self.key.len() + size_of::<(Box<[u8]>, u32)>();
        self.cache.insert(self.key[..].into(), id);
        id
    }
}

fn decode(&(number, bytes): &Piece<'_>) -> String {
    match number >> ENCODING_SHIFT & 3 {
        it if it == Encoding::Latin1 as u64 => bytes.iter().map(|it| char::from(*it)).collect(),
        it if it == Encoding::Utf16 as u64 => {
            let units = bytes.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it));
            String::from_utf16_lossy(&Vec::from_iter(units))
        }
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}
