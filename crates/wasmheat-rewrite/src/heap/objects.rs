//! Counting the structs and arrays of the GC proposal.
//!
//! No engine tells an object's size, so it is reckoned by one rule: a header, and then each field or
//! element with no padding.

use wasm_encoder::ValType;
use wasmparser::{CompositeInnerType, FieldType, Operator, StorageType};

use crate::edit::edits::Edits;

const HEADER_BYTES: u64 = 8;
/// An array has its length after the header.
const LENGTH_BYTES: u64 = 4;
const REFERENCE_BYTES: u64 = 4;

/// An instruction that makes an object.
#[derive(Clone, Copy)]
pub struct Construction {
    /// The index of the object's type.
    pub ty: u32,
    length: Length,
}

#[derive(Clone, Copy)]
enum Length {
    /// A struct counts as having one element.
    Fixed(u32),
    LastOperand,
}

impl Construction {
    /// `None` for any other instruction.
    pub fn of(operator: &Operator<'_>) -> Option<Self> {
        use Operator::*;
        let (ty, length) = match *operator {
            StructNew { struct_type_index } | StructNewDefault { struct_type_index } => {
                (struct_type_index, Length::Fixed(1))
            }
            ArrayNewFixed {
                array_type_index,
                array_size,
            } => (array_type_index, Length::Fixed(array_size)),
            ArrayNew { array_type_index }
            | ArrayNewDefault { array_type_index }
            | ArrayNewData {
                array_type_index, ..
            }
            | ArrayNewElem {
                array_type_index, ..
            } => (array_type_index, Length::LastOperand),
            _ => return None,
        };
        Some(Self { ty, length })
    }

    /// Calls `count` with the object's size, before the instruction at `offset`. `spare` is a local
    /// for an array's length, once there is one.
    pub(super) fn probe(
        self,
        ty: &CompositeInnerType,
        edits: &mut Edits<'_>,
        offset: usize,
        (count, spare): (u32, &mut Option<u32>),
    ) {
        let (header, element) = match ty {
            CompositeInnerType::Struct(ty) => (HEADER_BYTES, ty.fields.iter().map(bytes).sum()),
            CompositeInnerType::Array(ty) => (HEADER_BYTES + LENGTH_BYTES, bytes(&ty.0)),
            _ => unreachable!("the validator has checked the type"),
        };
        match self.length {
            Length::Fixed(length) => edits.insert(offset, |code| {
                code.i64_const((header + element * u64::from(length)) as i64);
            }),
            Length::LastOperand => {
                let length = *spare.get_or_insert_with(|| edits.add_local(ValType::I32));
                edits.insert(offset, |code| {
                    code.local_tee(length).local_get(length).i64_extend_i32_u();
                    code.i64_const(element as i64).i64_mul();
                    code.i64_const(header as i64).i64_add();
                });
            }
        }
        edits.substitute(offset..offset, |code| _ = code.call(count));
    }
}

fn bytes(field: &FieldType) -> u64 {
    use wasmparser::ValType::*;
    match field.element_type {
        StorageType::I8 => 1,
        StorageType::I16 => 2,
        StorageType::Val(I32 | F32) => 4,
        StorageType::Val(I64 | F64) => 8,
        StorageType::Val(V128) => 16,
        StorageType::Val(Ref(_)) => REFERENCE_BYTES,
    }
}
