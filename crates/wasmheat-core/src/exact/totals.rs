//! Adding images up.

use std::collections::HashMap;

use wasmheat_rewrite::probes::abi::record;

use super::function::{Function, Functions};
use super::image::Image;
use super::places::Places;
use super::reader::{MAX_LINES, Reader, Source, Timing};
use super::tree::{Link, Owner, Tree};
use crate::raw::{LabelSet, Marker, NodeId, RawFrame, RawProfile};

/// A store's counters at two times. They only ever grow, so a recording is the difference.
pub struct Reading<'a> {
    /// At its end.
    pub now: &'a Image,
    /// At its start.
    pub baseline: &'a Image,
    /// Those of the store's stacks, but for the tasks that have their own.
    pub labels: Option<LabelSet>,
    /// `None` for fuel.
    pub timing: Option<Timing>,
}

/// What has been read from any number of images.
#[derive(Clone, Default)]
pub struct Totals {
    raw: RawProfile,
    recursive_calls: u64,
    calls_without_lines: u64,
    folded_calls: u64,
    /// Calls whose cost is not known.
    pub lost_calls: u64,
}

impl Totals {
    /// Adds what a store has counted.
    pub fn add_store(&mut self, reading: &Reading<'_>, functions: Functions<'_>) {
        let tree = Tree::read(reading.now, functions, true);
        self.add_tree(&tree, reading, Source::Store, functions);
    }

    /// Adds the fuel of a standalone instance.
    pub(crate) fn add_instance(&mut self, tree: &Tree, image: &Image, functions: Functions<'_>) {
        let reading = Reading {
            now: image,
            baseline: &Image::default(),
            labels: None,
            timing: None,
        };
        self.add_tree(tree, &reading, Source::Standalone, functions);
    }

    /// Adds the fuel of a function that has one node, at this address, whatever its stack.
    pub(crate) fn add_function(&mut self, image: &Image, node: u32, function: &Function) {
        let reader = Reader {
            now: image,
            baseline: &Image::default(),
            timing: None,
            source: Source::WithoutTree,
            calls_from: HashMap::default(),
        };
        reader.add_node(
            &mut self.raw,
            NodeId::ROOT,
            node,
            function,
            image.long(node),
        );
    }

    fn add_tree(
        &mut self,
        tree: &Tree,
        reading: &Reading<'_>,
        source: Source,
        functions: Functions<'_>,
    ) {
        let increase = |sum: &mut u64, calls| *sum = sum.saturating_add(calls);
        let mut reader = Reader {
            now: reading.now,
            baseline: reading.baseline,
            timing: reading.timing,
            source,
            calls_from: HashMap::default(),
        };
        for edge in &tree.edges {
            let calls = reader.counter(edge.address + record::CALLS);
            increase(reader.calls_from.entry(edge.slot).or_default(), calls);
            if edge.folds_recursion {
                increase(&mut self.recursive_calls, calls);
            }
        }

        let mut places = Places::new(tree, reading.labels, source == Source::Standalone);
        for (node, entries) in tree.nodes.iter().zip(tree.entries(|at| reader.counter(at))) {
            let caller = places.add(node, &mut self.raw);
            match node.link {
                Link::Folded => increase(&mut self.folded_calls, entries),
                Link::AnyCall(_) | Link::AnyPath(_) => {
                    increase(&mut self.calls_without_lines, entries)
                }
                _ => {}
            }
            match &tree.stacks[node.stack as usize].owner {
                Owner::Function(function) => {
                    reader.add_node(&mut self.raw, caller, node.address, function, entries);
                    reader.add_leaves(&mut self.raw, caller, node.address, function, functions);
                }
                Owner::Unknown => {
                    increase(&mut self.lost_calls, entries);
                    (self.raw).add_child(
                        caller,
                        RawFrame::Marker(Marker::Unregistered),
                        [entries, 0],
                    );
                }
                Owner::Host => {}
            }
        }
    }

    /// The stacks, with notes on what was folded or lost.
    pub fn finish(mut self, max_stacks: usize) -> RawProfile {
        let notes = [
            (self.recursive_calls, "recursive calls were folded into an outer call of the same function, so their stacks are shorter than they were, and totals stay exact".to_owned()),
            (self.calls_without_lines, "calls show on the first line of a caller, and not where it made them, as there were too many stacks to keep each place; raise --max-stacks to keep more of them".to_owned()),
            (self.folded_calls, format!("calls were folded under [folded], as their stacks were too deep, too large or more than {max_stacks}, and totals stay exact")),
            (self.lost_calls, "calls have no cost; compile every module with the same profiler, and remove none that is still running".to_owned()),
        ];
        let notes = notes.into_iter().filter(|(calls, _)| *calls > 0);
        (self.raw.notes).extend(notes.map(|(calls, note)| format!("{calls} {note}")));
        if self.raw.values().len() >= MAX_LINES {
            (self.raw.notes).push(format!("beyond {MAX_LINES} lines in all stacks, fuel was folded onto the first line of its function"));
        }
        self.raw
    }
}
