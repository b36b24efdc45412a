//! Lifting the instructions within a block.

use std::sync::Arc;

use wasm_encoder::{Encode, Instruction};
use wasmparser::{Operator, WasmModuleResources};

use super::{Lifter, storable, storable_types};
use crate::pgo::Reason;
use crate::pgo::graph::{Call, Callee, Exit, Op, Shape};

impl Lifter<'_> {
    pub(super) fn instruction(
        &mut self,
        operator: &Operator<'_>,
        offset: usize,
    ) -> Result<(), Reason> {
        use Operator::*;
        let indirect = |ty, table| Callee::Indirect { ty, table };
        let op = match *operator {
            Nop => return Ok(()),
            Drop => Op::Drop,
            LocalGet { local_index } => Op::Get(self.local(local_index)?),
            LocalSet { local_index } => Op::Set(self.local(local_index)?),
            LocalTee { local_index } => Op::Tee(self.local(local_index)?),
            I32Const { value } => Op::I32(value),
            GlobalSet { global_index } => {
                let global = self.validator.resources().global_at(global_index);
                let ty = global.and_then(|global| storable(global.content_type));
                Op::GlobalSet(global_index, ty)
            }
            Call { function_index } => self.call(Callee::Direct(function_index), offset)?,
            CallIndirect {
                type_index,
                table_index,
            } => self.call(indirect(type_index, table_index), offset)?,
            CallRef { type_index: ty } => self.call(Callee::Reference { ty }, offset)?,
            ReturnCall { function_index } => {
                return self.tail_call(Callee::Direct(function_index), offset);
            }
            ReturnCallIndirect {
                type_index,
                table_index,
            } => return self.tail_call(indirect(type_index, table_index), offset),
            ReturnCallRef { type_index: ty } => {
                return self.tail_call(Callee::Reference { ty }, offset);
            }
            _ => self.plain(operator).ok_or(Reason::Unsupported)?,
        };
        self.push(op);
        if matches!(operator, Unreachable | Throw { .. } | ThrowRef) {
            self.finish(Exit::Leave, Vec::new());
        }
        Ok(())
    }

    fn plain(&self, operator: &Operator<'_>) -> Option<Op> {
        let (pops, pushes) = operator.operator_arity(&self.validator)?;
        // Linkers pad the numbers that they patch, and encoding anew takes that out.
        let mut encoded = Vec::new();
        Instruction::try_from(operator.clone())
            .ok()?
            .encode(&mut encoded);
        Op::plain(&encoded, pops, pushes)
    }

    fn call(&self, callee: Callee, offset: usize) -> Result<Op, Reason> {
        let resources = self.validator.resources();
        let ty = match callee {
            Callee::Direct(function) => resources.type_index_of_function(function),
            Callee::Indirect { ty, .. } | Callee::Reference { ty } => Some(ty),
        };
        let ty = ty.and_then(|ty| resources.sub_type_at(ty));
        let ty = ty.ok_or(Reason::Unsupported)?.unwrap_func();
        let pops = ty.params().len() + usize::from(!matches!(callee, Callee::Direct(_)));
        let shape = || {
            let mut operands = storable_types(ty.params().iter().copied().map(Some)).ok()?;
            match callee {
                Callee::Direct(_) => {}
                Callee::Indirect { table, .. } => {
                    operands.push(storable(resources.table_at(table)?.index_type())?);
                }
                Callee::Reference { .. } => return None,
            }
            Some(Arc::new(Shape {
                beneath: self.stack_types(pops).ok()?,
                operands,
                results: storable_types(ty.results().iter().copied().map(Some)).ok()?,
            }))
        };
        Ok(Op::Call(Box::new(Call {
            callee,
            is_tail: false,
            pops: pops as u32,
            pushes: ty.results().len() as u32,
            shape: shape(),
            count: self.counts.of_site(offset).unwrap_or(self.flow),
            offset,
            mark: None,
        })))
    }

    /// It gets a block of its own, with nothing beneath it and no handlers, as those end with the
    /// frame. Inlining can then make it a plain call.
    fn tail_call(&mut self, callee: Callee, offset: usize) -> Result<(), Reason> {
        let Op::Call(mut call) = self.call(callee, offset)? else {
            return Err(Reason::Unsupported);
        };
        self.save()?;
        let edge = self.new_edge(self.flow);
        self.finish(Exit::Jump, vec![edge]);
        self.current = Some(edge.target);
        self.load(self.saved.len() - call.pops as usize);
        if let Some(shape) = &mut call.shape {
            Arc::make_mut(shape).beneath.clear();
        }
        call.is_tail = true;
        self.push(Op::Call(call));
        self.finish(Exit::Leave, Vec::new());
        Ok(())
    }
}
