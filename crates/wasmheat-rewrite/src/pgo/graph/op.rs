//! The instructions within a block.

use std::sync::Arc;

use wasm_encoder::{Encode, Instruction, InstructionSink, ValType};
use wasmheat_symbols::Origin;
use wasmparser::{Operator, ValidatorResources, WasmModuleResources};

use super::Local;
use super::integer::{Binary, Constant, Width};

/// No instruction that is left as it is takes more, in its shortest form.
const MAX_PLAIN_BYTES: usize = 27;
const UNREACHABLE: u8 = 0x00;

/// An operation, and the instruction of the original that it stands for.
#[derive(Clone, Debug)]
pub(in crate::pgo) struct Inst {
    pub op: Op,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub(in crate::pgo) enum Op {
    Get(Local),
    Set(Local),
    Tee(Local),
    Drop,
    Const(Constant),
    Binary(Width, Binary),
    Eqz(Width),
    /// `i32.wrap_i64`
    Wrap,
    /// `i64.extend_i32_u`
    Extend,
    /// The form that takes no references.
    Select,
    GlobalGet(u32),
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
    /// It may also throw, and run any code.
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
    /// How a pass knows it again.
    pub mark: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pgo) enum Callee {
    Direct(u32),
    Indirect {
        ty: u32,
        table: u32,
    },
    Reference {
        ty: u32,
    },
    /// Engines run these as calls of their own routines.
    Bulk {
        kind: Bulk,
        memory: u32,
    },
}

/// `memory.copy` or `memory.fill`, within one 32-bit memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pgo) enum Bulk {
    Copy,
    Fill,
}

#[derive(Clone, Debug)]
pub(in crate::pgo) struct Shape {
    /// What the block has on the stack under the operands.
    pub beneath: Vec<ValType>,
    /// The arguments, and then the table index of an indirect call.
    pub operands: Vec<ValType>,
    pub results: Vec<ValType>,
}

impl Bulk {
    /// The longest that is worth doing with loads and stores, when its length is not a constant.
    pub const SHORT_BYTES: i32 = 32;

    /// With its memory.
    pub fn of(operator: &Operator<'_>, resources: &ValidatorResources) -> Option<(Self, u32)> {
        let (kind, memory) = match *operator {
            Operator::MemoryCopy { dst_mem, src_mem } if dst_mem == src_mem => {
                (Self::Copy, dst_mem)
            }
            Operator::MemoryFill { mem } => (Self::Fill, mem),
            _ => return None,
        };
        (!resources.memory_at(memory)?.memory64).then_some((kind, memory))
    }

    /// The offset under which a profile says how often the one at `offset` was short. No
    /// instruction starts there.
    pub fn short_counter(offset: usize) -> usize {
        offset + 1
    }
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

    pub fn clear_beneath(&mut self) {
        if let Some(shape) = &mut self.shape {
            Arc::make_mut(shape).beneath.clear();
        }
    }

    pub fn is_bulk(&self) -> bool {
        matches!(self.callee, Callee::Bulk { .. })
    }

    fn encode(&self, code: &mut InstructionSink<'_>) {
        match (self.callee, self.is_tail) {
            (Callee::Direct(function), false) => code.call(function),
            (Callee::Direct(function), true) => code.return_call(function),
            (Callee::Indirect { ty, table }, false) => code.call_indirect(table, ty),
            (Callee::Indirect { ty, table }, true) => code.return_call_indirect(table, ty),
            (Callee::Reference { ty }, false) => code.call_ref(ty),
            (Callee::Reference { ty }, true) => code.return_call_ref(ty),
            (Callee::Bulk { kind, memory }, _) => match kind {
                Bulk::Copy => code.memory_copy(memory, memory),
                Bulk::Fill => code.memory_fill(memory),
            },
        };
    }
}

impl Plain {
    fn effect(&self) -> Effect {
        match self.bytes[..2] {
            // Integer division, and the conversions from floats that do not saturate.
            [0x6d..=0x70 | 0x7f..=0x82 | 0xa8..=0xab | 0xae..=0xb1, _] => Effect::Traps,
            // `select`, `memory.size`, constants and arithmetic; `ref.null`, `is_null` and `eq`.
            [0x1c | 0x3f | 0x41..=0xc4 | 0xd0 | 0xd1 | 0xd3, _] => Effect::None,
            // Loads, and `ref.as_non_null`.
            [UNREACHABLE | 0x28..=0x35 | 0xd4, _] => Effect::Traps,
            // Reading a struct or an array, and casts.
            [0xfb, 0x02..=0x04 | 0x0b..=0x0d | 0x0f | 0x14..=0x17] => Effect::Traps,
            // `throw` and `throw_ref`.
            [0x08 | 0x0a, _] => Effect::Throws,
            _ => Effect::Writes,
        }
    }
}

impl Op {
    /// An instruction that has no operands but those on the stack, or is only copied. `None` if it
    /// is too long.
    pub fn decode(encoded: &[u8], pops: u32, pushes: u32) -> Option<Self> {
        Some(match encoded[0] {
            0x1b => Self::Select,
            0x45 => Self::Eqz(Width::I32),
            0x50 => Self::Eqz(Width::I64),
            0xa7 => Self::Wrap,
            0xad => Self::Extend,
            opcode if let Some((width, binary)) = Binary::decode(opcode) => {
                Self::Binary(width, binary)
            }
            _ => {
                let mut bytes = [0; MAX_PLAIN_BYTES];
                bytes.get_mut(..encoded.len())?.copy_from_slice(encoded);
                Self::Plain(Plain {
                    bytes,
                    length: encoded.len() as u8,
                    pops,
                    pushes,
                })
            }
        })
    }

