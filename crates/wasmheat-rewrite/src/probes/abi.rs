//! What the probes and their readers agree on. All of it lies in the probe memory.
//!
//! Each rewritten module defines one more memory. In a [`standalone`](crate::standalone) module it
//! is an ordinary one. Otherwise it has [`MEMORY_PAGES`], the host marks it in the compiled code,
//! and backs that of every instance in a store with the same [`MEMORY_BYTES`].
//!
//! The memory holds a tree of call stacks, which the guest grows as a row of [`record`]s. A *node*
//! is one function on one stack. It holds 64-bit counters, and a [`slot`] for each of its calls. A
//! caller puts the address of its slot in [`SITE`]. The callee follows the slot to an *edge*, which
//! leads to the callee's node. If that edge is another function's, the callee calls `tree.wat`.

use std::ops::Range;

/// The declared minimum and maximum of a probe memory that the host backs.
pub const MEMORY_PAGES: (u64, u64) = (3, 54_321);
/// Its real size. Pages that are never touched cost nothing.
pub const MEMORY_BYTES: u32 = 1 << 30;

/// The slot of the call being made. The bytes before this stay zero, as the record at address 0.
pub const SITE: u32 = 64;
/// 1 from just before a call that may reach the host, until a function is entered or it returns.
pub const MAY_REACH_HOST: u32 = 68;
/// 1 while a probe asks for the time. It does so by growing the memory by nothing, which needs no
/// import and is allowed anywhere in a component.
pub const WANTS_TIME: u32 = 72;
/// Who makes the calls from [`ENTRY_SLOT`]: the slot that has called the host, or a [`task_link`].
pub const ENTRY_LINK: u32 = 76;
/// The end of the last record.
pub const TOP: u32 = 80;
/// The [`timer`] that is running.
pub const TIMER: u32 = 88;
/// When it was started, in 64 bits, or [`NOT_TIMING`].
pub const TIMER_START: u32 = 96;
/// The state of the generator that picks the intervals to time, in 64 bits.
pub const RANDOM: u32 = 104;
/// The time that the host answers with, in 64 bits.
pub const CLOCK_ANSWER: u32 = 112;
/// The host's own: how often it has found its call hook gone, in 64 bits.
pub const LOST_HOOKS: u32 = 120;
/// The edge that is used when [`HEAP`] is used up. It leads to [`SPARE_NODE`].
pub const SPARE_EDGE: u32 = 128;
/// A timer whose time is nobody's.
pub const IDLE_TIMER: u32 = 160;
/// The slot of the host's calls into the guest.
pub const ROOT_SLOT: u32 = 192;
/// The slot of calls whose stack could not be kept.
pub const FOLDED_SLOT: u32 = 224;
/// The slot of all calls within an allocator.
pub const NESTED_SLOT: u32 = 256;
/// Stands for the slot of the host's own node under [`ENTRY_LINK`]. It never has an edge.
pub const ENTRY_SLOT: u32 = 288;
/// 64 bytes in which `tree.wat` keeps count of its room.
pub(crate) const TREE_STATE: u32 = 320;
/// The hash table of records: the first of each chain.
pub(crate) const BUCKETS: u32 = 512;
/// The base 2 logarithm of the number of buckets.
pub(crate) const BUCKET_BITS: u32 = 17;
/// For each page of the memory, the record that holds its first byte.
pub const PAGE_TABLE: u32 = BUCKETS + (4 << BUCKET_BITS);
/// The base 2 logarithm of the size of such a page.
pub const PAGE_BITS: u32 = 12;
/// Where the records go.
pub const HEAP: Range<u32> = 21 << 16..768 << 20;
/// The ids whose counters lie in [`HEAP`], for [coverage](super::Measure::Coverage).
pub const COUNTER_IDS: Range<u32> = HEAP.start / 8..HEAP.end / 8;
/// Has room for the slots and counters of the largest function that is valid.
pub const SPARE_NODE: u32 = HEAP.end;

