//! The instructions within a block.

use std::sync::Arc;

use wasm_encoder::{Encode, Instruction, InstructionSink, ValType};

use super::Local;

/// No instruction that is left as it is takes more, in its shortest form.
const MAX_PLAIN_BYTES: usize = 27;

#[derive(Clone, Debug)]
pub(in crate::pgo) enum Op {
    Get(Local),
    Set(Local),
    Tee(Local),
    Drop,
    I32(i32),
    GlobalSet(u32, Option<ValType>),
    Call(Box<Call>),
    Plain(Plain),
}

/// An instruction that is only copied.
#[derive(Clone, Copy, Debug)]
pub(in crate::pgo) struct Plain {
    bytes: [u8; MAX_PLAIN_BYTES],
    length: u8,
    pub pops: u32,
    pub pushes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::pgo) enum Effect {
    /// It may be removed if its result is not used.
    None,
    /// It may trap, and changes nothing.
    Traps,
    Writes,
    /// It may also throw.
    Throws,
}

#[derive(Clone, Debug)]
pub(in crate::pgo) struct Call {
    pub callee: Callee,
    pub is_tail: bool,
    pub pops: u32,
    pub pushes: u32,
    /// `None` if a value that it takes, gives or lies above cannot be put in a local.
    pub shape: Option<Arc<Shape>>,
    pub count: f64,
    /// Where it is in the original file.
    pub offset: usize,
    /// How the inliner knows it.
    pub mark: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pgo) enum Callee {
    Direct(u32),
    Indirect { ty: u32, table: u32 },
    Reference { ty: u32 },
}

#[derive(Clone, Debug)]
pub(in crate::pgo) struct Shape {
    /// What the block has on the stack under the operands.
    pub beneath: Vec<ValType>,
    /// The arguments, and then the table index of an indirect call.
    pub operands: Vec<ValType>,
    pub results: Vec<ValType>,
}

impl Shape {
    /// The locals that cutting the call out takes.
    pub fn values(&self) -> usize {
        self.beneath.len() + self.operands.len() + self.results.len()
    }
}

impl Call {
    /// A call with nothing beneath its operands.
    pub fn new(callee: Callee, operands: &[ValType], results: &[ValType]) -> Self {
        Self {
            callee,
            is_tail: false,
            pops: operands.len() as u32,
            pushes: results.len() as u32,
            shape: Some(Arc::new(Shape {
                beneath: Vec::new(),
                operands: operands.to_vec(),
                results: results.to_vec(),
            })),
            count: 0.0,
            offset: 0,
            mark: None,
        }
    }

    fn encode(&self, code: &mut InstructionSink<'_>) {
        match (self.callee, self.is_tail) {
            (Callee::Direct(function), false) => code.call(function),
            (Callee::Direct(function), true) => code.return_call(function),
            (Callee::Indirect { ty, table }, false) => code.call_indirect(table, ty),
            (Callee::Indirect { ty, table }, true) => code.return_call_indirect(table, ty),
            (Callee::Reference { ty }, false) => code.call_ref(ty),
            (Callee::Reference { ty }, true) => code.return_call_ref(ty),
        };
    }
}

impl Plain {
    pub fn opcode(&self) -> u8 {
        self.bytes[0]
    }

    fn effect(&self) -> Effect {
        match self.opcode() {
            // Integer division, and the conversions from floats that do not saturate.
            0x6d..=0x70 | 0x7f..=0x82 | 0xa8..=0xab | 0xae..=0xb1 => Effect::Traps,
            // `select`, `global.get`, `memory.size`, constants and arithmetic, `ref.null`.
            0x1b | 0x1c | 0x23 | 0x3f | 0x41..=0xc4 | 0xd0 => Effect::None,
            // `unreachable`, and loads.
            0x00 | 0x28..=0x35 => Effect::Traps,
            // `throw` and `throw_ref`.
            0x08 | 0x0a => Effect::Throws,
            _ => Effect::Writes,
        }
    }
}

impl Op {
    /// `None` if the instruction is too long.
    pub fn plain(encoded: &[u8], pops: u32, pushes: u32) -> Option<Self> {
        let mut bytes = [0; MAX_PLAIN_BYTES];
        bytes.get_mut(..encoded.len())?.copy_from_slice(encoded);
        Some(Self::Plain(Plain {
            bytes,
            length: encoded.len() as u8,
            pops,
            pushes,
        }))
    }

    /// One of our own instructions.
    pub fn of(instruction: Instruction<'_>, pops: u32, pushes: u32) -> Self {
        let mut encoded = Vec::new();
        instruction.encode(&mut encoded);
        Self::plain(&encoded, pops, pushes).expect("we write only short instructions")
    }

    /// What a local of this type starts with.
    pub fn zero(ty: ValType) -> Self {
        let instruction = match ty {
            ValType::I32 => return Self::I32(0),
            ValType::I64 => Instruction::I64Const(0),
            ValType::F32 => Instruction::F32Const(0.0.into()),
            ValType::F64 => Instruction::F64Const(0.0.into()),
            ValType::V128 => Instruction::V128Const(0),
            ValType::Ref(reference) => Instruction::RefNull(reference.heap_type),
        };
        Self::of(instruction, 0, 1)
    }

    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn local_mut(&mut self) -> Option<&mut Local> {
        match self {
            Self::Get(local) | Self::Set(local) | Self::Tee(local) => Some(local),
            _ => None,
        }
    }

    /// How many values it pops and pushes.
    pub fn arity(&self) -> (u32, u32) {
        match self {
            Self::Get(_) | Self::I32(_) => (0, 1),
            Self::Set(_) | Self::Drop | Self::GlobalSet(..) => (1, 0),
            Self::Tee(_) => (1, 1),
            Self::Call(call) => (call.pops, call.pushes),
            Self::Plain(plain) => (plain.pops, plain.pushes),
        }
    }

    /// What it does beyond the stack and the locals.
    pub fn effect(&self) -> Effect {
        match self {
            Self::GlobalSet(..) => Effect::Writes,
            Self::Call(_) => Effect::Throws,
            Self::Plain(plain) => plain.effect(),
            _ => Effect::None,
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Drop => 1,
            Self::I32(value) => 2 + (32 - value.unsigned_abs().leading_zeros() as usize) / 7,
            Self::Call(_) => 3,
            Self::Plain(plain) => plain.length.into(),
            _ => 2,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut code = InstructionSink::new(out);
        match *self {
            Self::Get(local) => _ = code.local_get(local),
            Self::Set(local) => _ = code.local_set(local),
            Self::Tee(local) => _ = code.local_tee(local),
            Self::Drop => _ = code.drop(),
            Self::I32(value) => _ = code.i32_const(value),
            Self::GlobalSet(global, _) => _ = code.global_set(global),
            Self::Call(ref call) => call.encode(&mut code),
            Self::Plain(plain) => out.extend(&plain.bytes[..plain.length.into()]),
        }
    }
}
