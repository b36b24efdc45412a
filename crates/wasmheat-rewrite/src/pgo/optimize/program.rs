//! One core module on its way through the passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::budget::Budget;
use super::input::Input;
use super::{Action, Decision, Optimized, Pass};
use crate::edit::editor::ModuleEditor;
use crate::pgo::Reason;
use crate::pgo::graph::{Emitted, Graph};

pub(super) struct Program<'i, 'a> {
    pub input: &'i Input<'a>,
    /// The functions that ran, by index.
    pub graphs: BTreeMap<u32, Result<Arc<Graph>, Reason>>,
    /// Those of them that are to be written anew.
    pub changed: BTreeSet<u32>,
    /// For a function that has been inlined, the share of its calls that no longer reach it.
    pub lost: BTreeMap<u32, f64>,
    /// For a function, how often the calls that are now inlined in it ran.
    pub inlined_runs: BTreeMap<u32, f64>,
    pub bodies: BTreeMap<u32, Arc<Emitted>>,
    /// How much more fuel the new bodies burn on the training run.
    pub added_fuel: f64,
    pub editor: ModuleEditor<'a>,
    pub budget: Budget,
    pub trusted_tables: BTreeSet<u32>,
    /// Each with the function that it is about.
    pub decisions: Vec<(u32, Decision)>,
}

impl<'i, 'a> Program<'i, 'a> {
    pub fn new(input: &'i Input<'a>, budget: Budget) -> Self {
        Self {
            graphs: input.graphs.clone(),
            changed: BTreeSet::new(),
            lost: BTreeMap::new(),
            inlined_runs: BTreeMap::new(),
            bodies: BTreeMap::new(),
            added_fuel: 0.0,
            editor: ModuleEditor::new(input.module),
            trusted_tables: BTreeSet::new(),
            decisions: Vec::new(),
            input,
            budget,
        }
    }

    pub fn run(mut self) -> Self {
        let passes = [
            (Pass::Thread, Self::thread as fn(&mut Self)),
            (Pass::Devirtualize, Self::devirtualize),
            (Pass::Peel, Self::peel),
            (Pass::Specialize, Self::specialize),
            (Pass::Bulk, Self::expand_bulk),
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
        for (&index, graph) in &self.input.graphs {
            let count = self.input.highest_count(index).unwrap_or(0) as f64;
            if let Err(reason) = graph
                && self.input.options.is_hot(count)
            {
                self.note_function(index, count, Action::PassedOver(*reason));
            }
        }
    }

    pub fn add_to(&self, report: &mut Optimized) {
        let (module, old_fuel) = (self.input.module, self.input.fuel());
        report.old_code_size += module.code.len();
        report.new_code_size += self.editor.code_size();
        if old_fuel > 0.0 {
            let add = |sum: &mut u64, fuel: f64| *sum = sum.saturating_add(fuel.round() as u64);
            add(&mut report.old_fuel, old_fuel);
            add(&mut report.new_fuel, old_fuel + self.added_fuel);
        }
        (report.decisions).extend(self.decisions.iter().map(|(_, decision)| decision.clone()));
        let trusted = self.trusted_tables.iter();
        (report.trusted_tables).extend(trusted.map(|&table| (module.position, table)));
    }

    /// The functions that have a graph, by the instructions that they ran.
    pub fn hottest_first(&self) -> Vec<(u32, Arc<Graph>)> {
        let graphs = self.graphs.iter();
        let graphs = graphs.filter_map(|(&index, graph)| Some((index, graph.clone().ok()?)));
        let mut graphs: Vec<_> = graphs.map(|entry| (entry.1.heat(), entry)).collect();
        graphs.sort_by(|a, b| b.0.total_cmp(&a.0));
        graphs.into_iter().map(|(_, entry)| entry).collect()
    }

    /// What `make` makes of each graph, in that order. It runs in parallel.
    pub fn transform<T: Send>(&self, make: impl Fn(&Graph) -> Option<T> + Sync) -> Vec<(u32, T)> {
        let graphs = self.hottest_first().into_par_iter();
        graphs
            .filter_map(|(index, graph)| Some((index, make(&graph)?)))
            .collect()
    }

    pub fn replace(&mut self, index: u32, graph: Graph) {
        self.graphs.insert(index, Ok(Arc::new(graph)));
        self.changed.insert(index);
    }

    /// Notes what became of the instruction at `offset`, in the new body of `function`.
    pub fn note(
        &mut self,
        function: u32,
        offset: usize,
        count: f64,
        callee: Option<u32>,
        action: Action,
    ) {
        let decision = Decision {
            module: self.input.module.position,
            offset,
            count: count.round() as u64,
            callee,
            action,
        };
        self.decisions.push((function, decision));
    }

    pub fn note_function(&mut self, index: u32, count: f64, action: Action) {
        let module = self.input.module;
        let first = module
            .body(index)
            .map(|body| module.first_instruction(module.file, body));
        self.note(
            index,
            first.map_or(0, |offset| offset.index()),
            count,
            None,
            action,
        );
    }
}
