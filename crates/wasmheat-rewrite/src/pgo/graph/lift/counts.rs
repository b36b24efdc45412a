//! The counts of a profile, and those of the edges that follow only from the whole function.

use std::collections::BTreeMap;

use crate::pgo::graph::{Graph, Id};
use crate::pgo::profile::{CallSite, Executions};

/// What a profile says of one function.
#[derive(Clone, Copy)]
pub(in crate::pgo) struct Counts<'a> {
    /// Where its body starts in the file.
    pub start: usize,
    pub executions: Option<&'a Executions>,
    /// By offset in the file.
    pub sites: &'a BTreeMap<usize, &'a CallSite>,
}

impl Counts<'_> {
    pub fn at(&self, offset: usize) -> Option<f64> {
        let count = self.executions?.get(&((offset - self.start) as u32))?;
        Some(*count as f64)
    }

    pub(super) fn of_site(&self, offset: usize) -> Option<f64> {
        Some(self.sites.get(&offset)?.total_call_count as f64)
    }
}

/// An edge of a `br_table` or from a handler.
pub(super) struct Unknown {
    source: Id,
    edge: usize,
    /// Where it leads, perhaps through a block that copies values.
    label: Id,
}

impl Unknown {
    pub fn new(source: Id, edge: usize, label: Id) -> Self {
        Self {
            source,
            edge,
            label,
        }
    }
}

/// What the known edges do not explain of a label's count is shared among the unknown ones, by
/// how often their sources ran.
pub(super) fn resolve(graph: &mut Graph, unknown: &[Unknown]) {
    let mut rest: Vec<f64> = graph.blocks.iter().map(|block| block.count).collect();
    for edge in graph.blocks.iter().flat_map(|block| &block.edges) {
        rest[edge.target] -= edge.count;
    }
    // A handler has no count yet, and must still get its share.
    let weight_of = |graph: &Graph, edge: &Unknown| graph.blocks[edge.source].count.max(1e-6);
    let mut weights = vec![0.0; rest.len()];
    for edge in unknown {
        weights[edge.label] += weight_of(graph, edge);
    }
    let share =
        |edge: &Unknown| rest[edge.label].max(0.0) * weight_of(graph, edge) / weights[edge.label];
    let counts: Vec<f64> = unknown.iter().map(share).collect();
    for (edge, count) in unknown.iter().zip(counts) {
        let source = &mut graph.blocks[edge.source];
        source.edges[edge.edge].count = count;
        if source.edges.len() == 1 {
            source.count = source.count.max(count);
        }
        let target = source.edges[edge.edge].target;
        if target != edge.label {
            graph.blocks[target].count = count;
            graph.blocks[target].jump_to(edge.label);
        }
    }
}
