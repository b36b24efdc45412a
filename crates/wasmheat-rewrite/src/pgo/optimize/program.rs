//! One core module on its way through the passes.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::budget::Budget;
use super::input::{Graphs, Input};
use super::{Action, Decision, Optimizer, Pass};
use crate::edit::editor::ModuleEditor;
use crate::pgo::graph::{Exit, Graph, emit};

/// Writing a function anew is taken to add one byte in so many.
const LAYOUT_GROWTH: usize = 32;

pub(super) struct Program<'i, 'a> {
    pub input: &'i Input<'a>,
    pub graphs: Graphs,
    pub changed: BTreeSet<u32>,
    pub editor: ModuleEditor<'a>,
    pub budget: Budget,
    pub trusted_tables: BTreeSet<u32>,
    pub decisions: Vec<Decision>,
}

impl<'i, 'a> Program<'i, 'a> {
    pub fn new(input: &'i Input<'a>, graphs: Graphs, budget: Budget) -> Self {
        Self {
            editor: ModuleEditor::new(input.module),
            changed: BTreeSet::new(),
            trusted_tables: BTreeSet::new(),
            decisions: Vec::new(),
            input,
            graphs,
            budget,
        }
    }

    pub fn run(mut self) -> Self {
        let passes = [
            (Pass::Devirtualize, Self::devirtualize as fn(&mut Self)),
            (Pass::Peel, Self::peel),
            (Pass::Inline, Self::inline),
            (Pass::Layout, Self::lay_out),
        ];
        self.note_what_cannot_be_lifted();
        for (pass, run) in passes {
            if self.input.options.runs(pass) {
                run(&mut self);
            }
        }
        self.write_functions();
        self
    }

    fn note_what_cannot_be_lifted(&mut self) {
        let failures = self.graphs.iter();
        let failures = failures.filter_map(|(&index, graph)| Some((index, *graph.as_ref().err()?)));
        for (index, reason) in Vec::from_iter(failures) {
            let function = self.input.module.function(index);
            let count = function.and_then(|function| self.input.highest_count(function));
            let count = count.unwrap_or(0) as f64;
            if self.input.options.is_hot(count) {
                self.note_function(index, count, Action::PassedOver(reason));
            }
        }
    }

    /// Writing a function out is what lays it out.
    fn lay_out(&mut self) {
        for (index, graph) in self.hottest_first() {
            let branches = graph
                .blocks
                .iter()
                .filter(|block| block.exit == Exit::Branch);
            let count = branches.map(|block| block.count).fold(0.0, f64::max);
            if self.input.options.is_hot(count)
                && !self.changed.contains(&index)
                && self.budget.spend(graph.size() / LAYOUT_GROWTH, 1.0).is_ok()
            {
                self.changed.insert(index);
                self.note_function(index, count, Action::LaidOut);
            }
        }
    }

    fn write_functions(&mut self) {
        let changed = self.changed.par_iter().filter_map(|index| {
            let mut graph = Graph::clone(self.graphs.get(index)?.as_ref().ok()?);
            graph.share_locals();
            Some((*index, graph))
        });
        let has_hints = self.input.options.runs(Pass::Hints);
        for (index, graph) in changed.collect::<Vec<_>>() {
            let code = emit(&graph, has_hints, &mut self.editor);
            self.editor.set_body(index, code);
        }
    }

    /// The functions that have a graph, by the instructions that they ran.
    pub fn hottest_first(&self) -> Vec<(u32, Arc<Graph>)> {
        let graphs = self.graphs.iter();
        let graphs = graphs.filter_map(|(&index, graph)| Some((index, graph.clone().ok()?)));
        let mut graphs: Vec<_> = graphs.map(|entry| (entry.1.heat(), entry)).collect();
        graphs.sort_by(|a, b| b.0.total_cmp(&a.0));
        graphs.into_iter().map(|(_, entry)| entry).collect()
    }

    pub fn replace(&mut self, index: u32, graph: Graph) {
        self.graphs.insert(index, Ok(Arc::new(graph)));
        self.changed.insert(index);
    }

    pub fn note(&mut self, offset: usize, count: f64, callee: Option<u32>, action: Action) {
        self.decisions.push(Decision {
            module: self.input.module.position,
            offset,
            count: count.round() as u64,
            callee,
            action,
        });
    }

    fn note_function(&mut self, index: u32, count: f64, action: Action) {
        let function = self.input.module.function(index);
        let reader = function.and_then(|function| function.body.get_operators_reader().ok());
        let first_instruction = reader.map_or(0, |reader| reader.original_position());
        self.note(first_instruction, count, None, action);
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
                graph.clean_up();
            }
        }
        graph.share_locals();
        graph.clean_up();
    }
}
