//! One call of `observe`: turning what the hooks are told into entries in the ledger.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wasmheat_rewrite::heap::UNKNOWN_BLOCK;
use wasmheat_symbols::languages::{Moment, Outcome};

use super::ledger::{Ledger, MemoryKey, Site};
use super::stack::{AtAllocator, Caller, Walker};
use super::tenancy::Tenancy;
use super::tracked::Tracked;
use super::{Collector, Scope, hooks};
use crate::instance::LinearMemory;
use crate::labels::LabelSet;
use crate::raw::{NodeId, PackedFrame, RawFrame};
use crate::sync::lock;

/// No allocator's own calls nest deeper.
const ALLOCATOR_DEPTH: usize = 64;

pub(crate) struct Visit {
    collector: Arc<Collector>,
    tenancy: Arc<Tenancy>,
    labels: Option<LabelSet>,
    /// Many visits never need one.
    scratch: Option<Box<Scratch>>,
    /// An allocator that calls another to free a block reports it twice.
    last_freed: (usize, u64),
    /// The contexts of the instances that have reported an entry.
    entered: Vec<usize>,
}

/// What is kept from one event to the next, and from one visit to the next.
#[derive(Default)]
pub(super) struct Scratch {
    walker: Walker,
    random: fastrand::Rng,
    /// The ledger that the rest is about.
    generation: u64,
    /// The last stack, outermost first. The next usually shares most of it.
    path: Vec<(PackedFrame, NodeId)>,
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

/// Polls `future` inside the visit, if there is one.
pub(crate) async fn watch<F: Future>(mut visit: Option<Visit>, future: F) -> F::Output {
    let mut future = pin!(future);
    let poll = poll_fn(|context| match &mut visit {
        Some(visit) => visit.run(|| future.as_mut().poll(context)),
        None => future.as_mut().poll(context),
    });
    poll.await
}

impl Visit {
    pub(super) fn new(
        collector: Arc<Collector>,
        tenancy: Arc<Tenancy>,
        labels: Option<LabelSet>,
    ) -> Self {
        Self {
            collector,
            tenancy,
            labels,
            scratch: None,
            last_freed: (0, 0),
            entered: Vec::new(),
        }
    }

    /// Runs one stretch of the visit, all of it on this thread.
    pub fn run<R>(&mut self, work: impl FnOnce() -> R) -> R {
        hooks::listen(self, work)
    }

    pub(super) fn tracked(&self) -> &Tracked {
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
        let max_depth = collector.programs.settings.max_depth;
        let is_counted = is_picked
            && has_succeeded
            && !(scratch.walker).walk(caller, &collector.guests, max_depth, AtAllocator::GiveUp)
            && scratch
                .walker
                .restack(caller, Moment::Allocation, max_depth)
                != Outcome::Nested;
        if !is_counted && !frees_old && scratch.measured == (key, memory.length) {
            return countdown;
        }

        let Some(ledger) = &mut *lock(&collector.ledger) else {
            return 0;
        };
        scratch.catch_up(ledger, (key, memory.length), collector, &self.tenancy);
        if frees_old {
            ledger.free(key, old, &collector.tracked);
        }
        if is_counted {
            self.last_freed = (0, 0);
            let mut site = scratch.site(ledger, self.labels);
            site.size_class = Some((u64::BITS - size.saturating_sub(1).leading_zeros()) as u8);
            let address = is_block.then_some((key, block));
            ledger.allocate(site, size, address, &collector.tracked);
        }
        countdown
    }

