//! A function as a graph of basic blocks, each with how often it ran.
//!
//! The operand stack is empty between blocks: values cross in locals, which costs nothing in an
//! optimizing engine. The graph is reducible after each pass, so it can always be written out as
//! structured code again.

mod block;
mod cleanup;
mod cut;
mod emit;
mod integer;
mod lift;
mod liveness;
mod locals;
mod loops;
mod op;
mod peephole;
mod reducible;
mod stackify;
mod values;

use wasm_encoder::ValType;
use wasmheat_symbols::Origin;

pub(super) use self::block::{Block, Cast, Catch, Edge, Exit, case_of};
pub(super) use self::cut::Cut;
pub(super) use self::emit::{Emitted, Style, emit, hint};
pub(super) use self::integer::{Binary, Constant, Width};
pub(super) use self::lift::{Counts, Dialect, lift};
pub(super) use self::liveness::Liveness;
pub(super) use self::loops::{Loops, Order};
pub(super) use self::op::{Bulk, Call, Callee, Effect, Inst, Op, Shape};
pub(super) use self::values::Value;

pub(super) type Local = u32;
/// The position of a block in [`Graph::blocks`].
pub(super) type Id = usize;

/// Where a function starts. No edge leads there.
pub(super) const ENTRY: Id = 0;

/// The analyses take memory in proportion to blocks times locals, and to locals squared.
pub(super) const MAX_LOCALS: usize = 8000;
pub(super) const MAX_BLOCKS: usize = 60_000;
/// An analysis may take a round over the function for each level.
pub(super) const MAX_LOOP_DEPTH: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Graph {
    pub blocks: Vec<Block>,
    /// The parameters come first.
    pub locals: Vec<ValType>,
    pub parameters: usize,
    pub results: Vec<ValType>,
    /// The calls that have been inlined, by [`Origin::inlined_call`] less one.
    pub inlined_calls: Vec<Origin>,
    /// What the original code burnt for the work that this graph does now.
    pub original_fuel: f64,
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

    /// Adds a block, and returns the only edge that is to lead there.
    pub fn add_edge_to(&mut self, block: Block) -> Edge {
        Edge {
            count: block.count,
            target: self.add_block(block),
        }
    }

    /// Makes the function start with `ops`.
    pub fn prepend(&mut self, ops: impl IntoIterator<Item = Op>) {
        let entry = &mut self.blocks[ENTRY];
        let origin = entry.origin();
        (entry.insts).splice(..0, ops.into_iter().map(|op| op.at(origin)));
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
        self.blocks.iter().map(Block::heat).sum()
    }

    /// Multiplies its counts.
    pub fn scale(&mut self, factor: f64) {
        self.original_fuel *= factor;
        (self.blocks.iter_mut()).for_each(|block| block.scale(factor));
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().flat_map(Block::calls)
    }

    fn ops_mut(&mut self) -> impl Iterator<Item = &mut Op> {
        let insts = self.blocks.iter_mut().flat_map(|block| &mut block.insts);
        insts.map(|inst| &mut inst.op)
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.ops_mut().filter_map(|op| match op {
            Op::Call(call) => Some(&mut **call),
            _ => None,
        })
    }

    /// A copy whose calls are marked with their positions among [`Self::calls`].
    pub fn marked(&self) -> Self {
        let mut graph = self.clone();
        (0..)
            .zip(graph.calls_mut())
            .for_each(|(mark, call)| call.mark = Some(mark));
        graph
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
}
