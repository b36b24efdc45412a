//! Heap profiles: probes in a guest's allocators call straight into the host, which takes the stack.
//!
//! [`wasmheat_rewrite::heap`] describes the probes, and [`wasmheat_core::heap`] the accounting.

mod allocator_map;
mod factory;
mod hooks;
mod observation;
mod stack;
mod store;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wasmheat_core::error::Error;
use wasmheat_core::guest::GuestId;
use wasmheat_core::heap::{HeapState, Levels, Rate, RawHeap, Totals, TrackedBlocks};
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;

pub use self::factory::HeapFactory;
use self::observation::{HeapObservation, Scratch};
use self::store::StoreState;
use super::{Collector, Extent, Labelling, Observation, Worker};
use crate::engine::store::AnyStore;

struct HeapCollector {
    factory: Arc<HeapFactory>,
    /// A recording of a closure speaks only of the guests that it has seen running. One of the
    /// profiler speaks of all, as it may start in the middle of a call that it never hears of.
    extent: Extent,
    rate: Rate,
    /// Whether there is a state, without its lock.
    is_recording: AtomicBool,
    generations: AtomicU64,
    state: Mutex<Option<HeapState>>,
    tracked: Box<TrackedBlocks>,
    #[allow(clippy::vec_box, reason = "they move in and out as boxes")]
    spare_scratch: Mutex<Vec<Box<Scratch>>>,
}

impl HeapCollector {
    fn new(factory: Arc<HeapFactory>, extent: Extent) -> Self {
        Self {
            rate: Rate(factory.settings.rate),
            factory,
            extent,
            is_recording: AtomicBool::new(false),
            generations: AtomicU64::new(1),
            state: Mutex::default(),
            tracked: TrackedBlocks::new(),
            spare_scratch: Mutex::default(),
        }
    }

    fn export(&self, totals: Option<Totals>) -> Recorded {
        let (totals, guests) = (totals.unwrap_or_default(), self.factory.guests.copy());
        let ran = (self.extent == Extent::Closure).then(|| totals.guests_that_ran());
        let coverage = self.factory.coverage(&guests, ran.as_ref());
        let heap = RawHeap::new(
            totals,
            coverage,
            self.factory.allocators().clone(),
            self.rate,
            &guests,
        );
        Recorded {
            heap: Some(heap),
            ..Recorded::default()
        }
    }

    fn note_guest(&self, guest: GuestId) {
        if let Some(state) = &mut *lock(&self.state) {
            state.totals.guests.insert(guest);
        }
    }

    fn take_scratch(&self) -> Box<Scratch> {
        lock(&self.spare_scratch).pop().unwrap_or_default()
    }
}

impl Collector for HeapCollector {
    fn observe(
        self: Arc<Self>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Box<dyn Observation>, Error> {
        let store = StoreState::of(store, &self.factory);
        Ok(Box::new(HeapObservation::new(self, store, labels)))
    }

    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        let mut state = lock(&self.state);
        let generation = self.generations.fetch_add(1, Relaxed);
        self.tracked.reset(self.rate.0 == 0);
        *state = Some(HeapState::new(
            generation,
            self.rate,
            self.factory.common.max_stacks,
        ));
        self.is_recording.store(true, Relaxed);
        Ok(None)
    }

    fn snapshot(&self) -> Recorded {
        let totals = lock(&self.state).as_ref().map(|it| it.totals.clone());
        self.export(totals)
    }

    fn levels(&self, is_taken: bool) -> Option<Levels> {
        let state = &mut lock(&self.state);
        (state.as_mut()).map(|it| {
            if is_taken {
                it.take_levels()
            } else {
                it.levels()
            }
        })
    }

    fn stop(&self) -> Recorded {
        let mut guard = lock(&self.state);
        self.is_recording.store(false, Relaxed);
        self.tracked.reset(false);
        let state = guard.take();
        drop(guard);
        // A scratch keeps the guests that it has seen.
        lock(&self.spare_scratch).clear();
        self.export(state.map(|it| it.totals))
    }
}
