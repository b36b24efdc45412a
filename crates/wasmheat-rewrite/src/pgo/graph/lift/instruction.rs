//! Lifting the instructions within a block.

use std::sync::Arc;

use wasm_encoder::{Encode, Instruction, ValType};
use wasmparser::{Operator, WasmModuleResources};

use super::Lifter;
use crate::pgo::Reason;
use crate::pgo::graph::{Bulk, Call, Callee, Exit, Op, Shape};

impl Lifter<'_> {
    pub(super) fn instruction(&mut self, operator: &Operator<'_>) -> Result<(), Reason> {
        use Operator::*;
        let indirect = |ty, table| Callee::Indirect { ty, table };
        let op = match *operator {
            Nop => return Ok(()),
            Drop => Op::Drop,
            LocalGet { local_index } => Op::Get(self.local(local_index)?),
            LocalSet { local_index } => Op::Set(self.local(local_index)?),
            LocalTee { local_index } => Op::Tee(self.local(local_index)?),
            I32Const { value } => Op::i32(value),
            I64Const { value } => Op::i64(value),
            GlobalGet { global_index } => Op::GlobalGet(global_index),
            GlobalSet { global_index } => {
                let global = self.validator.resources().global_at(global_index);
                let ty = global.and_then(|global| self.dialect.local_type(global.content_type));
                Op::GlobalSet(global_index, ty)
            }
            Call { function_index } => self.call(Callee::Direct(function_index))?,
            CallIndirect {
                type_index,
                table_index,
            } => self.call(indirect(type_index, table_index))?,
            CallRef { type_index: ty } => self.call(Callee::Reference { ty })?,
            ReturnCall { function_index } => return self.tail_call(Callee::Direct(function_index)),
            ReturnCallIndirect {
                type_index,
                table_index,
            } => return self.tail_call(indirect(type_index, table_index)),
            ReturnCallRef { type_index: ty } => return self.tail_call(Callee::Reference { ty }),
            _ if let Some((kind, memory)) = Bulk::of(operator, self.validator.resources()) => {
                self.call_of(Callee::Bulk { kind, memory }, &[ValType::I32; 3], &[])
            }
            _ => self.plain(operator).ok_or(Reason::Unsupported)?,
        };
        self.push(op);
        if matches!(operator, Unreachable | Throw { .. } | ThrowRef) {
            self.finish(Exit::Leave, Vec::new());
        }
        Ok(())
    }

    fn plain(&mut self, operator: &Operator<'_>) -> Option<Op> {
        let (pops, pushes) = operator.operator_arity(&self.validator)?;
        // Linkers pad the numbers that they patch, and encoding anew takes that out.
        self.encoded.clear();
        (Instruction::try_from(operator.clone()).ok()?).encode(&mut self.encoded);
        Op::decode(&self.encoded, pops, pushes)
    }

    fn call(&self, callee: Callee) -> Result<Op, Reason> {
        let resources = self.validator.resources();
        let ty = match callee {
            Callee::Direct(function) => resources.type_index_of_function(function),
            Callee::Indirect { ty, .. } | Callee::Reference { ty } => Some(ty),
            Callee::Bulk { .. } => None,
        };
        let function = ty.and_then(|ty| resources.sub_type_at(ty));
        let function = function.ok_or(Reason::Unsupported)?.unwrap_func();
        let target = match callee {
            Callee::Indirect { table, .. } => resources.table_at(table).map(|it| it.index_type()),
            Callee::Reference { ty } => {
                let heap_type =
                    wasmparser::HeapType::Concrete(wasmparser::UnpackedIndex::Module(ty));
                wasmparser::RefType::new(true, heap_type).map(Into::into)
            }
            _ => None,
        };
        let convert = |types: &[wasmparser::ValType], last: Option<wasmparser::ValType>| {
            self.known_types(types.iter().copied().chain(last).map(Some))
        };
        let (operands, results) = (
            convert(function.params(), target)?,
            convert(function.results(), None)?,
        );
        Ok(self.call_of(callee, &operands, &results))
    }

    fn call_of(&self, callee: Callee, operands: &[ValType], results: &[ValType]) -> Op {
        let offset = self.origin.offset.index();
        let shape = self.stack_types(operands.len()).ok().map(|beneath| Shape {
            beneath,
            operands: operands.to_vec(),
            results: results.to_vec(),
        });
        Op::Call(Box::new(Call {
            callee,
            is_tail: false,
            pops: operands.len() as u32,
            pushes: results.len() as u32,
            shape: shape.map(Arc::new),
            count: self.counts.of_site(offset).unwrap_or(self.flow),
            offset,
            mark: None,
        }))
    }

    /// It gets a block of its own, with nothing beneath it and no handlers, as those end with the
    /// frame. Inlining can then make it a plain call.
    fn tail_call(&mut self, callee: Callee) -> Result<(), Reason> {
        let Op::Call(mut call) = self.call(callee)? else {
            return Err(Reason::Unsupported);
        };
        self.save()?;
        let edge = self.new_edge(self.flow);
        self.finish(Exit::Jump, vec![edge]);
        self.current = Some(edge.target);
        self.load(self.saved.len() - call.pops as usize);
        call.clear_beneath();
        call.is_tail = true;
        self.push(Op::Call(call));
        self.finish(Exit::Leave, Vec::new());
        Ok(())
    }
}
