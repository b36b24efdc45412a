//! How a function that allocates or frees is called.

use wasmparser::{FuncType, ValType};

use super::Constants;
use crate::edit::module::Module;

/// The global with the stack pointer of [`Convention::MemoryStack`].
pub(super) const MEMORY_STACK_POINTER: u32 = 0;

/// What one of an allocator's parameters is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parameter {
    /// Of no interest.
    Other,
    /// An alignment. It is of no interest either, but helps to tell the parameters apart.
    Alignment,
    /// The number of bytes wanted, or of the allocator's own units.
    Size,
    /// How many times that size is wanted.
    Count,
    /// The block to free or to resize.
    Block,
    /// Where the new block's address is put. The result is then 0 for success.
    Out,
}

/// What an allocator does beyond what its parameters say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Convention {
    /// It returns the new block, or 0. Resizing to no bytes with a result of 0 has freed the block.
    C,
    /// What it returns for no bytes is not a block.
    NothingForZero,
    /// It resizes a block in place, and returns whether it could.
    InPlace,
    /// Its arguments are on a stack in linear memory, as Go's are, and the first is the size.
    MemoryStack,
}

/// A function that allocates, resizes or frees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocator {
    /// One for each of the function's. With no [`Parameter::Size`], it frees.
    pub parameters: Vec<Parameter>,
    /// How it answers.
    pub convention: Convention,
    /// How many bytes a size of 1 stands for.
    pub unit: u32,
    /// Added to the address that it returns, to give the one that the block is freed by.
    pub offset: i32,
    /// Whether a block that it hands to another allocator is always the one that it was given.
    pub passes_its_block_on: bool,
}

impl Allocator {
    /// Whether it hands out blocks.
    pub fn allocates(&self) -> bool {
        self.convention == Convention::MemoryStack || self.position(Parameter::Size).is_some()
    }

    /// Whether it takes blocks back, if only to resize them.
    pub fn takes_blocks(&self) -> bool {
        self.position(Parameter::Block).is_some()
    }

    /// Whether a function that is given these constants can have these parameters.
    pub fn agrees_with(&self, constants: Constants) -> bool {
        (self.parameters.iter().zip(0..u8::BITS)).all(|(role, position)| match role {
            Parameter::Block => constants.nonzero >> position & 1 == 0,
            Parameter::Alignment => constants.not_power_of_two >> position & 1 == 0,
            _ => true,
        })
    }

    pub(super) fn position(&self, wanted: Parameter) -> Option<u32> {
        let position = self.parameters.iter().position(|each| *each == wanted)?;
        Some(position as u32)
    }

    /// An optimizer may have removed parameters, after which their positions mean nothing.
    pub(super) fn fits(&self, ty: &FuncType, module: &Module<'_>) -> bool {
        if self.convention == Convention::MemoryStack {
            let pointer = module.globals.get(MEMORY_STACK_POINTER as usize);
            return pointer.is_some_and(|global| global.ty.content_type == ValType::I32)
                && module
                    .memories
                    .first()
                    .is_some_and(|memory| !memory.memory64)
                && ty.params() == [ValType::I32]
                && ty.results() == [ValType::I32];
        }
        let is_integer = |ty: &ValType| matches!(ty, ValType::I32 | ValType::I64);
        let mut parameters = self.parameters.iter().zip(ty.params());
        let needs_a_block = !self.allocates() || self.convention == Convention::InPlace;
        self.parameters.len() == ty.params().len()
            && parameters.all(|(role, ty)| *role == Parameter::Other || is_integer(ty))
            && (self.takes_blocks() || !needs_a_block)
            && (!self.allocates() || matches!(ty.results(), [result] if is_integer(result)))
    }
}
