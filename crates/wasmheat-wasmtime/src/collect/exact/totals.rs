//! Reading the counters of stores.

use wasmheat_core::coverage::RawCoverage;
use wasmheat_core::event::Event;
use wasmheat_core::exact::{self, Image, Reading};
use wasmheat_core::raw::LabelSet;
use wasmheat_core::resolve::Recorded;
use wasmheat_rewrite::probes::abi::{self, record, timer};

use super::ExactFactory;
use super::memory::Arena;

/// A copy of a store's counters. They only ever grow, so a recording is the difference of two.
#[derive(Default)]
pub(super) struct CounterSnapshot {
    tree: Image,
    /// The calls that found the probe memory used up.
    spare_calls: u64,
    lost_hooks: u64,
    coverage: RawCoverage,
}

impl CounterSnapshot {
    pub fn of(arena: &Arena, factory: &ExactFactory) -> Self {
        let records = abi::HEAP.start..arena.word(abi::TOP).min(abi::HEAP.end);
        let mut tree = Image::new(records.start, records.len() / 8);
        (records.step_by(8)).for_each(|address| tree.add(address, arena.long(address)));
        // A call that is still open gets its time so far.
        let (running, start) = (arena.word(abi::TIMER), arena.long(abi::TIMER_START));
        if start != abi::NOT_TIMING {
            tree.add(
                running.wrapping_add(timer::TIME),
                factory.stopwatch.ticks().saturating_sub(start),
            );
        }
        Self {
            tree,
            spare_calls: arena.long(abi::SPARE_EDGE + record::CALLS),
            lost_hooks: arena.long(abi::LOST_HOOKS),
            coverage: factory.coverage(arena),
        }
    }
}

/// What has been read from any number of stores.
#[derive(Clone, Default)]
pub(super) struct Totals {
    stacks: exact::Totals,
    has_lost_a_hook: bool,
    /// Whether a store was observed with other labels than at first.
    pub has_lost_labels: bool,
    coverage: RawCoverage,
}

impl Totals {
    /// Adds what a store has counted since `baseline`.
    pub fn add(
        &mut self,
        arena: &Arena,
        baseline: &CounterSnapshot,
        labels: Option<LabelSet>,
        factory: &ExactFactory,
    ) {
        let now = CounterSnapshot::of(arena, factory);
        self.coverage.add(&now.coverage, &baseline.coverage);
        self.stacks.lost_calls += now.spare_calls.saturating_sub(baseline.spare_calls);
        self.has_lost_a_hook |= now.lost_hooks > baseline.lost_hooks;
        let reading = Reading {
            now: &now.tree,
            baseline: &baseline.tree,
            labels,
            timing: factory.timing(),
        };
        self.stacks.add_store(&reading, &|id| factory.function(id));
    }

    pub fn finish(self, factory: &ExactFactory) -> Recorded {
        if factory.common.event == Event::Coverage {
            return Recorded {
                coverage: Some(self.coverage),
                ..Recorded::default()
            };
        }
        let mut raw = self.stacks.finish(factory.common.max_stacks);
        let guests = raw.guests().collect();
        raw.notes.extend(factory.notes(&guests));
        raw.notes.extend(self.has_lost_a_hook.then(|| {
            "a store's call hook was replaced, so times and the stacks of calls from the host may be \
             wrong; leave the hook alone while the store is observed".to_owned()
        }));
        raw.notes.extend(self.has_lost_labels.then(|| {
            "some labels are missing, as an exact profile gives a store those of its first \
             observation; use a store for each set of labels, or Profiler::profile for each call"
                .to_owned()
        }));
        raw.into()
    }
}
