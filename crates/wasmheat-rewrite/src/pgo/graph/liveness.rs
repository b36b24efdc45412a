//! Which locals may yet be read.

use super::{Block, Graph, Id, Local, Loops, Op};

#[derive(Clone, PartialEq)]
pub(in crate::pgo) struct LocalSet(Vec<u64>);

impl LocalSet {
    pub fn new(locals: usize) -> Self {
        Self(vec![0; locals.div_ceil(64)])
    }

    pub fn contains(&self, local: Local) -> bool {
        self.0[local as usize / 64] >> (local % 64) & 1 == 1
    }

    pub fn insert(&mut self, local: Local) {
        self.0[local as usize / 64] |= 1 << (local % 64);
    }

    pub fn remove(&mut self, local: Local) {
        self.0[local as usize / 64] &= !(1 << (local % 64));
    }

    pub fn unite(&mut self, other: &Self) {
        (self.0.iter_mut().zip(&other.0)).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn iter(&self) -> impl Iterator<Item = Local> {
        (0..).zip(&self.0).flat_map(|(word, &bits): (Local, _)| {
            let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
            let rests = rests.take_while(|&rest| rest != 0);
            rests.map(move |rest| 64 * word + rest.trailing_zeros())
        })
    }
}

pub(in crate::pgo) struct Liveness {
    at_start: Vec<LocalSet>,
    locals: usize,
}

/// The live locals at one point of a block, on a walk from its end.
pub(super) struct Walk {
    pub live: LocalSet,
    /// What a handler may read is live all through the block.
    pinned: LocalSet,
}

impl Liveness {
    pub fn of(graph: &Graph) -> Self {
        let locals = graph.locals.len();
        let mut liveness = Self {
            at_start: vec![LocalSet::new(locals); graph.blocks.len()],
            locals,
        };
        let (order, mut has_changed) = (Loops::of(graph).order, true);
        while std::mem::take(&mut has_changed) {
            for &id in order.iter().rev() {
                let mut walk = liveness.walk(&graph.blocks[id]);
                (graph.blocks[id].ops().rev()).for_each(|op| walk.step(op));
                has_changed |= walk.live != liveness.at_start[id];
                liveness.at_start[id] = walk.live;
            }
        }
        liveness
    }

    pub fn at_start(&self, id: Id) -> &LocalSet {
        &self.at_start[id]
    }

    pub(super) fn walk(&self, block: &Block) -> Walk {
        let mut pinned = LocalSet::new(self.locals);
        (block.catches.iter()).for_each(|catch| pinned.unite(&self.at_start[catch.target]));
        let mut live = pinned.clone();
        (block.edges.iter()).for_each(|edge| live.unite(&self.at_start[edge.target]));
        Walk { live, pinned }
    }
}

impl Walk {
    /// Moves from after an instruction to before it.
    pub fn step(&mut self, op: &Op) {
        match *op {
            Op::Get(local) => self.live.insert(local),
            Op::Set(local) | Op::Tee(local) if !self.pinned.contains(local) => {
                self.live.remove(local);
            }
            _ => {}
        }
    }
}
