//! What the probes and their host agree on. All of it lies in the probe memory.
//!
//! Each rewritten module defines one more memory, of [`MEMORY_PAGES`]. The host marks it in the
//! compiled code, and backs that of every instance in a store with the same [`MEMORY_BYTES`].
//!
//! The memory holds a tree of call stacks. A *node* is one function on one stack. Its 64-bit
//! counters lie at and above its address, and below it is a *slot* for each of its calls. A caller
//! puts the address of its slot in [`SITE`]. The callee follows the slot to an *edge*, which leads
//! to the callee's node. If that edge is another function's, the callee searches a hash table.
//!
//! Only the host makes nodes and edges. To ask for one, a probe writes [`REQUEST`] and grows the
//! memory by nothing, which needs no import and is allowed anywhere in a component.

/// The declared minimum and maximum of the probe memory.
pub const MEMORY_PAGES: (u64, u64) = (3, 54_321);
/// Its real size. Pages that are never touched cost nothing.
pub const MEMORY_BYTES: u32 = 1 << 30;

/// The slot of the call being made. The bytes before this stay zero, as an empty slot's edge.
pub const SITE: u32 = 64;
/// 1 from just before a call that may reach the host, until a function is entered or it returns.
pub const MAY_REACH_HOST: u32 = 68;
/// The id of a function that needs an edge from [`SITE`], or [`CLOCK_REQUEST`]. The host clears it.
pub const REQUEST: u32 = 72;
/// 1 once the host makes no more edges but those from [`FOLDED_SLOT`].
pub const IS_FULL: u32 = 76;
/// The edge that the host answers with.
pub const ANSWER: u32 = 80;
/// The [`timer`] that is running.
pub const TIMER: u32 = 88;
/// When it was started, in 64 bits, or [`NOT_TIMING`].
pub const TIMER_START: u32 = 96;
/// The state of the generator that picks the intervals to time, in 64 bits.
pub const RANDOM: u32 = 104;
/// The time that the host answers with, in 64 bits.
pub const CLOCK_ANSWER: u32 = 112;
/// The edge that is used when the host does not answer. It leads to [`SPARE_NODE`].
pub const SPARE_EDGE: u32 = 128;
/// A timer whose time is nobody's.
pub const IDLE_TIMER: u32 = 160;
/// The slot of the host's calls into the guest.
pub const ROOT_SLOT: u32 = 192;
/// The slot of calls whose stack could not be kept.
pub const FOLDED_SLOT: u32 = 224;
/// The hash table: the first edge of each chain. See [`bucket`].
pub(super) const BUCKETS: u32 = 256;
/// The base 2 logarithm of the number of buckets.
pub(super) const BUCKET_BITS: u32 = 17;
/// Where the host may put nodes and edges.
pub const HEAP: std::ops::Range<u32> = BUCKETS + (4 << BUCKET_BITS)..768 << 20;
/// The ids whose counters lie in [`HEAP`], for [coverage](super::Measure::Coverage).
pub const COUNTER_IDS: std::ops::Range<u32> = HEAP.start / 8..HEAP.end / 8;
/// Has room around it for the slots and counters of the largest function that is valid.
pub const SPARE_NODE: u32 = 896 << 20;

/// Asks for the time.
pub const CLOCK_REQUEST: u32 = u32::MAX;
/// The current interval was not picked.
pub const NOT_TIMING: u64 = u64::MAX;
/// What a module's clock function returns, unless the host has put in code that reads a clock.
pub const CLOCK_PLACEHOLDER: u64 = 0x7ffd_c10c_c10c_c10c;
/// [`RANDOM`] is multiplied by this, then 1 is added. Its upper half is the number drawn.
pub const RANDOM_MULTIPLIER: u64 = 0xd134_2543_de82_ef95;
/// Spreads keys over the buckets.
pub(super) const HASH_MULTIPLIER: u32 = 0x9e37_79b1;

/// The address of the bucket for an edge.
pub fn bucket(slot: u32, function: u32) -> u32 {
    let hash = slot
        .wrapping_add(function.wrapping_mul(HASH_MULTIPLIER))
        .wrapping_mul(HASH_MULTIPLIER);
    BUCKETS + 4 * (hash >> (32 - BUCKET_BITS))
}

/// The fields of an edge.
pub mod edge {
    /// The callee's id.
    pub const FUNCTION: u32 = 0;
    /// The callee's node.
    pub const NODE: u32 = 4;
    /// How often it was taken, in 64 bits.
    pub const CALLS: u32 = 8;
    /// The slot that it starts from.
    pub const SLOT: u32 = 16;
    /// The next edge in its bucket.
    pub const NEXT: u32 = 20;
    /// The size of an edge.
    pub const BYTES: u32 = 24;
}

/// The fields of a slot.
pub mod slot {
    /// The edge that was taken last.
    pub const EDGE: u32 = 0;
    /// The host's own: 1 once it has been entered while this was the site.
    pub const HAS_SEEN_HOST: u32 = 4;
    /// When timing: how often a call that may reach the host was made, in 64 bits.
    pub const CALLS: u32 = 8;
    /// When timing: the [`timer`](super::timer) of the host function.
    pub const HOST_TIMER: u32 = 16;
}

/// The fields of a timer. When timing, a node's counters are one.
pub mod timer {
    /// The sum of its intervals, in 64 bits.
    pub const TIME: u32 = 0;
    /// How many intervals were timed, in 64 bits.
    pub const INTERVALS: u32 = 8;
}
