//! The functions that can only return one constant, when they are called with a 0.
//!
//! A Go function takes 0 when it is called from its start, and returns 1 if the stack is to be
//! unwound. Those that panic or grow the stack never return 0. But the code after each check for nil
//! and for stack is written as if they did, so an engine keeps all its values safe across those calls.

use std::collections::HashMap;

use rayon::prelude::*;
use wasmparser::ValType;

use crate::edit::module::Module;
use crate::pgo::graph::{Callee, Constant, Exit, Graph, Op};

/// Those that matter only pass the call on.
const MAX_BYTES: usize = 512;
/// How long a chain of such functions is followed.
const ROUNDS: usize = 4;

#[derive(Default)]
pub(super) struct KnownResults(HashMap<u32, Constant>);

impl KnownResults {
    pub fn of(module: &Module<'_>, lift: impl Fn(u32) -> Option<Graph> + Sync) -> Self {
        let candidates = module.functions.par_iter().filter(|function| {
            let ty = module.type_of(function);
            function.range().len() <= MAX_BYTES
                && (ty.params(), ty.results()) == (&[ValType::I32][..], &[ValType::I32][..])
        });
        let graphs = candidates.filter_map(|function| {
            let mut graph = lift(function.index())?;
            graph.prepend([Op::i32(0), Op::Set(0)]);
            Some((function.index(), graph))
        });
        let (mut graphs, mut known) = (graphs.collect::<Vec<_>>(), Self::default());
        for round in 0..ROUNDS {
            let found = graphs.par_iter_mut().filter_map(|(index, graph)| {
                if !known.apply(graph) && round > 0 {
                    return None;
                }
                graph.propagate_values();
                graph.clean_up();
                Some((*index, only_result(graph)?))
            });
            let found: Vec<_> = found.collect();
            known.0.extend(found);
        }
        known
    }

    /// Puts the constant in the place of each such result. Returns whether there was any.
    pub fn apply(&self, graph: &mut Graph) -> bool {
        let mut has_changed = false;
        for block in &mut graph.blocks {
            let mut insts = std::mem::take(&mut block.insts).into_iter().peekable();
            while let Some(inst) = insts.next() {
                let argument = block.ops().next_back();
                let result = match (argument, &inst.op, insts.peek().map(|next| &next.op)) {
                    (_, _, Some(Op::Drop)) => None,
                    (Some(Op::Const(Constant { value: 0, .. })), Op::Call(call), _)
                        if let (Callee::Direct(callee), false) = (call.callee, call.is_tail) =>
                    {
                        self.0.get(&callee)
                    }
                    _ => None,
                };
                let origin = inst.origin;
                block.insts.push(inst);
                if let Some(&result) = result {
                    block.extend(origin, [Op::Drop, Op::Const(result)]);
                    has_changed = true;
                }
            }
        }
        has_changed
    }
}

fn only_result(graph: &Graph) -> Option<Constant> {
    if graph.calls().any(|call| call.is_tail) {
        return None;
    }
    let returns = graph
        .blocks
        .iter()
        .filter(|block| block.exit == Exit::Return);
    let mut results = returns.map(|block| match block.ops().next_back() {
        Some(&Op::Const(constant)) => Some(constant),
        _ => None,
    });
    // Of a function that never returns, any result is true.
    let first = results.next().unwrap_or(Some(true.into()))?;
    results.all(|result| result == Some(first)).then_some(first)
}
