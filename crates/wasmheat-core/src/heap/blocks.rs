//! The tracked blocks of one linear memory.

use std::collections::HashMap;

use foldhash::fast::FixedState;

const REGION_BITS: u32 = 16;

/// What must be known of a block when it is freed. With its key, it takes 16 bytes.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Block {
    pub size: u64,
    pub site: u32,
}

/// One small table for each region of the memory. Allocators work on few regions at a time, so
/// those stay in the cache, and no table is ever so large that growing it doubles our memory.
#[derive(Default)]
pub(super) struct Blocks(Vec<HashMap<u16, Block, FixedState>>);

impl Blocks {
    /// Returns the block that was at this address. It must lie inside the memory.
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        let region = (address >> REGION_BITS) as usize;
        if region >= self.0.len() {
            self.0.resize_with(region + 1, HashMap::default);
        }
        self.0[region].insert(address as u16, block)
    }

    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let region = self.0.get_mut((address >> REGION_BITS) as usize)?;
        region.remove(&(address as u16))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (u64, Block)> {
        (0_u64..).zip(self.0).flat_map(|(region, blocks)| {
            let address = move |offset: u16| region << REGION_BITS | u64::from(offset);
            (blocks.into_iter()).map(move |(offset, block)| (address(offset), block))
        })
    }
}
