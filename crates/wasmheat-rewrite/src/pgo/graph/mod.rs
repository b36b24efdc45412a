//! A function as a graph of basic blocks, each with how often it ran.
//!
//! The operand stack is empty between blocks: values cross in locals, which costs nothing in an
//! optimizing engine. The graph is always reducible, as no pass copies the header of a loop without
//! the rest, so it can always be written out as structured code again.

mod cleanup;
mod emit;
mod lift;
mod liveness;
mod locals;
mod loops;
mod op;
mod values;

use std::sync::Arc;

use wasm_encoder::ValType;

pub(super) use self::emit::emit;
pub(super) use self::lift::{Counts, lift};
pub(super) use self::liveness::Liveness;
pub(super) use self::loops::Loops;
pub(super) use self::op::{Call, Callee, Effect, Op, Shape};

pub(super) type Local = u32;
/// The position of a block in [`Graph::blocks`].
pub(super) type Id = usize;

/// Where a function starts. No edge leads there.
pub(super) const ENTRY: Id = 0;

/// The analyses take memory in proportion to blocks times locals, and to locals squared.
pub(super) const MAX_LOCALS: usize = 8000;
pub(super) const MAX_BLOCKS: usize = 60_000;

#[derive(Clone, Debug)]
pub(super) struct Graph {
    pub blocks: Vec<Block>,
    /// The parameters come first.
    pub locals: Vec<ValType>,
    pub parameters: usize,
    pub results: Vec<ValType>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    /// What an exception leaves on the stack. If there is any, only catches lead here, and the
    /// block only stores it and jumps.
    pub payload: Vec<ValType>,
    pub ops: Vec<Op>,
    pub exit: Exit,
    pub edges: Vec<Edge>,
    /// Where a switch is in the original file.
    pub exit_offset: usize,
    /// Where exceptions from `ops` go, the innermost handler first.
    pub catches: Vec<Catch>,
    pub count: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Exit {
    /// To the only edge.
    Jump,
    /// Pops a condition, and takes the first edge if it is true, else the second.
    Branch,
    /// Pops an index into this list of edges. The last is the default.
    Switch(Arc<[u32]>),
    /// The stack holds the function's results.
    Return,
    /// The last instruction traps, throws or is a tail call.
    #[default]
    Leave,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub target: Id,
    pub count: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Catch {
    /// `None` catches all.
    pub tag: Option<u32>,
    pub takes_reference: bool,
    pub target: Id,
}

/// A call that was taken out of its block. That block now ends by setting `arguments`, and is yet
/// to be given an exit.
pub(super) struct Cut {
    pub call: Call,
    pub arguments: Vec<Local>,
    pub results: Vec<Local>,
    /// What follows the call, and expects `results`. Nothing follows a tail call.
    pub after: Option<Id>,
    pub catches: Vec<Catch>,
}

impl Block {
    pub fn new(ops: Vec<Op>, count: f64) -> Self {
        Self {
            ops,
            count,
            ..Self::default()
        }
    }

    pub fn jump_to(&mut self, target: Id) {
        let count = self.count;
        (self.exit, self.edges) = (Exit::Jump, vec![Edge { target, count }]);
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
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.ops.iter().filter_map(Op::as_call)
    }

    pub fn may_throw(&self) -> bool {
        self.ops.iter().any(|op| op.effect() == Effect::Throws)
    }

    /// Multiplies its counts.
    pub fn scale(&mut self, factor: f64) {
        self.count *= factor;
        self.edges.iter_mut().for_each(|edge| edge.count *= factor);
        for op in &mut self.ops {
            if let Op::Call(call) = op {
                call.count *= factor;
            }
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let exit = match &self.exit {
            Exit::Jump => 2,
            Exit::Branch => 4,
            Exit::Switch(cases) => 2 + cases.len() + 3 * self.edges.len(),
            Exit::Return => 1,
            Exit::Leave => 0,
        };
        exit + 5 * self.catches.len() + self.ops.iter().map(Op::size).sum::<usize>()
    }
}

impl Graph {
    pub fn add_local(&mut self, ty: ValType) -> Local {
        self.locals.push(ty);
        self.locals.len() as Local - 1
    }

    pub fn add_locals(&mut self, types: &[ValType]) -> Vec<Local> {
        types.iter().map(|&ty| self.add_local(ty)).collect()
    }

    pub fn add_block(&mut self, block: Block) -> Id {
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    /// How often the function was called.
    pub fn entries(&self) -> f64 {
        self.blocks[ENTRY].count
    }

    pub fn size(&self) -> usize {
        self.blocks.iter().map(Block::size).sum()
    }

    /// How many instructions it ran.
    pub fn heat(&self) -> f64 {
        let blocks = self.blocks.iter();
        (blocks.map(|block| block.count * (block.ops.len() + 1) as f64)).sum()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().flat_map(Block::calls)
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let ops = self.blocks.iter_mut().flat_map(|block| &mut block.ops);
        ops.filter_map(|op| match op {
            Op::Call(call) => Some(&mut **call),
            _ => None,
        })
    }

    /// Marks the blocks that can be reached from `starts`, over the edges that `follows` accepts.
    pub fn reach(
        &self,
        starts: impl IntoIterator<Item = Id>,
        mut follows: impl FnMut(Id, Edge) -> bool,
    ) -> Vec<bool> {
        let mut is_reached = vec![false; self.blocks.len()];
        let mut pending = Vec::from_iter(starts);
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut is_reached[id], true) {
                let block = &self.blocks[id];
                let catches = block.catches.iter().map(|catch| Edge {
                    target: catch.target,
                    count: self.blocks[catch.target].count,
                });
                let edges = block.edges.iter().copied().chain(catches);
                pending.extend(
                    edges
                        .filter(|&edge| follows(id, edge))
                        .map(|edge| edge.target),
                );
            }
        }
        is_reached
    }

    /// Appends the blocks and locals of another function. Returns its entry and its first local.
    pub fn absorb(&mut self, other: Self) -> (Id, Local) {
        let (first_block, first_local) = (self.blocks.len(), self.locals.len() as Local);
        self.locals.extend(other.locals);
        for mut block in other.blocks {
            block.retarget(|target| target + first_block);
            let locals = block.ops.iter_mut().filter_map(Op::local_mut);
            locals.for_each(|local| *local += first_local);
            self.blocks.push(block);
        }
        (first_block, first_local)
    }

    /// Takes out the last call of a block that has a shape and `is_chosen`. Working from the end,
    /// no instruction moves twice.
    pub fn cut_at_call(&mut self, id: Id, is_chosen: impl Fn(&Call) -> bool) -> Option<Cut> {
        let ops = &self.blocks[id].ops;
        let (position, call, shape) = ops.iter().enumerate().rev().find_map(|(position, op)| {
            let call = op.as_call().filter(|call| is_chosen(call))?;
            Some((position, call.clone(), call.shape.clone()?))
        })?;
        let beneath = self.add_locals(&shape.beneath);
        let arguments = self.add_locals(&shape.operands);
        let results = self.add_locals(&shape.results);

        let block = &mut self.blocks[id];
        let rest = block.ops.split_off(position + 1);
        block.ops.pop();
        let operands = beneath.iter().chain(&arguments);
        block
            .ops
            .extend(operands.rev().map(|&local| Op::Set(local)));
        let restored = beneath.iter().chain(&results).map(|&local| Op::Get(local));
        let catches = block.catches.clone();
        let after = Block {
            exit: std::mem::take(&mut block.exit),
            edges: std::mem::take(&mut block.edges),
            exit_offset: block.exit_offset,
            catches: catches.clone(),
            ..Block::new(restored.chain(rest).collect(), block.count)
        };
        Some(Cut {
            after: (!call.is_tail).then(|| self.add_block(after)),
            call,
            arguments,
            results,
            catches,
        })
    }
}

impl Cut {
    /// A block that runs `ops`, which leave the call's results, and goes on after the call.
    pub fn path(&self, ops: Vec<Op>, count: f64) -> Block {
        let mut block = Block::new(ops, count);
        block.catches.clone_from(&self.catches);
        self.resume(&mut block);
        block
    }

    /// Ends a block that has left the call's results on the stack.
    pub fn resume(&self, block: &mut Block) {
        if let Some(after) = self.after {
            let results = self.results.iter().rev();
            block.ops.extend(results.map(|&local| Op::Set(local)));
            block.jump_to(after);
        }
    }
}
