//! The probe memory of one store, as the host sees it.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use wasmheat_rewrite::probes::abi::{HEAP, MEMORY_BYTES};
use wasmtime::Engine;

use crate::platform::Region;

/// A tree that grows beyond this would spend much of its time in page faults.
const SMALL_TREE_BYTES: usize = 2 << 20;

/// Any thread may read it while the guest writes. Addresses come from the guest's side, so each
/// is forced into the memory and onto its alignment.
pub struct Arena {
    pub(super) region: Region,
    pub(super) guard: usize,
}

impl Arena {
    pub fn new(engine: &Engine) -> io::Result<Self> {
        let size = |bytes: u64| usize::try_from(bytes).map_err(io::Error::other);
        let guard = size(engine.get_memory_guard_size())?;
        let region = Region::reserve(
            size(engine.get_memory_reservation().max(MEMORY_BYTES.into()))?,
            guard,
        )?;
        region.open(MEMORY_BYTES as usize)?;
        region.prefer_huge_pages(SMALL_TREE_BYTES..HEAP.end as usize);
        Ok(Self { region, guard })
    }

    pub fn word(&self, address: u32) -> u32 {
        self.cell::<AtomicU32>(address).load(Relaxed)
    }

    pub fn set_word(&self, address: u32, value: u32) {
        self.cell::<AtomicU32>(address).store(value, Relaxed);
    }

    pub fn long(&self, address: u32) -> u64 {
        self.cell::<AtomicU64>(address).load(Relaxed)
    }

    pub fn set_long(&self, address: u32, value: u64) {
        self.cell::<AtomicU64>(address).store(value, Relaxed);
    }

    /// `T` is an atomic integer.
    fn cell<T>(&self, address: u32) -> &T {
        let offset = address as usize & (MEMORY_BYTES as usize - size_of::<T>());
        // SAFETY: The offset is aligned and inside the opened part of the region, which lives as
        // long as `self`. Any bytes are a valid atomic integer, and others may write to one.
        unsafe { &*self.region.base().add(offset).cast::<T>() }
    }
}
