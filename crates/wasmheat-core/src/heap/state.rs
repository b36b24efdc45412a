//! The running totals of one heap recording.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::blocks::{Block, Blocks};
use super::sampling::{Rate, UNIT, Weight};
use super::tracked::TrackedBlocks;
use crate::guest::GuestId;
use crate::raw::{LabelSet, Marker, NodeId, PackedFrame, RawFrame, RawProfile};

/// The tree may have this many frames for each stack that it may have.
const FRAMES_PER_STACK: usize = 16;

/// No allocator's blocks lie closer together. It bounds our memory by the guest's.
const MIN_BLOCK_BYTES: u64 = 8;

/// A number for a store, and one for a memory in that store.
pub type MemoryKey = (usize, usize);

/// Where memory was asked for, and how much.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AllocationSite {
    /// The callers of the allocator.
    pub stack: NodeId,
    /// A frame of the allocator that was called, if one was.
    pub allocator: Option<PackedFrame>,
    /// Sizes up to 2 to this power, and above half of that. `None` for `memory.grow`.
    pub size_class: Option<u8>,
}

impl AllocationSite {
    /// The same place, for a block of this size.
    #[inline]
    #[must_use]
    pub fn of_size(mut self, size: u64) -> Self {
        self.size_class = Some((u64::BITS - size.saturating_sub(1).leading_zeros()) as u8);
        self
    }
}

impl Hash for AllocationSite {
    /// One line rarely calls more than one allocator.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state
            .write_usize(self.stack.index() << 8 | usize::from(self.size_class.unwrap_or(u8::MAX)));
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub allocated: Weight,
    pub in_use: Weight,
    pub grown: u64,
    /// The bytes that were in use at the peak of this number.
    at_peak: (u64, u64),
}

#[derive(Default)]
struct Memory {
    blocks: Blocks,
    length: u64,
    count: u64,
}

/// The totals without the blocks, which is all that a snapshot needs.
#[derive(Clone, Default)]
pub struct Totals {
    pub(crate) stacks: RawProfile,
    pub(super) sites: IndexMap<AllocationSite, Tally, RandomState>,
    /// Guests that have run, though they may be on no stack.
    pub guests: BTreeSet<GuestId>,
    /// The most that all memories have held at once.
    pub(crate) memory_bytes: u64,
    /// The most that a shadow stack has held.
    pub stack_bytes: u64,
    /// Blocks that were handed out while they counted as in use.
    pub(crate) reused: u64,
    /// Blocks that were not tracked, as more were in use than their memory can hold.
    pub(crate) untracked: u64,
    /// How often `memory.grow` failed, and the bytes that were asked for last.
    pub refused: (u64, u64),
    in_use: u64,
    peak: u64,
    /// How many times a new peak has been reached.
    peaks: u64,
}

/// The stacks, the blocks in use and the peak. One serves all stores, so that they have one peak.
pub struct HeapState {
    /// Tells this recording's nodes from those of an earlier one.
    pub generation: u64,
    /// All that a snapshot needs.
    pub totals: Totals,
    rate: Rate,
    max_stacks: usize,
    memories: IndexMap<MemoryKey, Memory, RandomState>,
    /// The position of the memory that was used last, which spares most events a lookup.
    last_memory: usize,
    memory_bytes: u64,
    /// The highest since they were last taken. They are never above the recording's own.
    recent: Levels,
}

/// How full the heap is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    /// In the parts of a byte that a [`Weight`] counts.
    in_use: u64,
    pub(crate) memory_bytes: u64,
}

impl Levels {
    /// The higher of each.
    #[must_use]
    pub fn higher(self, other: Self) -> Self {
        Self {
            in_use: self.in_use.max(other.in_use),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }

    pub(crate) fn live_bytes(self) -> u64 {
        self.in_use.saturating_add(UNIT / 2) / UNIT
    }
}

/// The last stack of one thread, outermost first. The next usually shares most of it.
#[derive(Default)]
pub struct LastStack {
    /// The recording that the nodes are of.
    generation: u64,
    path: Vec<(PackedFrame, NodeId)>,
}

impl HeapState {
    /// An empty state. No two that share a [`LastStack`] have the same `generation`.
    pub fn new(generation: u64, rate: Rate, max_stacks: usize) -> Self {
        Self {
            generation,
            totals: Totals::default(),
            rate,
            max_stacks,
            memories: IndexMap::default(),
            last_memory: 0,
            memory_bytes: 0,
            recent: Levels::default(),
        }
    }

