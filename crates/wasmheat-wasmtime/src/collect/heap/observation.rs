//! Turning what the hooks are told into entries in the heap's state.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use wasmheat_core::heap::{AllocationSite, HeapState, LastStack, MemoryKey, TrackedBlocks};
use wasmheat_core::sync::lock;
use wasmheat_rewrite::heap::UNKNOWN_BLOCK;
use wasmheat_symbols::languages::{Outcome, Trigger};

use super::stack::{AtAllocator, Call, Caller, Walker};
use super::store::StoreState;
use super::{HeapCollector, hooks};
use crate::collect::{Extent, Labelling, Observation, Work};
use crate::engine::internals::context::LinearMemory;

/// No allocator's own calls nest deeper.
const ALLOCATOR_DEPTH: usize = 64;

pub(super) struct HeapObservation {
    collector: Arc<HeapCollector>,
    store: Arc<StoreState>,
    labels: Labelling,
    /// Many observations never need one.
    scratch: Option<Box<Scratch>>,
    /// An allocator that calls another to free a block reports it twice.
    last_freed: (usize, u64),
    /// The contexts of the instances that have reported an entry.
    entered: Vec<usize>,
}

/// What is kept from one event to the next, and from one observation to the next.
#[derive(Default)]
pub(super) struct Scratch {
    walker: Walker,
    random: fastrand::Rng,
    last_stack: LastStack,
    /// The recording that was told of `measured`.
    generation: u64,
    /// The memory that was measured last, and its length.
    measured: (MemoryKey, usize),
}

/// What an allocator was asked for and has answered. A block of 0 is none.
#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub block: u64,
    pub size: u64,
    pub old: u64,
}

impl Observation for HeapObservation {
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()> {
        hooks::listen(self, || work(waker))
    }
}

impl HeapObservation {
    pub(super) fn new(
        collector: Arc<HeapCollector>,
        store: Arc<StoreState>,
        labels: Labelling,
    ) -> Self {
        Self {
            collector,
            store,
            labels,
            scratch: None,
            last_freed: (0, 0),
            entered: Vec::new(),
        }
    }

    pub(super) fn tracked(&self) -> &TrackedBlocks {
        &self.collector.tracked
    }

    /// Returns the guest's next countdown.
    #[inline]
    pub(super) fn allocated(
        &mut self,
        caller: &Caller,
        countdown: u64,
        Allocation { block, size, old }: Allocation,
    ) -> u64 {
        let memory = caller.memory();
        let key = self.key(memory);
        let collector = &self.collector;
        if !collector.is_recording.load(Relaxed) {
            return 0;
        }
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        let (is_picked, countdown) = collector.rate.pick(countdown, size, &mut scratch.random);
        let length = memory.length as u64;
        let is_block = block != 0 && block <= length && size <= length - block;
        let has_succeeded = is_block || block == UNKNOWN_BLOCK && size <= u32::MAX.into();
        let frees_old = old != 0 && (has_succeeded || size == 0);
        let max_depth = collector.factory.common.max_depth;
        let is_counted = is_picked
            && has_succeeded
            && !(scratch.walker).walk(
                &caller.call,
                &collector.factory,
                max_depth,
                AtAllocator::GiveUp,
            )
            && scratch
                .walker
                .restack(caller, Trigger::Allocation, max_depth)
                != Outcome::Nested;
        if !is_counted && !frees_old && scratch.measured == (key, memory.length) {
            return countdown;
        }

        let Some(state) = &mut *lock(&collector.state) else {
            return 0;
        };
        scratch.catch_up(state, (key, memory.length), collector, &self.store);
        if frees_old {
            state.free(key, old, &collector.tracked);
        }
        if is_counted {
            self.last_freed = (0, 0);
            let site = scratch.site(state, &self.labels).of_size(size);
            let address = is_block.then_some((key, block));
            state.allocate(site, size, address, &collector.tracked);
        }
        countdown
    }

    /// Counts an object of the GC proposal. Returns the guest's next countdown.
    #[inline]
    pub(super) fn constructed(&mut self, call: &Call, countdown: u64, size: u64) -> u64 {
        let collector = &self.collector;
        if !collector.is_recording.load(Relaxed) {
            return 0;
        }
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        let (is_picked, countdown) = collector.rate.pick(countdown, size, &mut scratch.random);
        let max_depth = collector.factory.common.max_depth;
        if is_picked
            && !(scratch.walker).walk(call, &collector.factory, max_depth, AtAllocator::GiveUp)
            && let Some(state) = &mut *lock(&collector.state)
        {
            let site = scratch.site(state, &self.labels).of_size(size);
            state.allocate(site, size, None, &collector.tracked);
        }
        countdown
    }

