//! Every memory of an engine that runs probes is made here.
//!
//! That is the one way to give all instances of a store the same probe memory without an import,
//! and to reach that memory inside a component.
#![allow(unsafe_code)]

mod arena;
mod counters;

use std::sync::Arc;

use wasmheat_rewrite::probes::abi::MEMORY_BYTES;
use wasmtime::{Config, LinearMemory, MemoryCreator, MemoryType};

pub(super) use self::arena::Arena;
pub use self::counters::CounterMemories;
use super::store::StoreState;
use crate::collect::scope::{Scope, ScopeStack};
use crate::engine::internals::probe_memory;
use crate::platform::Region;

thread_local!(static SCOPES: ScopeStack<Arc<StoreState>> = const { ScopeStack::new() });

pub(super) fn configure(config: &mut Config) {
    // Wasmtime maps copy-on-write images only into memories of its own.
    config
        .with_host_memory(Arc::new(Creator))
        .memory_init_cow(false);
    config.wasm_multi_memory(true).wasm_branch_hinting(true);
}

/// Runs `work`. The probe memory of each instance that it makes is `store_state`'s.
pub(super) fn lend<R>(store_state: &Arc<StoreState>, work: impl FnOnce() -> R) -> R {
    Scope::new(store_state.clone()).run(&SCOPES, work)
}

struct Creator;

// SAFETY: Both kinds of memory are zeroed when first made, page-aligned, and reserve and guard at
// least what Wasmtime asks for, which is checked for a store's probe memory when it is used again.
unsafe impl MemoryCreator for Creator {
    fn new_memory(
        &self,
        ty: MemoryType,
        minimum: usize,
        _maximum: Option<usize>,
        reserved: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let reserved = reserved.unwrap_or(0);
        if !probe_memory::is_marked(&ty) {
            let memory = GuestMemory::new(minimum, reserved, guard);
            return Ok(Box::new(memory.map_err(|cause| {
                format!("cannot map {minimum} bytes of memory: {cause}")
            })?));
        }
        let store_state = ScopeStack::with_innermost(&SCOPES, |scope| Arc::clone(scope));
        let store_state = store_state.ok_or("a module with wasmheat's probes must be instantiated inside Profiler::observe or Profiler::profile")?;
        let arena = &store_state.arena;
        if arena.region.capacity() < reserved || arena.guard < guard {
            return Err(
                "a module with wasmheat's probes was instantiated on another engine than the observed store's"
                    .to_owned(),
            );
        }
        Ok(Box::new(ProbeMemory(store_state)))
    }
}

struct ProbeMemory(Arc<StoreState>);

// SAFETY: The arena never moves or shrinks, and this keeps it alive. Only probes can reach a
// marked memory from the guest's side, and the host only ever uses atomics on it.
unsafe impl LinearMemory for ProbeMemory {
    fn byte_size(&self) -> usize {
        MEMORY_BYTES as usize
    }

    fn byte_capacity(&self) -> usize {
        MEMORY_BYTES as usize
    }

    fn grow_to(&mut self, _new_size: usize) -> wasmtime::Result<()> {
        wasmtime::bail!("the probe memory does not grow")
    }

    fn as_ptr(&self) -> *mut u8 {
        self.0.arena.region.base()
    }
}

/// A guest's own memory, laid out as Wasmtime would.
struct GuestMemory {
    region: Region,
    size: usize,
    guard: usize,
}

impl GuestMemory {
    fn new(size: usize, reserved: usize, guard: usize) -> std::io::Result<Self> {
        let region = Region::reserve(reserved.max(size), guard)?;
        region.open(size)?;
        Ok(Self {
            region,
            size,
            guard,
        })
    }
}

// SAFETY: `size` bytes are open and the rest of the region faults. The memory moves only when it
// grows beyond its capacity, which Wasmtime asks for only of a memory that may move.
unsafe impl LinearMemory for GuestMemory {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.region.capacity()
    }

    fn grow_to(&mut self, new_size: usize) -> wasmtime::Result<()> {
        if new_size <= self.region.capacity() {
            self.region.open(new_size)?;
            self.size = new_size;
            return Ok(());
        }
        let larger = Self::new(new_size, new_size.saturating_add(new_size / 2), self.guard)?;
        // SAFETY: The regions are distinct, and both have at least `self.size` bytes open.
        unsafe {
            larger
                .as_ptr()
                .copy_from_nonoverlapping(self.as_ptr(), self.size)
        };
        *self = larger;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        self.region.base()
    }
}
