//! The running totals of one heap recording.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::blocks::{Block, Blocks};
use super::sampling::{Rate, Weight};
use super::tracked::Tracked;
use crate::guests::GuestId;
use crate::labels::LabelSet;
use crate::raw::{Marker, NodeId, PackedFrame, RawFrame, RawProfile};

/// The tree may have this many frames for each stack that it may have.
const FRAMES_PER_STACK: usize = 16;

/// No allocator's blocks lie closer together. It bounds our memory by the guest's.
const MIN_BLOCK_BYTES: u64 = 8;

/// The address of a store's tenancy, and the id of one of its memories.
pub(super) type MemoryKey = (usize, usize);

/// Where memory was asked for, and how much.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Site {
    pub stack: NodeId,
    /// A frame of the allocator that was called, if one was.
    pub allocator: Option<PackedFrame>,
    /// Sizes up to 2 to this power, and above half of that. `None` for `memory.grow`.
    pub size_class: Option<u8>,
}

impl Hash for Site {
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
pub(super) struct Totals {
    pub stacks: RawProfile,
    pub sites: IndexMap<Site, Tally, RandomState>,
    /// Guests that have run, though they may be on no stack.
    pub guests: BTreeSet<GuestId>,
    /// The most that all memories have held at once.
    pub memory_bytes: u64,
    pub stack_bytes: u64,
    /// Blocks that were handed out while they counted as in use.
    pub reused: u64,
    /// Blocks that were not tracked, as more were in use than their memory can hold.
    pub untracked: u64,
    /// How often `memory.grow` failed, and the bytes that were asked for last.
    pub refused: (u64, u64),
    in_use: u64,
    peak: u64,
    /// How many times a new peak has been reached.
    peaks: u64,
}

pub(super) struct Ledger {
    /// Tells this recording's nodes from those of an earlier one.
    pub generation: u64,
    pub totals: Totals,
    rate: Rate,
    max_stacks: usize,
    memories: IndexMap<MemoryKey, Memory, RandomState>,
    /// The position of the memory that was used last, which spares most events a lookup.
    last_memory: usize,
    memory_bytes: u64,
}

impl Ledger {
    pub fn new(generation: u64, rate: Rate, max_stacks: usize) -> Self {
        Self {
            generation,
            totals: Totals::default(),
            rate,
            max_stacks,
            memories: IndexMap::default(),
            last_memory: 0,
            memory_bytes: 0,
        }
    }

    /// The node of a call from `parent`. `None` if it is new and there is no room for more.
    #[inline]
    pub fn child(&mut self, parent: NodeId, frame: PackedFrame) -> Option<NodeId> {
        let Totals { stacks, sites, .. } = &mut self.totals;
        let is_full = sites.len() >= self.max_stacks
            || stacks.values().len() / FRAMES_PER_STACK >= self.max_stacks;
        match is_full {
            true => stacks.known_child(parent, frame),
            false => Some(stacks.child(parent, frame)),
        }
    }

    /// The node of a stack that there was no room for.
    pub fn folded(&mut self, innermost: RawFrame, labels: Option<LabelSet>) -> NodeId {
        (self.totals.stacks).labelled_stack(labels, &[innermost, RawFrame::Marker(Marker::Folded)])
    }

    /// Notes a memory's length. Returns whether it is new to this recording.
    pub fn measure(&mut self, key: MemoryKey, length: u64) -> bool {
        let entry = self.memories.entry(key);
        let is_new = matches!(entry, Entry::Vacant(_));
        let known = std::mem::replace(&mut entry.or_default().length, length);
        self.memory_bytes = self.memory_bytes - known + length;
        self.totals.memory_bytes = self.totals.memory_bytes.max(self.memory_bytes);
        is_new
    }

    /// Counts an allocation. With an address, which lies in a measured memory, it is tracked.
    #[inline]
    pub fn allocate(
        &mut self,
        site: Site,
        size: u64,
        address: Option<(MemoryKey, u64)>,
        tracked: &Tracked,
    ) {
        let weight = self.rate.weigh(size);
        let entry = self.totals.sites.entry(site);
        let site = entry.index() as u32;
        entry.or_default().allocated.add(weight);
        let Some((memory, address)) = address.and_then(|(key, at)| Some((self.memory(key)?, at)))
        else {
            return;
        };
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
        if totals.in_use > totals.peak {
            (totals.peak, totals.peaks) = (totals.in_use, totals.peaks + 1);
        }
    }

    #[inline]
    pub fn free(&mut self, key: MemoryKey, address: u64, tracked: &Tracked) {
        if let Some(memory) = self.memory(key)
            && let Some(block) = memory.blocks.remove(address)
        {
            memory.count -= 1;
            tracked.remove(address);
            self.release(block);
        }
    }

    pub fn grow(&mut self, site: Site, bytes: u64) {
        let tally = self.totals.sites.entry(site).or_default();
        tally.grown = tally.grown.saturating_add(bytes);
    }

    /// The blocks of a store that is gone are in use no more.
    pub fn forget_memory(&mut self, key: MemoryKey, tracked: &Tracked) {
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

    /// Every guest that is known to have run.
    pub fn guests_that_ran(&self) -> BTreeSet<GuestId> {
        let allocators = self.sites.keys().filter_map(|site| site.allocator);
        let allocators = allocators.filter_map(|frame| RawFrame::from(frame).guest());
        (self.stacks.guests().chain(allocators))
            .chain(self.guests.iter().copied())
            .collect()
    }

    pub fn bytes_at_peak(&self, tally: &Tally) -> u64 {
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