    /// The node of a call from `parent`. `None` if it is new and there is no room for more.
    #[inline]
    fn child(&mut self, parent: NodeId, frame: PackedFrame) -> Option<NodeId> {
        let Totals { stacks, sites, .. } = &mut self.totals;
        let is_full = sites.len() >= self.max_stacks
            || stacks.values().len() / FRAMES_PER_STACK >= self.max_stacks;
        match is_full {
            true => stacks.known_child(parent, frame),
            false => Some(stacks.child(parent, frame)),
        }
    }

    /// The site of `frames`, which are innermost first and start with the allocator's.
    #[inline]
    pub fn site(
        &mut self,
        frames: &[PackedFrame],
        labels: Option<LabelSet>,
        last: &mut LastStack,
    ) -> AllocationSite {
        if std::mem::replace(&mut last.generation, self.generation) != self.generation {
            last.path.clear();
        }
        let callers = frames.get(1..).unwrap_or_default();
        let root = labels.map(|set| PackedFrame::from(RawFrame::Labels(set)));
        // Labels are the outermost frame, so a path with other ones shares nothing.
        let rooted = usize::from(root.is_some());
        let shared = match last.path.first() {
            Some((first, _)) if root.is_none_or(|root| root == *first) => {
                let pairs = last.path[rooted..].iter().zip(callers.iter().rev());
                rooted
                    + pairs
                        .take_while(|((known, _), frame)| known == *frame)
                        .count()
            }
            _ => 0,
        };
        last.path.truncate(shared);
        let mut stack = last.path.last().map_or(NodeId::ROOT, |(_, node)| *node);
        for frame in root.iter().chain(callers.iter().rev()).skip(shared) {
            let Some(node) = self.child(stack, *frame) else {
                let innermost = RawFrame::from(*callers.first().unwrap_or(frame));
                stack = (self.totals.stacks)
                    .stack(labels, &[innermost, RawFrame::Marker(Marker::Folded)]);
                break;
            };
            stack = node;
            last.path.push((*frame, node));
        }
        AllocationSite {
            stack,
            allocator: frames.first().copied(),
            size_class: None,
        }
    }

    /// Notes a memory's length. Returns whether it is new to this recording.
    pub fn measure(&mut self, key: MemoryKey, length: u64) -> bool {
        let entry = self.memories.entry(key);
        let is_new = matches!(entry, Entry::Vacant(_));
        let known = std::mem::replace(&mut entry.or_default().length, length);
        self.memory_bytes = self.memory_bytes - known + length;
        self.totals.memory_bytes = self.totals.memory_bytes.max(self.memory_bytes);
        self.recent.memory_bytes = self.recent.memory_bytes.max(self.memory_bytes);
        is_new
    }

    /// The highest levels since they were last taken.
    pub fn levels(&self) -> Levels {
        self.recent
    }

    /// Returns [`levels`](Self::levels), and starts them afresh from what is there now.
    pub fn take_levels(&mut self) -> Levels {
        let now = Levels {
            in_use: self.totals.in_use,
            memory_bytes: self.memory_bytes,
        };
        std::mem::replace(&mut self.recent, now)
    }

    /// Counts an allocation. With an address, which lies in a measured memory, it is tracked.
    #[inline]
    pub fn allocate(
        &mut self,
        site: AllocationSite,
        size: u64,
        address: Option<(MemoryKey, u64)>,
        tracked: &TrackedBlocks,
    ) {
        let weight = self.rate.weigh(size);
        let entry = self.totals.sites.entry(site);
        let site = entry.index() as u32;
        entry.or_default().allocated.add(weight);
        let Some((memory, address)) = address.and_then(|(key, at)| Some((self.memory(key)?, at)))
        else {
            return;
        };
        debug_assert!(address <= memory.length, "a block lies in its memory");
        if memory.count >= memory.length / MIN_BLOCK_BYTES {
            self.totals.untracked += 1;
            return;
        }
        match memory.blocks.insert(address, Block { size, site }) {
            Some(stale) => {
                self.totals.reused += 1;
                self.release(stale);
            }
            None => {
                memory.count += 1;
                tracked.add(address);
            }
        }
        let totals = &mut self.totals;
        totals.tally_to_change(site).in_use.add(weight);
        totals.in_use = totals.in_use.saturating_add(weight.bytes);
        if totals.in_use > self.recent.in_use {
            self.recent.in_use = totals.in_use;
            if totals.in_use > totals.peak {
                (totals.peak, totals.peaks) = (totals.in_use, totals.peaks + 1);
            }
        }
    }

