//! Reading one node's counters into raw stacks.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_rewrite::probes::abi::{self, leaf, record, slot, timer};
use wasmheat_rewrite::probes::{Call, Counts, ENTRY_FUEL, Target};

use super::function::{Function, Functions, Kind};
use super::image::Image;
use crate::raw::{NodeId, RawFrame, RawProfile};

/// Stacks times lines can be vast. Beyond this many, a stack's fuel is not split by line.
pub(super) const MAX_LINES: usize = 4_000_000;

/// How timers become nanoseconds.
#[derive(Clone, Copy)]
pub struct Timing {
    /// The share of the intervals that was timed.
    pub sample_ratio: f64,
    /// Of the clock that the probes have read.
    pub nanoseconds_per_tick: f64,
    /// What to take out of each interval.
    pub overhead: Overhead,
}

/// The nanoseconds that probes add to an interval, by the probe that ends it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overhead {
    /// If that is a callee's entry.
    pub before_entry: f64,
    /// If that is the function's own exit.
    pub before_exit: f64,
}

/// What tells the calls of the host from other calls through the same instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// A call hook marks the slots that have reached the host.
    Store,
    /// Every import is the host's.
    Standalone,
    /// So it is here, and nothing is known of calls through a table.
    WithoutTree,
}

pub(super) struct Reader<'a> {
    pub now: &'a Image,
    pub baseline: &'a Image,
    pub timing: Option<Timing>,
    pub source: Source,
    /// For each slot, the calls from it that entered a function with probes.
    pub calls_from: HashMap<u32, u64, RandomState>,
}

impl Reader<'_> {
    pub fn counter(&self, address: u32) -> u64 {
        (self.now.long(address)).saturating_sub(self.baseline.long(address))
    }

    pub fn add_node(
        &self,
        raw: &mut RawProfile,
        caller: NodeId,
        node: u32,
        function: &Function,
        entries: u64,
    ) {
        if let Kind::Instantiation { fuel } = function.kind {
            return raw.add_child(
                caller,
                function.frame(None),
                [0, fuel.saturating_mul(entries)],
            );
        }
        let counts = Counts::new(&function.layout, entries, |at| self.counter(node + at));
        let mut own = match self.timing {
            Some(timing) => self.time(timing, node + record::HEADER_BYTES, entries),
            None => entries.saturating_mul(ENTRY_FUEL),
        };

        for call in (function.layout.calls.iter()).filter(|call| call.target.may_be_host()) {
            let slot = node + call.slot;
            let made = match self.timing {
                Some(_) => self.counter(slot::calls(slot)),
                None => counts.get(call.count),
            };
            let calls = self.host_calls(call, slot, made);
            let time =
                (self.timing).map_or(0, |timing| self.time(timing, slot::host_timer(slot), calls));
            // A host call that began before the recording has time and no count.
            if calls > 0 || time > 0 && !self.calls_from.contains_key(&slot) {
                let site = raw.child(caller, function.frame(Some(call.offset)));
                raw.add_child(site, RawFrame::Exit, [calls, time]);
            } else {
                own = own.saturating_add(time);
            }
        }
        let has_room_for_lines = raw.values().len() < MAX_LINES;
        function.for_each_line(
            |count| counts.get(count),
            |offset, fuel| match has_room_for_lines {
                true => raw.add_child(caller, function.frame(Some(offset)), [0, fuel]),
                false => own = own.saturating_add(fuel),
            },
        );
        raw.add_child(caller, function.frame(None), [entries, own]);
    }

    /// Adds the leaves whose counters lie in a node.
    pub fn add_leaves(
        &self,
        raw: &mut RawProfile,
        caller: NodeId,
        node: u32,
        function: &Function,
        functions: Functions<'_>,
    ) {
        let Kind::Body { index, .. } = function.kind else {
            return;
        };
        let id_of_index_0 = self.now.word(node + record::FUNCTION).wrapping_sub(index);
        for call in &function.layout.calls {
            let slot = node + (call.slot & !abi::TAIL);
            if let Target::Leaf(callee) = call.target
                && let entries @ 1.. = self.counter(slot + leaf::CALLS)
                && let Some(callee) = functions(id_of_index_0.wrapping_add(callee))
            {
                let site = match call.is_tail {
                    true => caller,
                    false => raw.child(caller, function.frame(Some(call.offset))),
                };
                self.add_node(raw, site, slot, &callee, entries);
            }
        }
    }

    /// Of the calls made from a slot, those that entered no function with probes went to the host.
    fn host_calls(&self, call: &Call, slot: u32, made: u64) -> u64 {
        match (self.source, call.target) {
            _ if made == 0 => return 0,
            (Source::Standalone | Source::WithoutTree, Target::Import) => return made,
            (Source::WithoutTree, _) => return 0,
            _ => {}
        }
        let last_edge = self.now.word(slot);
        let has_untracked_callees =
            last_edge != 0 && self.now.word(last_edge.wrapping_add(record::KEY)) != slot;
        // A call through a table that trapped has entered nothing either.
        let is_doubtful = has_untracked_callees
            || self.source == Source::Store
                && call.target == Target::Dynamic
                && self.now.word(slot::has_seen_host(slot)) == 0;
        match is_doubtful {
            true => 0,
            false => made.saturating_sub(self.calls_from.get(&slot).copied().unwrap_or(0)),
        }
    }

    /// A timer's nanoseconds, less the probes' own, and scaled up from the intervals timed.
    fn time(&self, timing: Timing, address: u32, calls: u64) -> u64 {
        let (ratio, overhead) = (timing.sample_ratio, timing.overhead);
        let intervals = self.counter(address + timer::INTERVALS) as f64;
        let exits = intervals.min(calls as f64 * ratio);
        let measured = self.counter(address + timer::TIME) as f64 * timing.nanoseconds_per_tick;
        let own =
            measured - exits * overhead.before_exit - (intervals - exits) * overhead.before_entry;
        (own / ratio).round() as u64
    }
}
