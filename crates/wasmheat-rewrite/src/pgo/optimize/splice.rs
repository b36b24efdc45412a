//! Putting a callee's graph in the place of a call.

use crate::pgo::graph::{Cut, ENTRY, Exit, Graph, Id, Liveness, Local, Op};

/// `id` is the block that `cut` was taken from.
pub(super) fn splice(graph: &mut Graph, id: Id, cut: &Cut, callee: Graph) {
    let liveness = Liveness::of(&callee);
    let parameters = callee.parameters as Local;
    let (entry, first_local) = graph.absorb(callee);
    // In place of a tail call, the callee's returns and tail calls are the caller's own.
    if !cut.call.is_tail {
        for block in &mut graph.blocks[entry..] {
            let was_tail_call = match block.ops.last_mut() {
                Some(Op::Call(call)) => std::mem::take(&mut call.is_tail),
                _ => false,
            };
            if was_tail_call || block.exit == Exit::Return {
                cut.resume(block);
            }
            block.catches.extend(&cut.catches);
        }
    }
    // A local that is read before it is written must be zero on every call, not just the first.
    for local in liveness.at_start(ENTRY).iter() {
        let value = match local < parameters {
            true => Op::Get(cut.arguments[local as usize]),
            false => Op::zero(graph.locals[(first_local + local) as usize]),
        };
        graph.blocks[id]
            .ops
            .extend([value, Op::Set(first_local + local)]);
    }
    graph.blocks[id].jump_to(entry);
}
