//! Heap profiles: probes in a guest's allocators call straight into the host, which takes the stack.
//!
//! [`wasmheat_rewrite::heap`] describes the probes.

mod allocator_map;
mod allocators;
mod blocks;
mod call_graph;
mod coverage;
mod gates;
mod hooks;
mod inlining;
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
mod unseen_heaps;
mod visit;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wasmtime::Store;

pub(crate) use self::allocators::{Catalogue, check_description};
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
use crate::guests::{GuestId, Guests};
use crate::labels::LabelSet;
use crate::sync::lock;

/// Which guests a recording speaks of, in its notes and its choice of sample types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Those that it has seen running. It covers whole calls, so it sees each guest that has a note.
    Closure,
    /// All of the profiler's. It may start in the middle of a call that it never hears of.
    Profiler,
}

pub(crate) struct Collector {
    scope: Scope,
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
    pub fn new(programs: &Arc<Programs>, guests: &Arc<Guests>, scope: Scope) -> Arc<Self> {
        Arc::new(Self {
            scope,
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
        let ran = (self.scope == Scope::Closure).then(|| totals.guests_that_ran());
        let coverage = self.programs.coverage(&guests, ran.as_ref());
        let catalogue = self.programs.catalogue().clone();
        RawHeap::new(totals, coverage, catalogue, self.rate, &guests)
    }

    fn note_guest(&self, guest: GuestId) {
        if let Some(ledger) = &mut *lock(&self.ledger) {
            ledger.totals.guests.insert(guest);
        }
    }

    fn take_scratch(&self) -> Box<Scratch> {
        lock(&self.spare_scratch).pop().unwrap_or_default()
    }
}