    /// One of our own instructions.
    pub fn of(instruction: Instruction<'_>, pops: u32, pushes: u32) -> Self {
        let mut encoded = Vec::new();
        instruction.encode(&mut encoded);
        Self::decode(&encoded, pops, pushes).expect("we write only short instructions")
    }

    pub fn i32(value: i32) -> Self {
        Self::Const(Constant::new(Width::I32, value.into()))
    }

    pub fn i64(value: i64) -> Self {
        Self::Const(Constant::new(Width::I64, value))
    }

    /// What a local of this type starts with. One that cannot be null is always set before it is
    /// read, and starts with nothing.
    pub fn zero(ty: ValType) -> Option<Self> {
        let instruction = match ty {
            ValType::I32 => return Some(Self::i32(0)),
            ValType::I64 => return Some(Self::i64(0)),
            ValType::F32 => Instruction::F32Const(0.0.into()),
            ValType::F64 => Instruction::F64Const(0.0.into()),
            ValType::V128 => Instruction::V128Const(0),
            ValType::Ref(reference) if !reference.nullable => return None,
            ValType::Ref(reference) => Instruction::RefNull(reference.heap_type),
        };
        Some(Self::of(instruction, 0, 1))
    }

    pub fn at(self, origin: Origin) -> Inst {
        Inst { op: self, origin }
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

    /// The local that it sets.
    pub fn written_local(&self) -> Option<Local> {
        match *self {
            Self::Set(local) | Self::Tee(local) => Some(local),
            _ => None,
        }
    }

    /// How many values it pops and pushes.
    pub fn arity(&self) -> (u32, u32) {
        match self {
            Self::Get(_) | Self::Const(_) | Self::GlobalGet(_) => (0, 1),
            Self::Set(_) | Self::Drop | Self::GlobalSet(..) => (1, 0),
            Self::Tee(_) | Self::Eqz(_) | Self::Wrap | Self::Extend => (1, 1),
            Self::Binary(..) => (2, 1),
            Self::Select => (3, 1),
            Self::Call(call) => (call.pops, call.pushes),
            Self::Plain(plain) => (plain.pops, plain.pushes),
        }
    }

    /// What it does beyond the stack and the locals.
    pub fn effect(&self) -> Effect {
        match self {
            Self::GlobalSet(..) => Effect::Writes,
            Self::Call(call) if call.is_bulk() => Effect::Writes,
            Self::Call(_) => Effect::Throws,
            Self::Plain(plain) => plain.effect(),
            _ => Effect::None,
        }
    }

    /// The bits that may be set in its result, if that is an integer that cannot have all.
    pub fn possible_bits(&self) -> Option<i64> {
        match self {
            Self::Eqz(_) => Some(1),
            Self::Extend => Some(0xffff_ffff),
            Self::Binary(_, binary) => binary.negated().map(|_| 1),
            Self::Plain(plain) => match plain.bytes[0] {
                // The loads that extend with zeros, and the comparisons of floats.
                0x2d | 0x31 => Some(0xff),
                0x2f | 0x33 => Some(0xffff),
                0x35 => Some(0xffff_ffff),
                0x5b..=0x66 => Some(1),
                _ => None,
            },
            _ => None,
        }
    }

    /// The fuel that Wasmtime charges, apart from that for a length.
    pub fn fuel(&self) -> f64 {
        match self {
            Self::Drop => 0.0,
            Self::Plain(plain) if plain.bytes[0] == UNREACHABLE => 0.0,
            _ => 1.0,
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Get(_) | Self::Set(_) | Self::Tee(_) => 2,
            Self::GlobalGet(_) | Self::GlobalSet(..) => 2,
            Self::Const(constant) => {
                2 + (64 - constant.value.unsigned_abs().leading_zeros() as usize) / 7
            }
            Self::Call(_) => 3,
            Self::Plain(plain) => plain.length.into(),
            _ => 1,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut code = InstructionSink::new(out);
        match *self {
            Self::Get(local) => _ = code.local_get(local),
            Self::Set(local) => _ = code.local_set(local),
            Self::Tee(local) => _ = code.local_tee(local),
            Self::Drop => _ = code.drop(),
            Self::Const(Constant { width, value }) => match width {
                Width::I32 => _ = code.i32_const(value as i32),
                Width::I64 => _ = code.i64_const(value),
            },
            Self::Binary(width, binary) => out.push(binary.opcode(width)),
            Self::Eqz(Width::I32) => _ = code.i32_eqz(),
            Self::Eqz(Width::I64) => _ = code.i64_eqz(),
            Self::Wrap => _ = code.i32_wrap_i64(),
            Self::Extend => _ = code.i64_extend_i32_u(),
            Self::Select => _ = code.select(),
            Self::GlobalGet(global) => _ = code.global_get(global),
            Self::GlobalSet(global, _) => _ = code.global_set(global),
            Self::Call(ref call) => call.encode(&mut code),
            Self::Plain(plain) => out.extend(&plain.bytes[..plain.length.into()]),
        }
    }
}
