//! The functions that grow the tree of stacks, and how far it may grow.

use super::abi::{self, kind, record};
use crate::edit::link::{constants, fill_in};

/// Beyond this much of the probe memory, new stacks are folded.
const MAX_BYTES: u32 = 256 << 20;
/// Recursion multiplies stacks without end, so only this many of them are spelled out.
const MAX_RECURSIVE_NODES: u32 = 10_000;
const MAX_RECURSIVE_DEPTH: u32 = 256;
const EDGES_PER_STACK: u32 = 4;
/// Once the tree is a tenth full, this many nodes of one stack of functions keep their call's line.
const NODES_WITH_A_LINE: u32 = 8;
/// With the largest slot that there is.
const HOST_NODE_BYTES: u32 = record::HEADER_BYTES + 32;
const HASH_MULTIPLIER: u32 = 0x9e37_79b1;

const NODES: u32 = abi::TREE_STATE;
const EDGES: u32 = abi::TREE_STATE + 4;
const RECURSIVE_NODES: u32 = abi::TREE_STATE + 8;
const TREE_BYTES: u32 = abi::TREE_STATE + 12;
const IS_FULL: u32 = abi::TREE_STATE + 16;
const WAS_REFUSED: u32 = abi::TREE_STATE + 20;

/// `$switch`, for a tree whose own time need not be kept out of any timer.
pub(crate) const NO_SWITCH: &str = "(func $switch (param i32) (result i32) (local.get 0))";

/// Beyond these, stacks are folded.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most nodes.
    pub max_stacks: usize,
    /// The most frames of a stack.
    pub max_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_stacks: 200_000,
            max_depth: 4096,
        }
    }
}

/// The text of the functions. They need a memory, and `$switch` to pause the running timer.
///
/// `reserve` bytes of the memory stay free until the tree is full, for the nodes of folded stacks.
pub(crate) fn text(limits: Limits, reserve: u32, has_allocators: bool) -> String {
    let has_allocators = u8::from(has_allocators);
    let [max_stacks, max_depth] =
        [limits.max_stacks, limits.max_depth].map(|it| u32::try_from(it).unwrap_or(u32::MAX));
    let max_edges = max_stacks.saturating_mul(EDGES_PER_STACK);
    let (heap_start, heap_end) = (abi::HEAP.start, abi::HEAP.end);
    // Not a function, as the search for an edge is on the path of many indirect calls.
    let bucket = format!(
        "(i32.shl (i32.shr_u (i32.mul (i32.const {HASH_MULTIPLIER}) (i32.add
            (i32.add (local.get $key) (local.get $kind))
            (i32.mul (local.get $function) (i32.const {HASH_MULTIPLIER}))))
          (i32.const {})) (i32.const 2))",
        32 - abi::BUCKET_BITS
    );
    let own = constants![
        MAX_BYTES,
        MAX_RECURSIVE_NODES,
        MAX_RECURSIVE_DEPTH,
        NODES_WITH_A_LINE,
        HOST_NODE_BYTES,
        NODES,
        EDGES,
        RECURSIVE_NODES,
        TREE_BYTES,
        IS_FULL,
        WAS_REFUSED,
        max_stacks,
        max_depth,
        max_edges,
        heap_start,
        heap_end,
        reserve,
        has_allocators,
        bucket,
    ];
    fill_in(
        include_str!("tree.wat"),
        &[&own[..], &shared_constants()].concat(),
    )
}

/// What any text may use of [`abi`].
pub(crate) fn shared_constants() -> Vec<(&'static str, String)> {
    Vec::from(constants![
        abi::ENTRY_LINK,
        abi::TOP,
        abi::SPARE_EDGE,
        abi::IDLE_TIMER,
        abi::ROOT_SLOT,
        abi::FOLDED_SLOT,
        abi::NESTED_SLOT,
        abi::ENTRY_SLOT,
        abi::BUCKETS,
        abi::PAGE_TABLE,
        abi::PAGE_BITS,
        abi::TAIL,
        abi::HOST,
        kind::EDGE,
        kind::NODE,
        kind::STACK,
        kind::TALLY,
        kind::SCRATCH,
        record::BYTES,
        record::KIND,
        record::FLAG,
        record::NODES,
        record::FUNCTION,
        record::TARGET,
        record::KEY,
        record::NEXT,
        record::CALLS,
        record::CALLER,
        record::DEPTH,
        record::HEADER_BYTES,
    ])
}
