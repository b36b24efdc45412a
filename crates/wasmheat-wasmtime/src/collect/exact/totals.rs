//! Reading a store's counters into stacks.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_core::coverage::RawCoverage;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{LabelSet, Marker, NodeId, RawFrame, RawProfile};
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;
use wasmheat_rewrite::probes::abi::{self, edge, slot, timer};
use wasmheat_rewrite::probes::{Call, Counts, Target};
use wasmheat_wasm::FileOffset;

use super::ExactFactory;
use super::factory::{Function, Kind};
use super::memory::Arena;
use super::places::Places;
use super::store::StoreProbes;
use super::tree::{Link, Node, Tree};
use crate::engine::internals::fuel::ENTRY_FUEL;

/// Stacks times lines can be vast. Beyond this many, a stack's fuel is not split by line.
const MAX_LINES: usize = 4_000_000;

/// A copy of a store's counters. They only ever grow, so a recording is the difference of two.
#[derive(Default)]
pub(super) struct CounterSnapshot {
    heap: Vec<u64>,
    unanswered_calls: u64,
    coverage: RawCoverage,
}

impl CounterSnapshot {
    pub fn of(probes: &StoreProbes, factory: &ExactFactory) -> Self {
        Self::read(&probes.arena, &lock(&probes.tree), factory)
    }

    fn read(arena: &Arena, tree: &Tree, factory: &ExactFactory) -> Self {
        let mut counters = Self {
            heap: (abi::HEAP.start..tree.top)
                .step_by(8)
                .map(|address| arena.long(address))
                .collect(),
            unanswered_calls: arena.long(abi::SPARE_EDGE + edge::CALLS),
            coverage: factory.coverage(arena),
        };
        // A call that is still open gets its time so far.
        let (running, start) = (arena.word(abi::TIMER), arena.long(abi::TIMER_START));
        if let Some(time) =
            Self::position(running).and_then(|position| counters.heap.get_mut(position))
            && start != abi::NOT_TIMING
        {
            *time = time.wrapping_add(factory.stopwatch.ticks().saturating_sub(start));
        }
        counters
    }

    fn get(&self, address: u32) -> u64 {
        Self::position(address)
            .and_then(|position| self.heap.get(position))
            .copied()
            .unwrap_or(0)
    }

    fn position(address: u32) -> Option<usize> {
        Some(address.checked_sub(abi::HEAP.start)? as usize / 8)
    }
}

/// What has been read from any number of stores.
#[derive(Clone, Default)]
pub(super) struct Totals {
    raw: RawProfile,
    coverage: RawCoverage,
    recursive_calls: u64,
    calls_without_lines: u64,
    folded_calls: u64,
    lost_calls: u64,
}

impl Totals {
    /// Adds what a store has counted since `baseline`.
    pub fn add(
        &mut self,
        probes: &StoreProbes,
        baseline: &CounterSnapshot,
        labels: Option<LabelSet>,
        factory: &ExactFactory,
    ) {
        let tree = lock(&probes.tree);
        let now = CounterSnapshot::read(&probes.arena, &tree, factory);
        self.coverage.add(&now.coverage, &baseline.coverage);
        self.lost_calls += now
            .unanswered_calls
            .saturating_sub(baseline.unanswered_calls);
        let mut reader = Reader {
            factory,
            arena: &probes.arena,
            tree: &tree,
            now: &now,
            baseline,
            calls_from: HashMap::default(),
            nanoseconds_per_tick: factory.stopwatch.nanoseconds_per_tick(),
        };
        let mut entries = vec![0_u64; tree.nodes.len()];
        for edge in &tree.edges {
            let calls = reader.counter(edge.address + edge::CALLS);
            entries[edge.node as usize] += calls;
            *reader.calls_from.entry(edge.slot).or_default() += calls;
            self.recursive_calls += if edge.folds_recursion { calls } else { 0 };
        }

        let mut places = Places::new(&tree, labels, factory);
        for (node, entries) in tree.nodes.iter().zip(entries) {
            let caller = places.add(node, &mut self.raw);
            match node.link {
                Link::Folded => self.folded_calls += entries,
                Link::AnyCall(_) | Link::AnyPath(_) => self.calls_without_lines += entries,
                _ => {}
            }
            if let Some(function) = tree.function(node) {
                reader.add_node(&mut self.raw, caller, node, function, entries);
            }
        }
    }

