//! Inserting code into one function.

use std::ops::Range;

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};
use wasmparser::{
    FuncToValidate, FuncValidator, FuncValidatorAllocations, FunctionBody, OperatorsReader,
    ValidatorResources,
};

use crate::{Error, Rewritten};

pub(crate) type Function<'a> = (FuncToValidate<ValidatorResources>, FunctionBody<'a>);

/// A function that is being read, and the code that a pass wants in it.
pub(crate) struct Body<'a> {
    pub index: u32,
    pub type_index: u32,
    pub parameters: u32,
    pub operators: OperatorsReader<'a>,
    /// The pass feeds it each operator, and may ask it about the operand stack.
    pub validator: FuncValidator<ValidatorResources>,
    pub edits: Edits,
}

#[derive(Clone)]
pub(crate) struct Edits {
    start: usize,
    /// The original groups of locals: how many, and their bytes.
    local_groups: (u32, Range<usize>),
    instructions: Range<usize>,
    first_new_local: u32,
    new_locals: Vec<ValType>,
    insertions: Vec<Insertion>,
    leading_insertions: Vec<Insertion>,
    code: Vec<u8>,
}

#[derive(Clone)]
struct Insertion {
    /// The original instruction that it replaces, or an empty range before the one that it precedes.
    at: Range<usize>,
    /// Its part of [`Edits::code`].
    code: Range<usize>,
    /// Whether it starts with an `if` whose condition is rarely true.
    is_unlikely: bool,
    stands_in: bool,
}

#[derive(Default)]
pub(crate) struct NewBody {
    pub code: Rewritten,
    /// The offset in `code` of each `if` whose condition is rarely true.
    pub unlikely: Vec<u32>,
}

impl From<wasm_encoder::Function> for NewBody {
    fn from(function: wasm_encoder::Function) -> Self {
        let mut body = Self::default();
        body.code.bytes = function.into_raw_body();
        body
    }
}

impl<'a> Body<'a> {
    pub fn open(
        (function, body): Function<'a>,
        allocations: FuncValidatorAllocations,
    ) -> Result<Self, Error> {
        let (index, type_index) = (function.index, function.ty);
        let mut validator = function.into_validator(allocations);
        let parameters = validator.len_locals();
        let mut reader = body.get_binary_reader();
        reader.set_features(*validator.features());
        let mut after_count = reader.clone();
        let groups = after_count.read_var_u32()?;
        validator.read_locals(&mut reader)?;
        let edits = Edits {
            start: body.range().start,
            local_groups: (
                groups,
                after_count.original_position()..reader.original_position(),
            ),
            instructions: reader.original_position()..body.range().end,
            first_new_local: validator.len_locals(),
            new_locals: Vec::new(),
            insertions: Vec::with_capacity(body.range().len() / 32),
            leading_insertions: Vec::new(),
            code: Vec::with_capacity(body.range().len()),
        };
        Ok(Self {
            index,
            type_index,
            parameters,
            operators: OperatorsReader::new(reader),
            validator,
            edits,
        })
    }
}

/// Validates the instructions up to the next one that branches, calls or may take a length.
pub(crate) fn pass_plain_instructions(
    file: &[u8],
    operators: &mut OperatorsReader<'_>,
    validator: &mut FuncValidator<ValidatorResources>,
) -> Result<(), Error> {
    // `drop` and `select`; variables, loads and stores; constants and arithmetic.
    let is_plain = |opcode| matches!(opcode, 0x1a..=0x1c | 0x20..=0x3f | 0x41..=0xc4);
    pass_instructions(file, operators, validator, is_plain)
}

/// Validates instructions for as long as their first byte is `of_no_interest`.
///
/// Most are, and not decoding them into operators halves the time.
pub(crate) fn pass_instructions(
    file: &[u8],
    operators: &mut OperatorsReader<'_>,
    validator: &mut FuncValidator<ValidatorResources>,
    of_no_interest: impl Fn(u8) -> bool,
) -> Result<(), Error> {
    loop {
        let offset = operators.original_position();
        if operators.eof() || !of_no_interest(file[offset]) {
            return Ok(());
        }
        operators.visit_operator(&mut validator.visitor(offset))??;
    }
}

