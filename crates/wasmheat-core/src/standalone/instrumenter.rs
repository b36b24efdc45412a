//! Choosing the probes of a standalone module.

use wasmheat_rewrite::heap::Plan;
use wasmheat_rewrite::pgo::Storage;
use wasmheat_rewrite::probes::Limits;
use wasmheat_rewrite::standalone::{self, DumpTo, Options};

use super::manifest::{Counts, HeapManifest, Manifest, fingerprint_of};
use crate::error::Error;
use crate::event::Event;
use crate::guest::GuestId;
use crate::heap::{Accounts, AllocatorList, Coverage, HeapAnalysis, check_description};
use crate::wasm::Wasm;

/// Writes modules that count by themselves.
#[derive(Clone, Debug)]
#[must_use]
pub struct Instrumenter {
    event: Event,
    storage: Storage,
    dump_to: Option<DumpTo>,
    allocators: Vec<String>,
    limits: Limits,
}

impl Instrumenter {
    /// For [`Event::Fuel`], [`Event::Heap`] or [`Event::Coverage`].
    pub fn new(event: Event) -> Self {
        Self {
            event,
            storage: Storage::Memory,
            dump_to: None,
            allocators: Vec::new(),
            limits: Limits::default(),
        }
    }

    /// Where the counts are kept. The default is a memory of their own, which needs multi-memory.
    ///
    /// With [`Storage::Globals`], fuel has lines and no stacks. The heap keeps its stacks, and then
    /// needs a host that uses wasmheat's JavaScript module.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = storage;
        self
    }

    /// Has a WASI command write its dump as it ends. The module gains the imports of WASI for that.
    pub fn dump_to(mut self, place: DumpTo) -> Self {
        self.dump_to = Some(place);
        self
    }

    /// Describes an allocator that is not known by its name, as `Builder::allocator` does.
    pub fn allocator(mut self, description: impl Into<String>) -> Self {
        self.allocators.push(description.into());
        self
    }

    /// The most stacks that each instance keeps apart. The default is 200,000.
    pub fn max_stacks(mut self, stacks: usize) -> Self {
        self.limits.max_stacks = stacks;
        self
    }

    /// The bytes of a module with probes. Keep the original, as profiles take their names from it.
    pub fn instrument(&self, wasm: &Wasm) -> Result<Vec<u8>, Error> {
        // A module that has no memory can be given one on any engine.
        let adds_memory = self.storage == Storage::Memory
            || wasm
                .binary
                .modules()
                .iter()
                .all(|it| it.memories.is_empty());
        let refuse = |reason: &str| Err(Error::Settings(reason.to_owned()));
        let counts = match self.event {
            Event::Heap => Counts::Heap,
            _ if !self.allocators.is_empty() => {
                return refuse("an allocator is only for the heap event");
            }
            Event::Fuel if adds_memory => Counts::Fuel,
            Event::Fuel => Counts::FuelByLine,
            Event::Coverage => Counts::Coverage,
            _ => return refuse("a module can count only fuel, heap or coverage by itself"),
        };
        let heap = (counts == Counts::Heap).then(|| self.plan_heap(wasm, adds_memory));
        let (heap, plan) = heap.transpose()?.unzip();
        let manifest = Manifest {
            counts,
            module: fingerprint_of(wasm),
            max_stacks: self.limits.max_stacks,
            heap,
        };
        let options = Options {
            measure: counts.measure(),
            plan: plan.as_ref(),
            adds_memory,
            limits: self.limits,
            manifest: &serde_json::to_vec(&manifest).expect("a manifest has no map"),
            dump_to: self.dump_to.as_ref(),
        };
        standalone::instrument(wasm.bytes(), &options)
            .map_err(|cause| wasm.error(cause.to_string()))
    }

    fn plan_heap(&self, wasm: &Wasm, adds_memory: bool) -> Result<(HeapManifest, Plan), Error> {
        (self.allocators.iter())
            .try_for_each(|text| check_description(text).map_err(Error::Settings))?;
        let allocators = AllocatorList::new(&self.allocators);
        let (analysis, plans) = HeapAnalysis::of(wasm, &allocators, Accounts::Standalone)
            .map_err(|cause| wasm.error(cause.to_string()))?;
        let mut plan = plans.into_iter().next().unwrap_or_default();
        plan.reports_entries = false;
        analysis.make_tripwires_lasting(wasm, &mut plan.tripwires);
        let coverage = Coverage::of(&[(GuestId(0), wasm, &analysis)], None, &allocators);
        let mut manifest = HeapManifest::new(coverage, self.allocators.clone());
        if !adds_memory && wasm.binary.modules().iter().any(|it| it.start.is_some()) {
            manifest.notes.push(format!(
                "what the start function of {} allocates is missing, as the engine has no multi-memory",
                wasm.name
            ));
        }
        Ok((manifest, plan))
    }
}
