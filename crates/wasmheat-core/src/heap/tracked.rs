//! A quick test, without a lock, for whether a block might be one that was sampled.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const BITS: u32 = 15;
/// A counter that has reached this has lost count, and stays.
const FULL: u8 = u8::MAX;

/// Counts tracked blocks by a hash of their address. Only the holder of the heap's state
/// changes it.
///
/// A store runs on one thread at a time, so a guest always sees the counts of its own blocks.
pub struct TrackedBlocks([AtomicU8; 1 << BITS]);

impl TrackedBlocks {
    /// A table that holds no block.
    pub fn new() -> Box<Self> {
        Box::new(Self([const { AtomicU8::new(0) }; 1 << BITS]))
    }

    /// Forgets every block. Where all allocations are recorded, it `holds_everything` instead.
    pub fn reset(&self, holds_everything: bool) {
        let count = if holds_everything { FULL } else { 0 };
        self.0
            .iter()
            .for_each(|counter| counter.store(count, Relaxed));
    }

    /// False only if the block at this address is certainly not tracked.
    #[inline]
    pub fn may_hold(&self, block: u64) -> bool {
        self.counter(block).load(Relaxed) != 0
    }

    pub(super) fn add(&self, block: u64) {
        let counter = self.counter(block);
        counter.store(counter.load(Relaxed).saturating_add(1), Relaxed);
    }

    pub(super) fn remove(&self, block: u64) {
        let counter = self.counter(block);
        match counter.load(Relaxed) {
            FULL => {}
            count => counter.store(count.saturating_sub(1), Relaxed),
        }
    }

    /// Neighbours stay neighbours, so this is in the cache as far as the guest's heap is.
    #[inline]
    fn counter(&self, block: u64) -> &AtomicU8 {
        &self.0[(block >> 4) as usize % self.0.len()]
    }
}
