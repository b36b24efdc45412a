//! What a guest's code shows of its heap before it has run.

mod arenas;
mod call_graph;
mod coverage;
mod inlining;
mod stripped_quickjs;
mod survey;

use std::collections::{HashMap, HashSet};

use wasmheat_rewrite::heap::{self, Plan, ProbedModule, Tripwire};

pub use self::coverage::Coverage;
use self::inlining::Suspects;
use self::survey::Survey;
use crate::code_map::FunctionKind;
use crate::heap::allocators::{AllocatorList, Family};
use crate::wasm::Wasm;

/// Who keeps the accounts of a heap, and of how much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accounts {
    /// The host, of some allocations. Only those look at the depth of the shadow stack.
    Sampled,
    /// The host, of all.
    Exact,
    /// The guest itself, of all.
    Standalone,
}

/// What the probes of one guest will and will not show.
#[derive(Default)]
pub struct HeapAnalysis {
    suspects: Suspects,
    coverage: Coverage,
    /// Only a module with a memory reports its entries, so no other may be seen running.
    has_memory: bool,
    /// The names of the described allocators that it has.
    described: HashSet<String>,
}

impl HeapAnalysis {
    /// Also returns the probes for each core module.
    pub fn of(
        wasm: &Wasm,
        allocators: &AllocatorList,
        accounts: Accounts,
    ) -> Result<(Self, Vec<Plan>), wasmheat_rewrite::Error> {
        let mut analysis = Self::default();
        let (mut plans, mut has_unseen_arenas, mut has_gc_types) = (Vec::new(), false, false);
        let surveys = heap::scan(wasm.bytes(), |module| {
            has_gc_types |= module.has_gc_types();
            analysis.has_memory |= module.has_memory();
            let (survey, has_arenas) = (
                Survey::of(wasm, module, allocators)?,
                arenas::are_in(module),
            );
            let is_wanted = has_arenas && accounts != Accounts::Standalone;
            let plan = is_wanted.then(|| arenas::plan(&survey, module)).flatten();
            has_unseen_arenas |= has_arenas && plan.is_none();
            plans.push(plan.unwrap_or_default());
            Ok(survey)
        })?;
        analysis.coverage = Coverage::before_running(wasm, &surveys, has_gc_types);
        // A guest whose allocations may all be missing has no other way to show that it has run.
        let reports_entries = analysis.coverage.may_miss_all;
        // Tripwires could only repeat that every figure is doubtful.
        let is_in_doubt = analysis.coverage.may_miss_all && analysis.coverage.misses_frees;
        if has_unseen_arenas && analysis.coverage.sees_allocations {
            analysis.coverage.notes.push(arenas::note(&wasm.name));
        }
        if has_gc_types {
            analysis.coverage.add_gc_objects(wasm);
        }

        for found in surveys.iter().flat_map(Survey::probed) {
            let (name, pattern) = (&found.function.name, &found.known.pattern);
            log::debug!(
                "{name} in {} gets heap probes, as the allocator {pattern}",
                wasm.name
            );
            if found.known.family == Family::Described {
                analysis.described.insert(pattern.clone());
            }
        }
        for (plan, survey) in plans.iter_mut().zip(&surveys) {
            let found = survey.found.iter();
            (plan.allocators)
                .extend(found.filter_map(|(index, it)| Some((*index, it.signature?.clone()))));
            if !is_in_doubt {
                plan.tripwires = analysis.suspects.find(survey);
            }
            plan.reports_entries = reports_entries;
            plan.stack_pointer = wasm.symbolizer().stack_pointer(survey.module);
            plan.watches_every_frame = accounts != Accounts::Sampled;
        }
        Ok((analysis, plans))
    }

    /// Gives a module's tripwires ids that a later release can read without this analysis.
    pub(crate) fn make_tripwires_lasting(&self, wasm: &Wasm, tripwires: &mut [Tripwire]) {
        for tripwire in tripwires {
            tripwire.id = self.suspects.lasting_id(wasm, tripwire.id);
        }
    }

    /// Takes note that the code at a tripwire has run outside the allocators.
    pub fn note_tripwire(&self, id: u64) {
        self.suspects.note_run(id);
    }
}

/// For a core module and a function of a guest with probes, what the function is, and the one of
/// the original that it stands for.
pub fn function_kinds(
    wasm: &Wasm,
    plans: &[Plan],
    modules: &[ProbedModule],
) -> impl Fn(usize, u32) -> (FunctionKind, u32) {
    let mut kinds = HashMap::new();
    for (module, (plan, probed)) in plans.iter().zip(modules).enumerate() {
        for allocator in &probed.allocators {
            // An allocator without a copy has its stack in memory. The wasm stack then does not tell
            // one allocator's call of another from the garbage collector's.
            let kind = match plan.allocators[&allocator.function].allocates()
                && allocator.copy.is_some()
            {
                true => FunctionKind::Allocator,
                false => FunctionKind::Ordinary,
            };
            for (function, kind) in [
                (Some(allocator.function), kind),
                (allocator.copy, kind),
                (allocator.reporter, FunctionKind::Reporter),
            ] {
                kinds.extend(function.map(|it| ((module, it), (kind, allocator.function))));
            }
        }
    }
    move |module, function| match kinds.get(&(module, function)) {
        Some(kind) => *kind,
        None if wasm.binary.function_range(module, function).is_none() => {
            (FunctionKind::Probe, function)
        }
        None => (FunctionKind::Ordinary, function),
    }
}