/// Added to the address of a tail call's slot, so that the callee can take its caller's place.
pub const TAIL: u32 = 4;
/// The function of a node that stands for the host.
pub const HOST: u32 = 0;
/// The current interval was not picked.
pub const NOT_TIMING: u64 = u64::MAX;
/// What a module's clock function returns, unless the host has put in code that reads a clock.
pub const CLOCK_PLACEHOLDER: u64 = 0x7ffd_c10c_c10c_c10c;
/// [`RANDOM`] is multiplied by this, then 1 is added. Its upper half is the number drawn.
pub const RANDOM_MULTIPLIER: u64 = 0xd134_2543_de82_ef95;

/// The link of the tasks that have this number. It is odd, so it is no address.
pub fn task_link(number: u32) -> u32 {
    number << 1 | 1
}

/// The number in a [`task_link`].
pub fn task_of(link: u32) -> Option<u32> {
    (link & 1 == 1).then_some(link >> 1)
}

/// The fields that every record has. One is found by its kind, key and function.
///
/// The *link* of a node or a stack is what it hangs from: a slot; or a node, if the line of the call
/// was given up; or a stack, if the lines of all callers were.
pub mod record {
    /// Its size, which is a multiple of 8.
    pub const BYTES: u32 = 0;
    /// One of [`kind`](super::kind), in 8 bits.
    pub const KIND: u32 = 4;
    /// 1 or 0, in 8 bits. An edge leads back to an outer call of the same function. A node is an
    /// allocator's, or lies within one. A stack has some function twice.
    pub const FLAG: u32 = 5;
    /// For a stack, how many nodes it has, in 16 bits. It stops counting early.
    pub const NODES: u32 = 6;
    /// The function's id.
    pub const FUNCTION: u32 = 8;
    /// An edge's node, a node's stack, or a stack itself.
    pub const TARGET: u32 = 12;
    /// An edge's slot, or the link of a node or a stack.
    pub const KEY: u32 = 16;
    /// The next record in its bucket.
    pub const NEXT: u32 = 20;
    /// For an edge, how often it was taken, in 64 bits.
    pub const CALLS: u32 = 24;
    /// For a node or a stack, the record that its link lies in, or 0.
    pub const CALLER: u32 = 24;
    /// For a stack, how many frames it has.
    pub const DEPTH: u32 = 28;
    /// The size of these fields. A node's counters and slots follow.
    pub const HEADER_BYTES: u32 = 32;
}

/// The kinds of records.
pub mod kind {
    /// A way from a slot to a node.
    pub const EDGE: u8 = 1;
    /// One function, on one chain of call sites.
    pub const NODE: u8 = 2;
    /// What the nodes have in common that differ only in the lines of their callers.
    pub const STACK: u8 = 3;
    /// A [`tally`](crate::standalone::abi::tally) of the heap.
    pub const TALLY: u8 = 4;
    /// Memory that only the probes themselves need. A dump has zeros for all but its size and kind.
    pub const SCRATCH: u8 = 5;
}

/// A slot starts with the edge that was taken last.
pub mod slot {
    /// The host's own word: 1 once it has been entered while this was the site.
    pub fn has_seen_host(slot: u32) -> u32 {
        slot ^ super::TAIL
    }

    /// When timing: how often a call that may reach the host was made, in 64 bits.
    pub fn calls(slot: u32) -> u32 {
        (slot & !super::TAIL).wrapping_add(8)
    }

    /// When timing: the [`timer`](super::timer) of the host function.
    pub fn host_timer(slot: u32) -> u32 {
        (slot & !super::TAIL).wrapping_add(16)
    }
}

/// The fields of the slot for a call of one of the [`Leaves`](super::Leaves). It starts as any slot.
pub mod leaf {
    /// How often the leaf was entered from here, in 64 bits.
    pub const CALLS: u32 = 8;
    /// Where the leaf's own counters start.
    pub const COUNTERS: u32 = 16;
}

/// The fields of a timer. When timing, one follows the header of each function's node.
pub mod timer {
    /// The sum of its intervals, in 64 bits.
    pub const TIME: u32 = 0;
    /// How many intervals were timed, in 64 bits.
    pub const INTERVALS: u32 = 8;
    /// The size of a timer.
    pub const BYTES: u32 = 16;
}
