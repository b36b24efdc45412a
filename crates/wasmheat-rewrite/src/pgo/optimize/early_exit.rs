//! The quick way out of a function, as a stand-in for it that is worth inlining.
//!
//! The stand-in runs the function's first tests. Where they fail, nothing has been changed yet but
//! globals, such as the stack pointer. It puts those back and calls the function from the start.

use std::collections::BTreeMap;

use wasmheat_symbols::Origin;

use crate::pgo::graph::{Block, Call, Callee, ENTRY, Effect, Graph, Local, Loops, Op};

/// A block that is no larger may stay in however rarely it runs.
const TINY_BYTES: usize = 16;

pub(super) struct EarlyExit {
    pub graph: Graph,
    /// The share of calls that end in it.
    pub share: f64,
    /// How many instructions it runs in vain, on average.
    pub waste: f64,
}

/// The exit made of the blocks that at least `min_share` of the calls reach.
pub(super) fn early_exit(graph: &Graph, function: u32, min_share: f64) -> Option<EarlyExit> {
    let (blocks, order) = (&graph.blocks, Loops::of(graph).order);
    let is_warm = |block: &Block| block.count >= min_share * graph.entries();
    // From these blocks the call is sure to end in the stand-in, so they may change anything.
    let mut is_final: Vec<_> = (blocks.iter())
        .map(|block| block.catches.is_empty() && (is_warm(block) || block.size() <= TINY_BYTES))
        .collect();
    settle(&order, &mut is_final, |id, is_final| {
        is_final[id] && blocks[id].successors().all(|next| is_final[next])
    });
    let mut is_test = vec![false; blocks.len()];
    settle(&order, &mut is_test, |id, is_test| {
        let leads_out = |next: usize| is_test[next] || (is_final[next] && is_warm(&blocks[next]));
        !is_final[id]
            && is_warm(&blocks[id])
            && blocks[id].successors().any(leads_out)
            && blocks[id].ops().all(can_be_undone)
    });
    if !is_test[ENTRY] || graph.entries() <= 0.0 {
        return None;
    }

    // What a cast hands over needs a landing, so one that leads out of the stand-in stays in.
    for (id, block) in blocks.iter().enumerate() {
        is_test[id] |= block.is_landing() && !is_final[id];
    }
    let is_run = graph.reach([ENTRY], |_, edge| is_test[edge.target]);
    let (mut exit, restart) = (graph.clone(), blocks.len());
    let (mut restarts, mut work, mut globals) = (0.0, 0.0, BTreeMap::new());
    for (block, _) in exit
        .blocks
        .iter_mut()
        .zip(is_run)
        .filter(|&(_, is_run)| is_run)
    {
        work += block.count * block.insts.len() as f64;
        globals.extend(block.ops().filter_map(|op| match *op {
            Op::GlobalSet(global, ty) => Some((global, ty?)),
            _ => None,
        }));
        for edge in &mut block.edges {
            if !is_test[edge.target] && !is_final[edge.target] {
                (edge.target, restarts) = (restart, restarts + edge.count);
            }
        }
    }

    let (mut saves, mut ops) = (Vec::new(), Vec::new());
    for (global, ty) in globals {
        let saved = exit.add_local(ty);
        saves.extend([Op::GlobalGet(global), Op::Set(saved)]);
        ops.extend([Op::Get(saved), Op::GlobalSet(global, Some(ty))]);
    }
    let parameters = &graph.locals[..graph.parameters];
    for (parameter, saved) in (0..).zip(exit.add_locals(parameters)) {
        saves.extend([Op::Get(parameter as Local), Op::Set(saved)]);
        ops.push(Op::Get(saved));
    }
    // It is only ever inlined, which makes this a plain call unless it replaces a tail call.
    ops.push(Op::Call(Box::new(Call {
        is_tail: true,
        ..Call::new(Callee::Direct(function), parameters, &graph.results)
    })));
    let missed = (restarts / graph.entries()).min(1.0);
    // It has no origin of its own, so it stands for the call that it is inlined at.
    exit.add_block(Block::new(Origin::default(), ops, restarts));
    exit.simplify_edges();
    exit.original_fuel *= (exit.heat() - missed * work).max(0.0) / graph.heat();
    exit.prepend(saves);
    Some(EarlyExit {
        graph: exit,
        share: 1.0 - missed,
        waste: missed * work / graph.entries(),
    })
}

fn can_be_undone(op: &Op) -> bool {
    op.effect() <= Effect::Traps || matches!(op, Op::GlobalSet(_, Some(_)))
}

/// Applies a rule to each block, from the last, until nothing changes.
fn settle(order: &[usize], marks: &mut [bool], rule: impl Fn(usize, &[bool]) -> bool) {
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &id in order.iter().rev() {
            let mark = rule(id, marks);
            has_changed |= std::mem::replace(&mut marks[id], mark) != mark;
        }
    }
}
