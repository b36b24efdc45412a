//! One core module and its profile, and the search for a budget that keeps it within its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::budget::Budget;
use super::program::Program;
use super::tables::Tables;
use super::{Optimized, Optimizer, Reason};
use crate::edit::body::Function;
use crate::edit::editor::ModuleEditor;
use crate::edit::module::Module;
use crate::pgo::graph::{Counts, Graph, lift};
use crate::pgo::profile::{CallSite, Executions};
use crate::pgo::survey::Survey;
use crate::pgo::{Error, Profile};

/// What a small module may grow by, whatever its share.
const MIN_ALLOWANCE: f64 = 1024.0;
/// Sizes are estimates until the code is written, so the budget may need to be cut and cut again.
const ATTEMPTS: usize = 10;
/// The estimates are mostly too high, as they cannot know what cleaning up will remove.
const FIRST_BUDGET: f64 = 1.5;

/// The functions that ran, by index.
pub(super) type Graphs = BTreeMap<u32, Result<Arc<Graph>, Reason>>;

/// What stays the same from one attempt to the next.
pub(super) struct Input<'a> {
    pub options: &'a Optimizer,
    pub module: &'a Module<'a>,
    pub tables: Tables,
    /// By offset in the file.
    pub sites: BTreeMap<usize, &'a CallSite>,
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
        let changed_tables = &survey.changed_tables[module.position];
        let tables = Tables::new(module, changed_tables, options.allow_table_exports);
        Ok(Self {
            tables: tables.map_err(Error::invalid)?,
            sites: sites.collect(),
            options,
            module,
            profile,
        })
    }

    /// Returns the new module unless nothing changes, and adds to the report.
    pub fn optimize(
        &self,
        fuel: &mut Option<u32>,
        report: &mut Optimized,
    ) -> Option<ModuleEditor<'a>> {
        let old_size = self.code_size();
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
            let new_size = program.editor.code_size();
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
        (report.trusted_tables).extend(trusted.map(|&table| (self.module.position, table)));
        (!program.changed.is_empty()).then_some(program.editor)
    }

    fn code_size(&self) -> usize {
        self.module.code.len()
    }

    fn lift_what_ran(&self) -> Graphs {
        let functions = self.module.functions.par_iter();
        functions
            .filter(|function| self.highest_count(function).is_some())
            .map(|function| (function.index(), self.lift(function.index())))
            .collect()
    }

    /// `None` if the profile does not mention the function.
    pub fn highest_count(&self, function: &Function<'_>) -> Option<u64> {
        let executions = self.executions(function).into_iter();
        let sites = self.sites.range(function.range());
        let calls = sites.map(|(_, site)| &site.total_call_count);
        (executions.flat_map(Executions::values).chain(calls).max()).copied()
    }

    fn executions(&self, function: &Function<'_>) -> Option<&'a Executions> {
        let defined = function.index() - self.module.imported_functions;
        (self.profile.functions).get(&(self.module.first_body + defined))
    }

    pub fn lift(&self, index: u32) -> Result<Arc<Graph>, Reason> {
        let function = self.module.function(index).ok_or(Reason::CalleeImported)?;
        let counts = Counts {
            start: function.range().start,
            executions: self.executions(function),
            sites: &self.sites,
        };
        let parameters = self.module.type_of(function).params().len();
        lift(function, parameters, counts).map(Arc::new)
    }
}
