//! Writing the changed functions out, and hinting the others.

use std::sync::Arc;

use rayon::prelude::*;

use super::program::Program;
use super::{Action, Objective, Optimizer, Pass};
use crate::edit::indexed::Hints;
use crate::pgo::graph::{Emitted, Exit, Graph, Order, Style, emit, hint};

/// An inlined copy has a share of all its callee's counts, but its own runs may take other paths. So
/// each is taken to burn this much more than those counts say.
const FUEL_DOUBT: f64 = 1.5;

impl Program<'_, '_> {
    /// For fuel, it pays to write every hot function anew. For speed it does not: a compiler's own
    /// order is as good as ours, so only a function that has changed anyway is laid out.
    pub(super) fn lay_out(&mut self) {
        let options = self.input.options;
        if options.objective != Objective::Fuel {
            return;
        }
        for (index, (count, graph)) in self.transform(|graph| {
            let count = graph
                .blocks
                .iter()
                .map(|block| block.count)
                .fold(0.0, f64::max);
            let mut graph = options.is_hot(count).then(|| graph.clone())?;
            options.tidy(&mut graph);
            Some((count, graph))
        }) {
            if !self.changed.contains(&index) && self.budget.spend(0.0, 1.0).is_ok() {
                self.note_function(index, count, Action::LaidOut);
                self.replace(index, graph);
            }
        }
    }

    pub(super) fn write_functions(&mut self) {
        let (input, graphs) = (self.input, &self.graphs);
        let written = self.changed.par_iter().filter_map(|index| {
            let graph = Graph::clone(graphs.get(index)?.as_ref().ok()?);
            let original_fuel = graph.original_fuel;
            let emitted = input
                .options
                .write(graph, input.dialect.has_legacy_exceptions);
            Some((*index, emitted.fuel - original_fuel, emitted))
        });
        for (index, added_fuel, emitted) in written.collect::<Vec<_>>() {
            let doubt = FUEL_DOUBT * self.inlined_runs.get(&index).unwrap_or(&0.0);
            if input.options.objective == Objective::Fuel && added_fuel + doubt >= 0.0 {
                self.changed.remove(&index);
                continue;
            }
            self.added_fuel += added_fuel * (1.0 - self.lost.get(&index).unwrap_or(&0.0));
            self.bodies.insert(index, Arc::new(emitted));
        }
        (self.decisions).retain(|(index, it)| !it.is_change() || self.bodies.contains_key(index));
        for (&index, emitted) in &self.bodies {
            let body = emitted.finish(&mut self.editor);
            self.editor.set_body(index, body);
        }
        if input.options.runs(Pass::Hints) {
            self.hint_unchanged();
        }
    }

    fn hint_unchanged(&mut self) {
        for (index, graph) in &self.input.graphs {
            let (Ok(graph), Some(body)) = (graph, self.input.module.body(*index)) else {
                continue;
            };
            let branches = (graph.blocks.iter()).filter(|block| {
                block.exit == Exit::Branch && self.input.options.is_hot(block.count)
            });
            let mut likely = Vec::from_iter(branches.filter_map(|block| {
                let offset = block.exit_origin.offset.index() - body.start;
                Some((offset, hint(graph, block.edges[0], block.edges[1])?))
            }));
            likely.sort_unstable();
            let mut hints = Hints::default();
            (likely.iter()).for_each(|&(offset, is_likely)| hints.push(offset, is_likely));
            if !likely.is_empty()
                && !self.bodies.contains_key(index)
                && self.budget.spend(0.0, 1.0).is_ok()
            {
                self.note_function(*index, graph.entries(), Action::Hinted);
                self.editor.set_hints(*index, hints);
            }
        }
    }
}

impl Optimizer {
    /// What follows each change to a graph.
    pub(super) fn tidy(&self, graph: &mut Graph) {
        graph.clean_up();
        if self.runs(Pass::CleanUp) {
            // The first round joins the blocks in which the second finds more.
            for _ in 0..2 {
                graph.propagate_values();
                graph.shorten();
                graph.clean_up();
            }
        }
        graph.share_locals();
        graph.clean_up();
    }

    pub(super) fn write(&self, mut graph: Graph, has_legacy_exceptions: bool) -> Emitted {
        let saves_fuel = self.objective == Objective::Fuel;
        if self.runs(Pass::CleanUp) {
            if saves_fuel {
                graph.stackify();
                graph.clean_up();
            }
            graph.shorten();
        }
        graph.share_locals();
        let (first, others): (_, &[_]) = match (self.runs(Pass::Layout), saves_fuel) {
            (false, _) => (Order::Original, &[]),
            (true, false) => (Order::LikelyFirst, &[]),
            (true, true) if graph.entries() == 0.0 => (Order::Original, &[]),
            (true, true) => (Order::LikelyLast, &[Order::LikelyFirst, Order::Original]),
        };
        let in_order = |order| {
            let style = Style {
                order,
                has_hints: self.runs(Pass::Hints),
                saves_fuel,
                has_legacy_exceptions,
            };
            emit(&graph, style)
        };
        let cheaper = |a: Emitted, b: Emitted| if b.fuel < a.fuel { b } else { a };
        others
            .iter()
            .copied()
            .map(in_order)
            .fold(in_order(first), cheaper)
    }
}