impl Edits {
    pub fn add_local(&mut self, ty: ValType) -> u32 {
        self.new_locals.push(ty);
        self.first_new_local + self.new_locals.len() as u32 - 1
    }

    /// Inserts code before the instruction at `offset`, and after what was inserted there before.
    pub fn insert(&mut self, offset: usize, write: impl FnOnce(&mut InstructionSink<'_>)) {
        let insertion = self.write(offset..offset, write);
        self.insertions.push(insertion);
    }

    /// Inserts code before the instruction at `offset`, and before what was inserted there before.
    pub fn insert_first(&mut self, offset: usize, write: impl FnOnce(&mut InstructionSink<'_>)) {
        let insertion = self.write(offset..offset, write);
        self.leading_insertions.push(insertion);
    }

    /// Replaces an instruction by one that stands for it in the offset map.
    pub fn substitute(
        &mut self,
        instruction: Range<usize>,
        write: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        let insertion = self.write(instruction, write);
        self.insertions.push(Insertion {
            stands_in: true,
            ..insertion
        });
    }

    /// Replaces an instruction by an `if` that is compiled out of the way.
    pub fn replace_with_unlikely_if(
        &mut self,
        instruction: Range<usize>,
        then: impl FnOnce(&mut InstructionSink<'_>),
    ) {
        let insertion = self.write(instruction, |code| {
            then(code.if_(BlockType::Empty));
            code.end();
        });
        self.insertions.push(Insertion {
            is_unlikely: true,
            ..insertion
        });
    }

    fn write(
        &mut self,
        at: Range<usize>,
        write: impl FnOnce(&mut InstructionSink<'_>),
    ) -> Insertion {
        let start = self.code.len();
        write(&mut InstructionSink::new(&mut self.code));
        Insertion {
            at,
            code: start..self.code.len(),
            is_unlikely: false,
            stands_in: false,
        }
    }

    /// One past the function's last `end`.
    pub fn end(&self) -> usize {
        self.instructions.end
    }

    /// The new body, with `prologue` before all else. That has unlikely `if`s at `rare_branches`.
    pub fn finish(mut self, file: &[u8], prologue: &[u8], rare_branches: &[usize]) -> NewBody {
        let mut out = Rewritten::default();
        out.bytes
            .reserve(self.instructions.len() + self.code.len() + prologue.len() + 32);
        out.offsets.reserve(self.insertions.len() + 1);
        let (groups, group_bytes) = self.local_groups;
        out.stand_in_for(self.start);
        (groups + self.new_locals.len() as u32).encode(&mut out.bytes);
        out.bytes.extend_from_slice(&file[group_bytes]);
        for ty in self.new_locals {
            1_u32.encode(&mut out.bytes);
            ty.encode(&mut out.bytes);
        }
        let mut unlikely =
            Vec::from_iter(rare_branches.iter().map(|at| (out.bytes.len() + at) as u32));
        out.bytes.extend_from_slice(prologue);

        self.insertions.splice(..0, self.leading_insertions);
        self.insertions.sort_by_key(|insertion| insertion.at.start);
        let mut copied = self.instructions.start;
        for insertion in self.insertions {
            out.copy(file, copied..insertion.at.start);
            unlikely.extend(insertion.is_unlikely.then_some(out.bytes.len() as u32));
            if insertion.stands_in {
                out.stand_in_for(insertion.at.start);
            }
            out.bytes.extend_from_slice(&self.code[insertion.code]);
            copied = insertion.at.end;
        }
        out.copy(file, copied..self.instructions.end);
        NewBody {
            code: out,
            unlikely,
        }
    }
}