    #[inline]
    pub(super) fn freed(&mut self, memory: &LinearMemory, block: u64) {
        if block != 0
            && std::mem::replace(&mut self.last_freed, (memory.id, block)) != (memory.id, block)
            && let Some(state) = &mut *lock(&self.collector.state)
        {
            state.free(self.key(memory), block, &self.collector.tracked);
        }
    }

    pub(super) fn grown(&mut self, caller: &Caller, bytes: u64, is_granted: bool) {
        let memory = caller.memory();
        let key = self.key(memory);
        let collector = &self.collector;
        if bytes == 0 || !collector.is_recording.load(Relaxed) {
            return;
        }
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        let max_depth = collector.factory.common.max_depth;
        let is_for_allocator = (scratch.walker).walk(
            &caller.call,
            &collector.factory,
            max_depth,
            AtAllocator::StartAgain,
        );
        // A language's runtime is the allocator of all that it grows.
        let outcome = (scratch.walker).restack(caller, Trigger::Growth, max_depth);
        let is_for_allocator = is_for_allocator || outcome != Outcome::Idle;
        let Some(state) = &mut *lock(&collector.state) else {
            return;
        };
        scratch.catch_up(state, (key, memory.length), collector, &self.store);
        if is_granted {
            let mut site = scratch.site(state, &self.labels);
            site.allocator = site.allocator.filter(|_| is_for_allocator);
            state.grow(site, bytes);
        } else {
            state.totals.refused = (state.totals.refused.0 + 1, bytes);
        }
    }

    /// Returns whether the guest now counts as having run that code outside its allocators.
    pub(super) fn tripped(&mut self, caller: &Caller, tripwire: u64) -> bool {
        let collector = &self.collector;
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        let walker = &mut scratch.walker;
        // An allocator may reach its own code through a pointer, which the survey cannot follow.
        let is_nested = walker.walk(
            &caller.call,
            &collector.factory,
            ALLOCATOR_DEPTH,
            AtAllocator::GiveUp,
        );
        let Some(id) = walker.innermost_guest().filter(|_| !is_nested) else {
            return false;
        };
        if let Some(heap) = collector.factory.heap_of(id) {
            heap.analysis.note_tripwire(tripwire);
        }
        collector.note_guest(id);
        true
    }

    /// Whether an instance's entry is news to a recording that tells its guests from the others.
    #[inline]
    pub(super) fn is_new_instance(&mut self, context: usize) -> bool {
        let is_new = self.collector.extent == Extent::Closure && !self.entered.contains(&context);
        self.entered.extend(is_new.then_some(context));
        is_new
    }

    pub(super) fn entered(&mut self, caller: &Caller) {
        let collector = &self.collector;
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        (scratch.walker).walk(&caller.call, &collector.factory, 1, AtAllocator::GiveUp);
        if let Some(id) = scratch.walker.innermost_guest() {
            collector.note_guest(id);
        }
    }

    pub(super) fn deepened(&self, bytes: u64) {
        self.store.deepen(bytes);
        if let Some(state) = &mut *lock(&self.collector.state) {
            state.totals.stack_bytes = state.totals.stack_bytes.max(bytes);
        }
    }

    fn key(&self, memory: &LinearMemory) -> MemoryKey {
        (Arc::as_ptr(&self.store).addr(), memory.id)
    }
}

impl Drop for HeapObservation {
    fn drop(&mut self) {
        if let Some(mut scratch) = self.scratch.take() {
            scratch.measured = Default::default();
            let mut spare = lock(&self.collector.spare_scratch);
            spare.extend(self.collector.is_recording.load(Relaxed).then_some(scratch));
        }
    }
}

impl Scratch {
    /// That of the last walk.
    #[inline]
    fn site(&mut self, state: &mut HeapState, labels: &Labelling) -> AllocationSite {
        state.site(&self.walker.frames, labels.current(), &mut self.last_stack)
    }

    /// Tells the state of the memory's length, unless it knows that.
    #[inline]
    fn catch_up(
        &mut self,
        state: &mut HeapState,
        measured: (MemoryKey, usize),
        collector: &Arc<HeapCollector>,
        store: &StoreState,
    ) {
        if (self.generation, self.measured) == (state.generation, measured) {
            return;
        }
        (self.generation, self.measured) = (state.generation, measured);
        let (key, length) = measured;
        if state.measure(key, length as u64) {
            store.note_memory(collector, key.1);
            let totals = &mut state.totals;
            totals.stack_bytes = totals.stack_bytes.max(store.stack_bytes.load(Relaxed));
        }
    }
}
