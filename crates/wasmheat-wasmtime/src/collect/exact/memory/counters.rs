//! Reaching the counters of a training run from outside the store.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wasmheat_core::sync::lock;
use wasmheat_rewrite::pgo::{self, Instrumentation};
use wasmtime::{Config, LinearMemory, MemoryCreator, MemoryType};

use super::{Creator, GuestMemory};

/// The counters of one file that was instrumented with [`pgo::Storage::Memory`].
///
/// They are summed over all its instances on one engine, and can be read at any time from any
/// thread: inside a component, after a trap, or while the guest runs.
#[derive(Clone)]
pub struct CounterMemories(Arc<Memories>);

struct Memories {
    instrumentation: Instrumentation,
    /// For each core module, one memory for each of its instances that were alive at the same time.
    ///
    /// Any module can declare the limits that mark the counters, and can export its memory. So a
    /// memory is only given to the next instance once the one before has been dropped.
    pools: Mutex<Vec<Vec<Counters>>>,
}

#[derive(Clone)]
struct Counters(Arc<GuestMemory>);

impl CounterMemories {
    /// Makes an engine with this `config` keep the counters here. It loses pooling and
    /// copy-on-write memories.
    pub fn new(instrumentation: &Instrumentation, config: &mut Config) -> Self {
        let memories = Arc::new(Memories {
            pools: Mutex::new(instrumentation.memories().map(|_| Vec::new()).collect()),
            instrumentation: instrumentation.clone(),
        });
        config
            .with_host_memory(memories.clone())
            .memory_init_cow(false);
        Self(memories)
    }

    /// All that has been counted so far.
    pub fn profile(&self) -> Result<pgo::Profile, pgo::Error> {
        let (instrumentation, pools) = (&self.0.instrumentation, lock(&self.0.pools));
        let limits: Vec<_> = instrumentation.memories().collect();
        let read = |position: usize| {
            instrumentation.read(|module, counter| match pools[module].get(position) {
                Some(counters) => counters.get(counter as usize),
                None => limits[module].map(|_| 0),
            })
        };
        let mut profile = read(0)?;
        for position in 1..pools.iter().map(Vec::len).max().unwrap_or(0) {
            profile.merge(&read(position)?)?;
        }
        Ok(profile)
    }
}

// SAFETY: A counter memory is a guest memory that is zeroed when first made. It is used again only
// if no instance has it, and if it reserves and guards what Wasmtime asks for.
unsafe impl MemoryCreator for Memories {
    fn new_memory(
        &self,
        ty: MemoryType,
        minimum: usize,
        maximum: Option<usize>,
        reserved: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let limits = ty.maximum().map(|pages| (ty.minimum(), pages));
        let mut all = self.instrumentation.memories();
        let Some(module) = all.position(|ours| ours.is_some() && ours == limits) else {
            return Creator.new_memory(ty, minimum, maximum, reserved, guard);
        };
        let (reserved, pool) = (reserved.unwrap_or(0), &mut lock(&self.pools)[module]);
        for counters in pool.iter_mut() {
            let unused = Arc::get_mut(&mut counters.0);
            if unused.is_some_and(|it| {
                it.size == minimum && it.region.capacity() >= reserved && it.guard >= guard
            }) {
                return Ok(Box::new(counters.clone()));
            }
        }
        let fresh = GuestMemory::new(minimum, reserved, guard)
            .map_err(|cause| format!("cannot map {minimum} bytes of counters: {cause}"))?;
        let counters = Counters(Arc::new(fresh));
        pool.push(counters.clone());
        Ok(Box::new(counters))
    }
}

impl Counters {
    fn get(&self, index: usize) -> Option<u64> {
        let word = self.as_ptr().cast::<u64>().wrapping_add(index);
        // SAFETY: The word is aligned and lies in open pages, which `self` keeps. The guest stores
        // whole words, and the host only ever uses atomics.
        (index < self.0.size / 8).then(|| unsafe { AtomicU64::from_ptr(word) }.load(Relaxed))
    }
}

// SAFETY: The memory never moves or grows, and this keeps it alive.
unsafe impl LinearMemory for Counters {
    fn byte_size(&self) -> usize {
        self.0.size
    }

    fn byte_capacity(&self) -> usize {
        self.0.size
    }

    fn grow_to(&mut self, _new_size: usize) -> wasmtime::Result<()> {
        wasmtime::bail!("the counters' memory does not grow")
    }

    fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }
}