    /// Counts a free, if the block is a tracked one.
    #[inline]
    pub fn free(&mut self, key: MemoryKey, address: u64, tracked: &TrackedBlocks) {
        if let Some(memory) = self.memory(key)
            && let Some(block) = memory.blocks.remove(address)
        {
            memory.count -= 1;
            tracked.remove(address);
            self.release(block);
        }
    }

    /// Counts a `memory.grow`.
    pub fn grow(&mut self, site: AllocationSite, bytes: u64) {
        let tally = self.totals.sites.entry(site).or_default();
        tally.grown = tally.grown.saturating_add(bytes);
    }

    /// The blocks of a store that is gone are in use no more.
    pub fn forget_memory(&mut self, key: MemoryKey, tracked: &TrackedBlocks) {
        let Some(memory) = self.memories.swap_remove(&key) else {
            return;
        };
        self.memory_bytes -= memory.length;
        for (address, block) in memory.blocks.into_entries() {
            tracked.remove(address);
            self.release(block);
        }
    }

    #[inline]
    fn memory(&mut self, key: MemoryKey) -> Option<&mut Memory> {
        if (self.memories.get_index(self.last_memory)).is_none_or(|(last, _)| *last != key) {
            self.last_memory = self.memories.get_index_of(&key)?;
        }
        Some(&mut self.memories[self.last_memory])
    }

    #[inline]
    fn release(&mut self, block: Block) {
        let weight = self.rate.weigh(block.size);
        (self.totals.tally_to_change(block.site).in_use).subtract(weight);
        self.totals.in_use = self.totals.in_use.saturating_sub(weight.bytes);
    }
}

impl Totals {
    /// A site that has not changed since the peak still holds what it held then. So a new peak
    /// costs nothing, and a site saves its figure when it first changes after one.
    #[inline]
    fn tally_to_change(&mut self, site: u32) -> &mut Tally {
        let peaks = self.peaks;
        let tally = &mut self.sites[site as usize];
        tally.at_peak = (tally.bytes_at_peak(peaks), peaks);
        tally
    }

    /// Adds what a guest has counted by itself, in the order of the sample types.
    pub(crate) fn add_counted(&mut self, site: AllocationSite, values: [u64; 6]) {
        let [objects, bytes, objects_in_use, bytes_in_use, at_peak, _] =
            values.map(|it| it.saturating_mul(UNIT));
        let tally = self.sites.entry(site).or_default();
        tally.allocated.add(Weight { objects, bytes });
        tally.in_use.add(Weight {
            objects: objects_in_use,
            bytes: bytes_in_use,
        });
        tally.at_peak = (tally.at_peak.0.saturating_add(at_peak), self.peaks);
        tally.grown = tally.grown.saturating_add(values[5]);
    }

    /// Every guest that is known to have run.
    pub fn guests_that_ran(&self) -> BTreeSet<GuestId> {
        let allocators = self.sites.keys().filter_map(|site| site.allocator);
        let allocators = allocators.filter_map(|frame| RawFrame::from(frame).guest());
        (self.stacks.guests().chain(allocators))
            .chain(self.guests.iter().copied())
            .collect()
    }

    pub(super) fn bytes_at_peak(&self, tally: &Tally) -> u64 {
        tally.bytes_at_peak(self.peaks)
    }
}

impl Tally {
    fn bytes_at_peak(&self, peaks: u64) -> u64 {
        match self.at_peak {
            (bytes, peak) if peak == peaks => bytes,
            _ => self.in_use.bytes,
        }
    }
}