    #[inline]
    pub(super) fn freed(&mut self, memory: &LinearMemory, block: u64) {
        if block != 0
            && std::mem::replace(&mut self.last_freed, (memory.id, block)) != (memory.id, block)
            && let Some(ledger) = &mut *lock(&self.collector.ledger)
        {
            ledger.free(self.key(memory), block, &self.collector.tracked);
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
        let max_depth = collector.programs.settings.max_depth;
        let is_for_allocator = (scratch.walker).walk(
            caller,
            &collector.guests,
            max_depth,
            AtAllocator::StartAgain,
        );
        // A language's runtime is the allocator of all that it grows.
        let outcome = (scratch.walker).restack(caller, Moment::Growth, max_depth);
        let is_for_allocator = is_for_allocator || outcome != Outcome::Idle;
        let Some(ledger) = &mut *lock(&collector.ledger) else {
            return;
        };
        scratch.catch_up(ledger, (key, memory.length), collector, &self.tenancy);
        if is_granted {
            let mut site = scratch.site(ledger, self.labels);
            site.allocator = site.allocator.filter(|_| is_for_allocator);
            ledger.grow(site, bytes);
        } else {
            ledger.totals.refused = (ledger.totals.refused.0 + 1, bytes);
        }
    }

    /// Returns whether the guest now counts as having run that code outside its allocators.
    pub(super) fn tripped(&mut self, caller: &Caller, tripwire: u64) -> bool {
        let collector = &self.collector;
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        let walker = &mut scratch.walker;
        // An allocator may reach its own code through a pointer, which the survey cannot follow.
        let is_nested = walker.walk(
            caller,
            &collector.guests,
            ALLOCATOR_DEPTH,
            AtAllocator::GiveUp,
        );
        let Some((id, guest)) = walker.innermost_guest().filter(|_| !is_nested) else {
            return false;
        };
        guest.heap.suspects.note_run(tripwire);
        collector.note_guest(id);
        true
    }

    /// Whether an instance's entry is news to a recording that tells its guests from the others.
    #[inline]
    pub(super) fn is_new_instance(&mut self, context: usize) -> bool {
        let is_new = self.collector.scope == Scope::Closure && !self.entered.contains(&context);
        self.entered.extend(is_new.then_some(context));
        is_new
    }

    pub(super) fn entered(&mut self, caller: &Caller) {
        let collector = &self.collector;
        let scratch = self.scratch.get_or_insert_with(|| collector.take_scratch());
        (scratch.walker).walk(caller, &collector.guests, 1, AtAllocator::GiveUp);
        if let Some((id, _)) = scratch.walker.innermost_guest() {
            collector.note_guest(id);
        }
    }

    pub(super) fn deepened(&self, bytes: u64) {
        self.tenancy.deepen(bytes);
        if let Some(ledger) = &mut *lock(&self.collector.ledger) {
            ledger.totals.stack_bytes = ledger.totals.stack_bytes.max(bytes);
        }
    }

    fn key(&self, memory: &LinearMemory) -> MemoryKey {
        (Arc::as_ptr(&self.tenancy).addr(), memory.id)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(mut scratch) = self.scratch.take() {
            scratch.measured = Default::default();
            let mut spare = lock(&self.collector.spare_scratch);
            spare.extend(self.collector.is_recording.load(Relaxed).then_some(scratch));
        }
    }
}

impl Scratch {
    /// Drops what was about an earlier ledger, and tells this one of the memory's length.
    #[inline]
    fn catch_up(
        &mut self,
        ledger: &mut Ledger,
        measured: (MemoryKey, usize),
        collector: &Arc<Collector>,
        tenancy: &Tenancy,
    ) {
        if (self.generation, self.measured) == (ledger.generation, measured) {
            return;
        }
        if std::mem::replace(&mut self.generation, ledger.generation) != ledger.generation {
            self.path.clear();
        }
        self.measured = measured;
        let (key, length) = measured;
        if ledger.measure(key, length as u64) {
            tenancy.note_memory(collector, key.1);
            let totals = &mut ledger.totals;
            totals.stack_bytes = totals.stack_bytes.max(tenancy.stack_bytes.load(Relaxed));
        }
    }

    /// The site of the last walk, whose first frame is the allocator's.
    #[inline]
    fn site(&mut self, ledger: &mut Ledger, labels: Option<LabelSet>) -> Site {
        (self.walker.frames).extend(labels.map(|set| PackedFrame::from(RawFrame::Labels(set))));
        let (allocator, frames) = match self.walker.frames.split_first() {
            Some((allocator, frames)) => (Some(*allocator), frames),
            None => (None, &[][..]),
        };
        let pairs = self.path.iter().zip(frames.iter().rev());
        let shared = pairs
            .take_while(|((known, _), frame)| known == *frame)
            .count();
        self.path.truncate(shared);
        let mut stack = self.path.last().map_or(NodeId::ROOT, |(_, node)| *node);
        for frame in frames.iter().rev().skip(shared) {
            let Some(node) = ledger.child(stack, *frame) else {
                stack = ledger.folded(frames[0].into(), labels);
                break;
            };
            stack = node;
            self.path.push((*frame, node));
        }
        Site {
            stack,
            allocator,
            size_class: None,
        }
    }
}
