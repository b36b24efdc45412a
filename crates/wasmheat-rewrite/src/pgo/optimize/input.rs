//! One core module and its profile: all that stays the same from one budget to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::results::KnownResults;
use super::tables::Tables;
use super::thread::thread;
use super::{Optimizer, Pass, Reason};
use crate::edit::module::Module;
use crate::pgo::graph::{Counts, Dialect, Emitted, Graph, lift};
use crate::pgo::profile::{CallSite, Executions};
use crate::pgo::survey::Survey;
use crate::pgo::{Error, Profile};

pub(super) struct Input<'a> {
    pub options: &'a Optimizer,
    pub module: &'a Module<'a>,
    pub dialect: Dialect<'a>,
    pub tables: Tables,
    /// By offset in the file.
    pub sites: BTreeMap<usize, &'a CallSite>,
    /// The functions that ran, by index.
    pub graphs: BTreeMap<u32, Result<Arc<Graph>, Reason>>,
    /// The others that have jumps to thread, with that done. Their graphs would take far more memory.
    pub cold: BTreeMap<u32, Arc<Emitted>>,
    /// A heap profile finds these by the frame that they make, so they are kept apart from others.
    pub allocators: Vec<u32>,
    /// Only worked out for a module that has functions to thread.
    pub known_results: KnownResults,
    profile: &'a Profile,
}

impl<'a> Input<'a> {
    pub fn new(
        options: &'a Optimizer,
        profile: &'a Profile,
        survey: &Survey<'_>,
        module: &'a Module<'a>,
    ) -> Result<Self, Error> {
        let sites = survey.sites.range(module.range.clone());
        let sites = sites.filter_map(|(&at, site)| Some((at, profile.call_sites.get(site)?)));
        let findings = &survey.modules[module.position];
        let tables = Tables::new(
            module,
            &findings.changed_tables,
            options.allow_table_exports,
        );
        let mut input = Self {
            dialect: Dialect::new(module, findings.has_legacy_exceptions),
            tables: tables.map_err(Error::invalid)?,
            sites: sites.collect(),
            graphs: BTreeMap::new(),
            cold: BTreeMap::new(),
            allocators: Vec::new(),
            known_results: KnownResults::default(),
            options,
            module,
            profile,
        };
        input.graphs = (module.imported_functions..module.function_count())
            .into_par_iter()
            .filter(|&index| input.highest_count(index).is_some())
            .map(|index| (index, input.lift(index).map(Arc::new)))
            .collect();
        if !options.runs(Pass::Thread) || findings.functions_with_switches.is_empty() {
            return Ok(input);
        }
        input.known_results = KnownResults::of(module, |index| input.lift(index).ok());
        input.cold = (findings.functions_with_switches.par_iter())
            .filter(|index| !input.graphs.contains_key(index))
            .filter_map(|&index| {
                let mut graph =
                    thread(&input.lift(index).ok()?, &input.known_results, &|_| false)?.graph;
                graph.clean_up();
                let emitted = options.write(graph, findings.has_legacy_exceptions);
                Some((index, Arc::new(emitted)))
            })
            .collect();
        Ok(input)
    }

    /// `None` if the profile does not mention the function.
    pub fn highest_count(&self, index: u32) -> Option<u64> {
        let executions = self.counts(index)?.executions.into_iter();
        let sites = self.sites.range(self.module.body(index)?.clone());
        let calls = sites.map(|(_, site)| &site.total_call_count);
        (executions.flat_map(Executions::values).chain(calls).max()).copied()
    }

    /// `None` for an import.
    pub fn counts(&self, index: u32) -> Option<Counts<'_>> {
        let defined = index.checked_sub(self.module.imported_functions)?;
        Some(Counts {
            start: self.module.body(index)?.start,
            executions: (self.profile.functions).get(&(self.module.first_body + defined)),
            sites: &self.sites,
        })
    }

    pub fn lift(&self, index: u32) -> Result<Graph, Reason> {
        let function = self.module.function(index).zip(self.counts(index));
        let (function, counts) = function.ok_or(Reason::CalleeImported)?;
        lift(function, &self.dialect, counts)
    }

    /// What the training run burnt in the functions that have a graph.
    pub fn fuel(&self) -> f64 {
        let graphs = self.graphs.iter().filter(|&(&index, _)| {
            self.counts(index)
                .is_some_and(|counts| counts.executions.is_some())
        });
        (graphs.filter_map(|(_, graph)| Some(graph.as_ref().ok()?.original_fuel))).sum()
    }
}
