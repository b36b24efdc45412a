//! Removing the blocks and instructions that lifting and inlining leave over.

use super::liveness::Walk;
use super::{Block, ENTRY, Effect, Exit, Graph, Id, Inst, Liveness, Op};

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

    pub fn simplify_edges(&mut self) {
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
            let is_empty = block.insts.is_empty() && !block.is_landing();
            (is_empty && block.exit == Exit::Jump).then(|| block.edges[0].target)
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
                block.decide(0);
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
            while self.blocks[id].exit == Exit::Jump && !self.blocks[id].is_landing() {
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
                block.insts.extend(next.insts);
                (block.exit, block.edges) = (next.exit, next.edges);
                block.exit_origin = next.exit_origin;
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
    let mut kept: Vec<(Inst, bool)> = Vec::with_capacity(block.insts.len());
    for Inst { op, origin } in std::mem::take(&mut block.insts).into_iter().rev() {
        let is_live = |local| walk.live.contains(local);
        let next = kept.last().map(|(inst, is_last)| (&inst.op, *is_last));
        let new = match (&op, next) {
            (&Op::Set(local), _) if !is_live(local) => Some((Op::Drop, false)),
            (&Op::Tee(local), _) if !is_live(local) => None,
            (&Op::Set(stored), Some((&Op::Get(loaded), is_last))) if stored == loaded => {
                kept.pop();
                (!is_last).then_some((Op::Tee(stored), false))
            }
            (&Op::Tee(local), Some((Op::Drop, _))) => {
                kept.pop();
                Some((Op::Set(local), false))
            }
            (&Op::Get(loaded), Some((&Op::Set(stored), _))) if stored == loaded => {
                kept.pop();
                None
            }
            (&Op::Get(local), _) => Some((Op::Get(local), !is_live(local))),
            _ => Some((op.clone(), false)),
        };
        walk.step(&op);
        kept.extend(new.map(|(op, is_last)| (op.at(origin), is_last)));
    }
    block.insts = kept.into_iter().rev().map(|(inst, _)| inst).collect();
}

/// Removes the instructions without effect whose results are only dropped.
fn remove_dropped_values(block: &mut Block) {
    let mut insts: Vec<Option<Inst>> = Vec::with_capacity(block.insts.len());
    // For the top entries of the stack, the position of the load or constant that made each.
    let mut sources: Vec<Option<usize>> = Vec::new();
    for inst in std::mem::take(&mut block.insts) {
        if !matches!(inst.op, Op::Drop) {
            let (pops, pushes) = inst.op.arity();
            sources.truncate(sources.len().saturating_sub(pops as usize));
            // A call has noted what lies beneath it, so that must stay.
            if inst.op.as_call().is_some() {
                sources.clear();
            }
            let is_source = pops == 0 && inst.op.effect() == Effect::None;
            sources.extend((0..pushes).map(|_| is_source.then_some(insts.len())));
            insts.push(Some(inst));
            continue;
        }
        let mut drops = 1;
        while drops > 0 {
            drops -= 1;
            if let Some(source) = sources.pop().flatten() {
                insts[source] = None;
                while insts.pop_if(|last| last.is_none()).is_some() {}
                continue;
            }
            match insts.last().and_then(Option::as_ref).map(|last| &last.op) {
                Some(last) if is_pure_value(last) => {
                    drops += last.arity().0;
                    sources.extend((0..last.arity().0).map(|_| None));
                    insts.pop();
                }
                _ => insts.push(Some(inst.clone())),
            }
        }
    }
    block.insts.extend(insts.into_iter().flatten());
}

fn is_pure_value(op: &Op) -> bool {
    op.effect() == Effect::None && op.arity().1 == 1 && op.written_local().is_none()
}
