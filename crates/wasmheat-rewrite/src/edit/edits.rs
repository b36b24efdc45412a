//! Inserting code into one function.

use std::ops::Range;

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};
use wasmparser::BinaryReader;

use super::body::Body;
use super::bytes::{SLACK, append};
use super::editor::NewBody;
use super::limits;
use super::offsets::Stretch;

/// The code that a pass wants in a function. All offsets are those of the original file.
#[derive(Clone)]
pub(crate) struct Edits<'a> {
    original: &'a [u8],
    start: usize,
    first_instruction: usize,
    first_new_local: u32,
    new_locals: Vec<ValType>,
    insertions: Vec<Insertion>,
    code: Vec<u8>,
}

/// The code that goes before all else in a function.
#[derive(Default)]
pub(crate) struct Prologue {
    pub bytes: Vec<u8>,
    /// Where it has an `if` whose condition is rarely true.
    rare_branches: Vec<usize>,
}

impl Prologue {
    pub fn code(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.bytes)
    }

    /// Opens an `if` that is compiled out of the way.
    pub fn unlikely_if(&mut self) -> InstructionSink<'_> {
        self.rare_branches.push(self.bytes.len());
        self.code().if_(BlockType::Empty);
        self.code()
    }

    pub fn append(&mut self, next: &Self) {
        let branches = next.rare_branches.iter().map(|at| self.bytes.len() + at);
        self.rare_branches.extend(branches);
        self.bytes.extend_from_slice(&next.bytes);
    }
}

#[derive(Clone)]
struct Insertion {
    /// The original instruction that it replaces, or an empty range before the one that it precedes.
    at: Range<u32>,
    /// Its part of [`Edits::code`].
    code: Range<u32>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// It goes before the others at its offset.
    Leading,
    /// It starts with an `if` whose condition is rarely true.
    UnlikelyIf,
    /// It stands for the replaced instruction in the offset map.
    StandIn,
}

impl<'a> Edits<'a> {
    /// `body` must be at its first instruction.
    pub fn new(body: &Body<'a>) -> Self {
        Self {
            original: body.bytes,
            start: body.range.start,
            first_instruction: body.operators.original_position(),
            first_new_local: body.validator.len_locals(),
            new_locals: Vec::new(),
            insertions: Vec::with_capacity(body.bytes.len() / 12),
            code: Vec::with_capacity(body.bytes.len() * 3 / 2 + SLACK),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.code.is_empty()
    }

    pub fn add_local(&mut self, ty: ValType) -> u32 {
        self.new_locals.push(ty);
        self.first_new_local + self.new_locals.len() as u32 - 1
    }

    /// Inserts code before the instruction at `offset`, and after what was inserted there before.
    pub fn insert(&mut self, offset: usize, write: impl FnOnce(&mut InstructionSink<'_>)) {
        self.insert_bytes(offset, encoding(write));
    }

    /// As [`Self::insert`], for code that is encoded already.
    pub fn insert_bytes(&mut self, offset: usize, write: impl FnOnce(&mut Vec<u8>)) {
        self.write(offset..offset, Kind::Plain, write);
    }

    /// Inserts code before the instruction at `offset`, and before what was inserted there before.
    pub fn insert_first(&mut self, offset: usize, write: impl FnOnce(&mut InstructionSink<'_>)) {
        self.write(offset..offset, Kind::Leading, encoding(write));
    }

    /// Replaces an instruction by one that stands for it in the offset map. For an empty range, that
    /// comes just before the instruction, after all that is inserted there.
    pub fn substitute(
        &mut self,
        instruction: Range<usize>,
        write: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        self.write(instruction, Kind::StandIn, encoding(write));
    }

    /// Replaces an instruction, or an empty range, by an `if` that is compiled out of the way.
    pub fn replace_with_unlikely_if(
        &mut self,
        instruction: Range<usize>,
        then: impl FnOnce(&mut Vec<u8>),
    ) {
        const IF_WITHOUT_RESULTS: [u8; 2] = [0x04, 0x40];
        const END: u8 = 0x0b;
        self.write(instruction, Kind::UnlikelyIf, |code| {
            code.extend_from_slice(&IF_WITHOUT_RESULTS);
            then(code);
            code.push(END);
        });
    }

    #[inline]
    fn write(&mut self, at: Range<usize>, kind: Kind, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.code.len();
        // It is sure to be refused by now, and more code would only take memory.
        if start > limits::BODY_BYTES.most {
            return;
        }
        write(&mut self.code);
        self.insertions.push(Insertion {
            at: at.start as u32..at.end as u32,
            code: start as u32..self.code.len() as u32,
            kind,
        });
    }

    /// The new body.
    pub fn finish(mut self, prologue: &Prologue) -> NewBody {
        const MOST_BYTES_OF_NEW_LOCALS: usize = 16;
        let inserted = MOST_BYTES_OF_NEW_LOCALS + SLACK + prologue.bytes.len() + self.code.len();
        let mut new = NewBody {
            bytes: Vec::with_capacity(self.original.len() + inserted),
            locals: self.first_new_local as usize + self.new_locals.len(),
            stretches: Vec::with_capacity(self.insertions.len() + 2),
            ..NewBody::default()
        };
        note_origin(&mut new, self.start as u32, 1);
        self.declare_locals(&mut new.bytes);
        for branch in &prologue.rare_branches {
            new.hints.push(new.bytes.len() + branch, false);
        }
        new.bytes.extend_from_slice(&prologue.bytes);

        let rank = |kind| (kind != Kind::Leading, kind == Kind::StandIn);
        (self.insertions).sort_by_key(|it| (it.at.start, it.at.end, rank(it.kind)));
        let mut copied = self.first_instruction as u32;
        for Insertion { at, code, kind } in &self.insertions {
            self.copy(&mut new, copied..at.start);
            match kind {
                Kind::Plain | Kind::Leading => {}
                Kind::UnlikelyIf => new.hints.push(new.bytes.len(), false),
                Kind::StandIn => note_origin(&mut new, at.start, 1),
            }
            append(
                &mut new.bytes,
                &self.code,
                code.start as usize..code.end as usize,
            );
            copied = at.end;
        }
        self.copy(&mut new, copied..(self.start + self.original.len()) as u32);
        new
    }

    fn declare_locals(&self, out: &mut Vec<u8>) {
        let mut reader = BinaryReader::new(self.original, 0);
        let groups = (reader.read_var_u32()).expect("it was read when the body was opened");
        (groups + self.new_locals.len() as u32).encode(out);
        let declarations = reader.current_position()..self.first_instruction - self.start;
        out.extend_from_slice(&self.original[declarations]);
        for ty in &self.new_locals {
            1_u32.encode(out);
            ty.encode(out);
        }
    }

    #[inline]
    fn copy(&self, new: &mut NewBody, range: Range<u32>) {
        if !range.is_empty() {
            note_origin(new, range.start, range.end - range.start);
            let from = range.start as usize - self.start;
            append(&mut new.bytes, self.original, from..from + range.len());
        }
    }
}

fn encoding(write: impl FnOnce(&mut InstructionSink<'_>)) -> impl FnOnce(&mut Vec<u8>) {
    |code| write(&mut InstructionSink::new(code))
}

/// The next `length` bytes stand for those at `old`.
fn note_origin(body: &mut NewBody, old: u32, length: u32) {
    let new = body.bytes.len() as u32;
    body.stretches.push(Stretch { new, old, length });
}
