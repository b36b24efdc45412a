//! Heap profiles: probes in a guest's allocators call straight into the host, which takes the stack.
//!
//! [`wasmheat_rewrite::heap`] describes the probes.

mod allocator_map;
mod allocators;
mod blocks;
mod gates;
mod hooks;
mod ledger;
mod programs;
mod raw;
mod sampling;
mod stack;
mod summary;
mod survey;
mod tenancy;
mod tracked;
mod trial;
mod visit;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wasmtime::Store;

pub(crate) use self::allocators::check_description;
use self::ledger::{Ledger, Totals};
pub(crate) use self::programs::{Probed, Programs, configure};
pub(crate) use self::raw::RawHeap;
use self::sampling::Rate;
pub use self::summary::{Allocations, HeapSummary};
pub(crate) use self::summary::{SIZE_LABEL, add_memory_sample};
use self::tenancy::Tenancy;
use self::tracked::Tracked;
pub(crate) use self::visit::watch;
use self::visit::{Scratch, Visit};
use crate::guests::Guests;
use crate::labels::LabelSet;
use crate::sync::lock;

pub(crate) struct Collector {
    programs: Arc<Programs>,
    guests: Arc<Guests>,
    rate: Rate,
    /// Whether there is a ledger, without its lock.
    is_recording: AtomicBool,
    generations: AtomicU64,
    /// One for all stores, so that they have one peak.
    ledger: Mutex<Option<Ledger>>,
    tracked: Box<Tracked>,
    #[allow(clippy::vec_box, reason = "they move in and out as boxes")]
    spare_scratch: Mutex<Vec<Box<Scratch>>>,
}

impl Collector {
    pub fn new(programs: &Arc<Programs>, guests: &Arc<Guests>) -> Arc<Self> {
        Arc::new(Self {
            programs: programs.clone(),
            guests: guests.clone(),
            rate: Rate(programs.settings.heap_rate),
            is_recording: AtomicBool::new(false),
            generations: AtomicU64::new(1),
            ledger: Mutex::default(),
            tracked: Tracked::new(),
            spare_scratch: Mutex::default(),
        })
    }

    pub fn visit<T>(self: &Arc<Self>, store: &mut Store<T>, labels: Option<LabelSet>) -> Visit {
        Visit::new(self.clone(), Tenancy::of(store, self), labels)
    }

    pub fn start(&self) {
        let mut ledger = lock(&self.ledger);
        let generation = self.generations.fetch_add(1, Relaxed);
        self.tracked.reset(self.rate.0 == 0);
        *ledger = Some(Ledger::new(
            generation,
            self.rate,
            self.programs.settings.max_stacks,
        ));
        self.is_recording.store(true, Relaxed);
    }

    pub fn snapshot(&self) -> RawHeap {
        let totals = lock(&self.ledger).as_ref().map(|it| it.totals.clone());
        self.export(totals.unwrap_or_default())
    }

    pub fn stop(&self) -> RawHeap {
        let mut guard = lock(&self.ledger);
        self.is_recording.store(false, Relaxed);
        self.tracked.reset(false);
        let ledger = guard.take();
        drop(guard);
        // Each keeps the guests that it has seen.
        lock(&self.spare_scratch).clear();
        self.export(ledger.map(|it| it.totals).unwrap_or_default())
    }

    fn export(&self, totals: Totals) -> RawHeap {
        let guests = self.guests.read().clone();
        RawHeap::new(totals, self.programs.coverage(&guests), self.rate, &guests)
    }

    fn take_scratch(&self) -> Box<Scratch> {
        lock(&self.spare_scratch).pop().unwrap_or_default()
    }
}
