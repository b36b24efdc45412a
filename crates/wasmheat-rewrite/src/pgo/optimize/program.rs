//! One core module on its way through the passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use wasm_encoder::SectionId;

use super::budget::Budget;
use super::tables::Tables;
use super::{Action, Decision, Optimized, Optimizer, Pass, Reason};
use crate::body::Function;
use crate::module::Module;
use crate::pgo::edition::Edition;
use crate::pgo::graph::{Counts, Exit, Graph, emit, lift};
use crate::pgo::outline::Outline;
use crate::pgo::profile::{CallSite, Executions};
use crate::pgo::survey::{Survey, SurveyedModule};
use crate::pgo::{Error, Profile};

/// What a small module may grow by, whatever its share.
const MIN_ALLOWANCE: f64 = 1024.0;
/// Sizes are estimates until the code is written, so the budget may need to be cut and cut again.
const ATTEMPTS: usize = 10;
/// The estimates are mostly too high, as they cannot know what cleaning up will remove.
const FIRST_BUDGET: f64 = 1.5;
/// Writing a function anew is taken to add one byte in so many.
const LAYOUT_GROWTH: usize = 32;

/// What stays the same from one attempt to the next.
pub(super) struct Input<'a> {
    pub options: &'a Optimizer,
    pub module: &'a Module<'a>,
    pub tables: Tables,
    /// By offset in the file.
    pub sites: BTreeMap<usize, &'a CallSite>,
    profile: &'a Profile,
    surveyed: &'a SurveyedModule,
    outline: Outline<'a>,
}

pub(super) struct Program<'a> {
    pub input: &'a Input<'a>,
    /// The functions that ran, by index.
    pub graphs: BTreeMap<u32, Result<Arc<Graph>, Reason>>,
    pub changed: BTreeSet<u32>,
    pub edition: Edition<'a>,
    pub budget: Budget,
    pub trusted_tables: BTreeSet<u32>,
    decisions: Vec<Decision>,
}

impl<'a> Input<'a> {
    pub fn new(
        options: &'a Optimizer,
        profile: &'a Profile,
        survey: &'a Survey,
        module: &'a Module<'a>,
        surveyed: &'a SurveyedModule,
    ) -> Result<Self, Error> {
        let outline = Outline::of(module)?;
        let sites = survey.sites.range(module.range.clone());
        let sites = sites.filter_map(|(&at, site)| Some((at, profile.call_sites.get(site)?)));
        Ok(Self {
            tables: Tables::new(
                &outline,
                &surveyed.changed_tables,
                options.allow_table_exports,
            )?,
            sites: sites.collect(),
            options,
            module,
            profile,
            surveyed,
            outline,
        })
    }

    /// Returns the new module, and adds to the report.
    pub fn optimize(
        &self,
        fuel: &mut Option<u32>,
        report: &mut Optimized,
    ) -> Result<Vec<u8>, Error> {
        let code = (self.outline.sections.iter()).find(|it| it.id == u8::from(SectionId::Code));
        let old_size = code.map_or(0, |section| section.content.len());
        let allowance = match self.options.max_growth {
            0.0 => 0.0,
            share => (share * old_size as f64).max(MIN_ALLOWANCE),
        };
        let graphs = self.lift_what_ran();
        let (mut bytes, mut attempt) = (FIRST_BUDGET * allowance, 1);
        let (program, new_size) = loop {
            let program = Program::new(self, graphs.clone(), Budget::new(bytes, *fuel)).run();
            if program.changed.is_empty() {
                break (program, old_size);
            }
            let new_size = program.edition.code().len();
            let excess = new_size as f64 - old_size as f64 - allowance;
            if excess <= 0.0 {
                break (program, new_size);
            }
            // With no budget nothing changes, which ends the search.
            attempt += 1;
            let smaller = bytes.min(program.budget.spent()) * 0.97 - excess;
            bytes = if attempt < ATTEMPTS {
                smaller.max(bytes / 4.0)
            } else {
                0.0
            };
        };

        *fuel = program.budget.fuel;
        report.old_code_size += old_size;
        report.new_code_size += new_size;
        report.decisions.extend(program.decisions);
        let trusted = program.trusted_tables.iter();
        (report.trusted_tables).extend(trusted.map(|&table| (self.surveyed.index, table)));
        if program.changed.is_empty() {
            return Ok(self.module.file[self.module.range.clone()].to_vec());
        }
        program.edition.finish(&mut report.dropped_sections)
    }

    fn lift_what_ran(&self) -> BTreeMap<u32, Result<Arc<Graph>, Reason>> {
        let has_run = |(function, body): &&Function<'_>| {
            self.executions(function.index).is_some()
                || self.sites.range(body.range()).next().is_some()
        };
        let functions = self.module.functions.par_iter().filter(has_run);
        functions
            .map(|(function, _)| (function.index, self.lift(function.index)))
            .collect()
    }

    fn function(&self, index: u32) -> Option<&Function<'a>> {
        let defined = index.checked_sub(self.module.imported_functions)?;
        self.module.functions.get(defined as usize)
    }

    fn executions(&self, index: u32) -> Option<&'a Executions> {
        let defined = index.checked_sub(self.module.imported_functions)?;
        (self.profile.functions).get(&(self.surveyed.first_function + defined))
    }

    pub fn lift(&self, index: u32) -> Result<Arc<Graph>, Reason> {
        let function = self.function(index).ok_or(Reason::CalleeImported)?;
        let counts = Counts {
            start: function.1.range().start,
            executions: self.executions(index),
            sites: &self.sites,
        };
        lift(function, counts).map(Arc::new)
    }

    /// The offset in the file of a function's first instruction.
    fn start_of(&self, index: u32) -> usize {
        let reader = self
            .function(index)
            .and_then(|(_, body)| body.get_operators_reader().ok());
        reader.map_or(0, |reader| reader.original_position())
    }
}

impl<'a> Program<'a> {
    fn new(
        input: &'a Input<'a>,
        graphs: BTreeMap<u32, Result<Arc<Graph>, Reason>>,
        budget: Budget,
    ) -> Self {
        Self {
            edition: Edition::new(input.module, &input.outline, false),
            changed: BTreeSet::new(),
            trusted_tables: BTreeSet::new(),
            decisions: Vec::new(),
            input,
            graphs,
            budget,
        }
    }

    fn run(mut self) -> Self {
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
            let executions = self
                .input
                .executions(index)
                .into_iter()
                .flat_map(Executions::values);
            let range = self
                .input
                .function(index)
                .map_or(0..0, |(_, body)| body.range());
            let calls = self
                .input
                .sites
                .range(range)
                .map(|(_, site)| &site.total_call_count);
            let count = executions
                .chain(calls)
                .max()
                .map_or(0.0, |&count| count as f64);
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
            let code = emit(&graph, has_hints, &mut |results| {
                self.edition.add_type(&[], results)
            });
            self.edition.set_body(index, code);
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
            module: self.input.surveyed.index,
            offset,
            count: count.round() as u64,
            callee,
            action,
        });
    }

    fn note_function(&mut self, index: u32, count: f64, action: Action) {
        self.note(self.input.start_of(index), count, None, action);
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
