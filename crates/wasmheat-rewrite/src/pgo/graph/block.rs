//! A basic block, and the ways out of it.

use std::sync::Arc;

use wasm_encoder::{RefType, ValType};
use wasmheat_symbols::Origin;

use super::Id;
use super::op::{Call, Effect, Inst, Op};

#[derive(Clone, Debug, Default)]
pub(in crate::pgo) struct Block {
    /// What an exception or a cast leaves on the stack. If there is any, only those lead here.
    pub payload: Vec<ValType>,
    /// Whether it starts a legacy handler that an [`Exit::Rethrow`] names. Its `catches` are then
    /// the handlers that are tried next if this one does not match.
    pub is_rethrown: bool,
    pub insts: Vec<Inst>,
    pub exit: Exit,
    pub exit_origin: Origin,
    pub edges: Vec<Edge>,
    /// Where its exceptions go, the innermost handler first.
    pub catches: Vec<Catch>,
    pub count: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::pgo) enum Exit {
    /// To the only edge.
    Jump,
    /// Pops a condition, and takes the first edge if it is true, else the second.
    Branch,
    /// Pops an index into this list of edges. The last is the default.
    Switch(Arc<[u32]>),
    /// Pops a reference, and hands it over the first edge if it passes, else over the second.
    Cast(Cast),
    /// The stack holds the function's results.
    Return,
    /// Throws again what the legacy handler that starts at this block has caught.
    Rethrow(Id),
    /// The last instruction traps, throws or is a tail call.
    #[default]
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pgo) enum Cast {
    /// A null is not handed over.
    NonNull,
    Type {
        from: RefType,
        to: RefType,
    },
}

#[derive(Clone, Copy, Debug)]
pub(in crate::pgo) struct Edge {
    pub target: Id,
    pub count: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pgo) struct Catch {
    /// `None` catches all.
    pub tag: Option<u32>,
    pub takes_reference: bool,
    pub target: Id,
}

impl Block {
    pub fn empty(count: f64) -> Self {
        Self {
            count,
            ..Self::default()
        }
    }

    /// A block of our own instructions, which stand for the one at `origin`.
    pub fn new(origin: Origin, ops: impl IntoIterator<Item = Op>, count: f64) -> Self {
        let mut block = Self::empty(count);
        block.exit_origin = origin;
        block.extend(origin, ops);
        block
    }

    pub fn extend(&mut self, origin: Origin, ops: impl IntoIterator<Item = Op>) {
        self.insts.extend(ops.into_iter().map(|op| op.at(origin)));
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = &Op> + ExactSizeIterator + Clone {
        self.insts.iter().map(|inst| &inst.op)
    }

    /// That of its first instruction, or else of its exit.
    pub fn origin(&self) -> Origin {
        let first = self.insts.first();
        first.map_or(self.exit_origin, |inst| inst.origin)
    }

    pub fn jump_to(&mut self, target: Id) {
        let count = self.count;
        (self.exit, self.edges) = (Exit::Jump, vec![Edge { target, count }]);
    }

    pub fn branch_to(&mut self, if_true: Edge, if_false: Edge) {
        (self.exit, self.edges) = (Exit::Branch, vec![if_true, if_false]);
    }

    /// Replaces a branch or a switch by a jump over one of its edges.
    pub fn decide(&mut self, edge: usize) {
        self.insts.push(Op::Drop.at(self.exit_origin));
        self.jump_to(self.edges[edge].target);
    }

    pub fn successors(&self) -> impl Iterator<Item = Id> {
        let normal = self.edges.iter().map(|edge| edge.target);
        normal.chain(self.catches.iter().map(|catch| catch.target))
    }

    pub fn retarget(&mut self, mut new_target: impl FnMut(Id) -> Id) {
        let normal = self.edges.iter_mut().map(|edge| &mut edge.target);
        for target in normal.chain(self.catches.iter_mut().map(|catch| &mut catch.target)) {
            *target = new_target(*target);
        }
        if let Exit::Rethrow(handler) = &mut self.exit {
            *handler = new_target(*handler);
        }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.ops().filter_map(Op::as_call)
    }

    /// Whether it only takes over what an exception or a cast brings, and jumps on. No jump or
    /// branch can lead to such a block.
    pub fn is_landing(&self) -> bool {
        !self.payload.is_empty() || self.is_rethrown
    }

    /// Whether all the ways out of it are jumps, branches, switches and returns.
    pub fn has_plain_edges(&self) -> bool {
        self.catches.is_empty() && !matches!(self.exit, Exit::Cast(_) | Exit::Rethrow(_))
    }

    pub fn may_throw(&self) -> bool {
        self.is_rethrown
            || matches!(self.exit, Exit::Rethrow(_))
            || self.ops().any(|op| op.effect() == Effect::Throws)
    }

    /// How many instructions it ran.
    pub fn heat(&self) -> f64 {
        self.count * (self.insts.len() + 1) as f64
    }

    /// Multiplies its counts.
    pub fn scale(&mut self, factor: f64) {
        self.count *= factor;
        self.edges.iter_mut().for_each(|edge| edge.count *= factor);
        for inst in &mut self.insts {
            if let Op::Call(call) = &mut inst.op {
                call.count *= factor;
            }
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let exit = match &self.exit {
            Exit::Jump | Exit::Rethrow(_) => 2,
            Exit::Branch => 4,
            Exit::Switch(cases) => 2 + cases.len() + 3 * self.edges.len(),
            Exit::Cast(_) => 10,
            Exit::Return => 1,
            Exit::Leave => 0,
        };
        exit + 5 * self.catches.len() + self.ops().map(Op::size).sum::<usize>()
    }
}

/// The edge that a switch takes for `index`.
pub(in crate::pgo) fn case_of(cases: &[u32], index: u64) -> usize {
    cases[index.min(cases.len() as u64 - 1) as usize] as usize
}
