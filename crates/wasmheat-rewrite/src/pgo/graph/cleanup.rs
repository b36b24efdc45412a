//! Removing the blocks and instructions that lifting and inlining leave over.

use super::liveness::Walk;
use super::{Block, ENTRY, Effect, Exit, Graph, Id, Liveness, Op};

impl Graph {
    /// Renumbers the blocks, but no local.
    pub fn clean_up(&mut self) {
        self.simplify_edges();
        let liveness = Liveness::of(self);
        for block in &mut self.blocks {
            remove_dead_stores(block, liveness.walk(block));
            remove_dropped_values(block);
        }
        self.simplify_edges();
    }

    pub(super) fn simplify_edges(&mut self) {
        for block in &mut self.blocks {
            if !block.may_throw() {
                block.catches.clear();
            }
        }
        self.skip_empty_blocks();
        self.remove_unreachable_blocks();
        self.join_chains();
        self.remove_unreachable_blocks();
    }

    fn skip_empty_blocks(&mut self) {
        let onward = |block: &Block| {
            (block.ops.is_empty() && block.exit == Exit::Jump).then(|| block.edges[0].target)
        };
        let mut ends: Vec<Option<Id>> = vec![None; self.blocks.len()];
        for start in 0..self.blocks.len() {
            let (mut path, mut id) = (Vec::new(), start);
            // A block is its own end while it is on the path, which stops at an empty loop.
            while ends[id].is_none() {
                ends[id] = Some(id);
                path.push(id);
                id = onward(&self.blocks[id]).unwrap_or(id);
            }
            let end = ends[id];
            path.into_iter().for_each(|id| ends[id] = end);
        }
        for block in &mut self.blocks {
            block.retarget(|target| ends[target].unwrap_or(target));
            if block.exit == Exit::Branch && block.edges[0].target == block.edges[1].target {
                block.ops.push(Op::Drop);
                block.jump_to(block.edges[0].target);
            }
        }
    }

    fn remove_unreachable_blocks(&mut self) {
        let is_reached = self.reach([ENTRY], |_, _| true);
        let mut new_ids = Vec::new();
        for (block, is_reached) in std::mem::take(&mut self.blocks).into_iter().zip(is_reached) {
            new_ids.push(self.blocks.len());
            self.blocks.extend(is_reached.then_some(block));
        }
        (self.blocks.iter_mut()).for_each(|block| block.retarget(|target| new_ids[target]));
    }

    /// Appends a block to the only one that leads there.
    fn join_chains(&mut self) {
        let mut predecessors = vec![0_u32; self.blocks.len()];
        (self.blocks.iter().flat_map(Block::successors)).for_each(|id| predecessors[id] += 1);
        for id in 0..self.blocks.len() {
            let mut may_throw = self.blocks[id].may_throw();
            while self.blocks[id].exit == Exit::Jump && self.blocks[id].payload.is_empty() {
                let next = self.blocks[id].edges[0].target;
                if next == id || predecessors[next] != 1 {
                    break;
                }
                let next_may_throw = self.blocks[next].may_throw();
                let have_same_handlers = self.blocks[id].catches == self.blocks[next].catches;
                if may_throw && next_may_throw && !have_same_handlers {
                    break;
                }
                let (next, block) = (std::mem::take(&mut self.blocks[next]), &mut self.blocks[id]);
                block.ops.extend(next.ops);
                (block.exit, block.edges) = (next.exit, next.edges);
                block.exit_offset = next.exit_offset;
                if next_may_throw {
                    (block.catches, may_throw) = (next.catches, true);
                }
            }
        }
    }
}

/// Also keeps a value on the stack that is stored only to be loaded at once.
fn remove_dead_stores(block: &mut Block, mut walk: Walk) {
    // In reverse, each with whether it is a load after which the local is dead.
    let mut kept: Vec<(Op, bool)> = Vec::with_capacity(block.ops.len());
    for op in std::mem::take(&mut block.ops).into_iter().rev() {
        let is_live = |local| walk.live.contains(local);
        let new = match (&op, kept.last()) {
            (&Op::Set(local), _) if !is_live(local) => Some((Op::Drop, false)),
            (&Op::Tee(local), _) if !is_live(local) => None,
            (&Op::Set(stored), Some(&(Op::Get(loaded), is_last))) if stored == loaded => {
                kept.pop();
                (!is_last).then_some((Op::Tee(stored), false))
            }
            (&Op::Tee(local), Some((Op::Drop, _))) => {
                kept.pop();
                Some((Op::Set(local), false))
            }
            (&Op::Get(loaded), Some(&(Op::Set(stored), _))) if stored == loaded => {
                kept.pop();
                None
            }
            (&Op::Get(local), _) => Some((Op::Get(local), !is_live(local))),
            _ => Some((op.clone(), false)),
        };
        walk.step(&op);
        kept.extend(new);
    }
    block.ops.extend(kept.into_iter().rev().map(|(op, _)| op));
}

/// Removes the instructions without effect whose results are only dropped.
fn remove_dropped_values(block: &mut Block) {
    let mut ops: Vec<Option<Op>> = Vec::with_capacity(block.ops.len());
    // For the top entries of the stack, the position of the load or constant that made each.
    let mut sources: Vec<Option<usize>> = Vec::new();
    for op in std::mem::take(&mut block.ops) {
        let mut drops = match op {
            Op::Drop => 1,
            _ => {
                let (pops, pushes) = op.arity();
                sources.truncate(sources.len().saturating_sub(pops as usize));
                // A call has noted what lies beneath it, so that must stay.
                if op.as_call().is_some() {
                    sources.clear();
                }
                let is_source = pops == 0 && op.effect() == Effect::None;
                sources.extend((0..pushes).map(|_| is_source.then_some(ops.len())));
                ops.push(Some(op));
                continue;
            }
        };
        while drops > 0 {
            drops -= 1;
            if let Some(source) = sources.pop().flatten() {
                ops[source] = None;
                while let Some(None) = ops.last() {
                    ops.pop();
                }
                continue;
            }
            match ops.last() {
                Some(Some(last @ Op::Plain(plain))) if last.effect() == Effect::None => {
                    drops += plain.pops;
                    sources.extend((0..plain.pops).map(|_| None));
                    ops.pop();
                }
                Some(Some(Op::Get(_) | Op::I32(_))) => drop(ops.pop()),
                _ => ops.push(Some(Op::Drop)),
            }
        }
    }
    block.ops.extend(ops.into_iter().flatten());
}