    pub fn finish(mut self, factory: &ExactFactory) -> Recorded {
        if factory.common.event == Event::Coverage {
            return Recorded {
                coverage: Some(self.coverage),
                ..Recorded::default()
            };
        }
        let stacks = factory.common.max_stacks;
        let notes = [
            (self.recursive_calls, "recursive calls were folded into an outer call of the same function, so their stacks are shorter than they were, and totals stay exact".to_owned()),
            (self.calls_without_lines, "calls lie on the first line of a caller and not in the functions that are inlined there, as the stacks of call sites were too many; raise --max-stacks to keep more of them".to_owned()),
            (self.folded_calls, format!("calls were folded under [folded], as their stacks were too deep, too large or more than {stacks}, and totals stay exact")),
            (self.lost_calls, "calls and their cost are missing; leave the store's call hook alone while it is observed, and compile every module with the same profiler".to_owned()),
        ];
        let notes = notes.into_iter().filter(|(calls, _)| *calls > 0);
        self.raw
            .notes
            .extend(notes.map(|(calls, note)| format!("{calls} {note}")));
        if self.raw.values().len() >= MAX_LINES {
            (self.raw.notes).push(format!("beyond {MAX_LINES} lines in all stacks, fuel was folded onto the first line of its function"));
        }
        let guests = self.raw.guests().collect();
        self.raw.notes.extend(factory.notes(&guests));
        self.raw.into()
    }
}

struct Reader<'a> {
    factory: &'a ExactFactory,
    arena: &'a Arena,
    tree: &'a Tree,
    now: &'a CounterSnapshot,
    baseline: &'a CounterSnapshot,
    /// For each slot, the calls from it that entered a function with probes.
    calls_from: HashMap<u32, u64, RandomState>,
    nanoseconds_per_tick: f64,
}

impl Reader<'_> {
    fn counter(&self, address: u32) -> u64 {
        self.now
            .get(address)
            .saturating_sub(self.baseline.get(address))
    }

    fn add_node(
        &self,
        raw: &mut RawProfile,
        caller: NodeId,
        node: &Node,
        function: &Function,
        entries: u64,
    ) {
        let (guest, start) = match function.kind {
            Kind::Body { guest, start, .. } => {
                (self.factory.guest_of(function).unwrap_or(guest), start)
            }
            Kind::Instantiation { fuel } => {
                return raw.add_child(
                    caller,
                    RawFrame::Marker(Marker::Instantiation),
                    [0, fuel.saturating_mul(entries)],
                );
            }
        };
        let is_timing = self.factory.common.event == Event::Calls;
        let counts = Counts::new(&function.layout, entries, |at| {
            self.counter(node.address + at)
        });
        let mut own = if is_timing {
            self.time(node.address, entries)
        } else {
            entries * ENTRY_FUEL
        };

        for (position, call) in function
            .layout
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.target != Target::Defined)
        {
            let slot = self.tree.slot_address(node, position);
            let made = if is_timing {
                self.counter(slot + slot::CALLS)
            } else {
                counts.get(call.count)
            };
            let calls = self.host_calls(call, slot, made);
            let time = if is_timing {
                self.time(slot + slot::HOST_TIMER, calls)
            } else {
                0
            };
            // A host call that began before the recording has time and no count.
            if calls > 0 || time > 0 && !self.calls_from.contains_key(&slot) {
                let site = raw.child(caller, RawFrame::Wasm(guest, FileOffset(call.offset)));
                raw.add_child(site, RawFrame::Exit, [calls, time]);
            } else {
                own += time;
            }
        }
        let has_room_for_lines = raw.values().len() < MAX_LINES;
        for charge in function.charges_by_line() {
            let fuel = charge.fuel.saturating_mul(counts.get(charge.count));
            match has_room_for_lines {
                true => raw.add_child(
                    caller,
                    RawFrame::Wasm(guest, FileOffset(charge.offset)),
                    [0, fuel],
                ),
                false => own = own.saturating_add(fuel),
            }
        }
        raw.add_child(caller, RawFrame::Wasm(guest, start), [entries, own]);
    }

    /// Of the calls made from a slot, those that entered no function with probes went to the host.
    fn host_calls(&self, call: &Call, slot: u32, made: u64) -> u64 {
        let last_edge = self.arena.word(slot + slot::EDGE);
        let has_untracked_callees =
            last_edge != 0 && self.arena.word(last_edge.wrapping_add(edge::SLOT)) != slot;
        // A call through a table that trapped has entered nothing either.
        let is_doubtful = has_untracked_callees
            || call.target == Target::Dynamic && self.arena.word(slot + slot::HAS_SEEN_HOST) == 0;
        match is_doubtful {
            true => 0,
            false => made.saturating_sub(self.calls_from.get(&slot).copied().unwrap_or(0)),
        }
    }

    /// A timer's nanoseconds, less the probes' own, and scaled up from the intervals timed.
    fn time(&self, address: u32, calls: u64) -> u64 {
        let ratio = self.factory.settings.sample_ratio;
        let overhead = self.factory.overhead.get().copied().unwrap_or_default();
        let intervals = self.counter(address + timer::INTERVALS) as f64;
        let exits = intervals.min(calls as f64 * ratio);
        let measured = self.counter(address + timer::TIME) as f64 * self.nanoseconds_per_tick;
        let own =
            measured - exits * overhead.before_exit - (intervals - exits) * overhead.before_entry;
        (own / ratio).round() as u64
    }
}
