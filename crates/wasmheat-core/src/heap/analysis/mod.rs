//! What a guest's code shows of its heap before it has run.

mod call_graph;
mod coverage;
mod inlining;
mod survey;
mod unseen_heaps;

use std::collections::{HashMap, HashSet};

use wasmheat_rewrite::heap::{self, Plan, ProbedModule, Tripwire};

pub use self::coverage::Coverage;
use self::inlining::Suspects;
use self::survey::Survey;
use crate::code_map::FunctionKind;
use crate::heap::allocators::{AllocatorList, Family};
use crate::wasm::Wasm;

/// What the probes of one guest will and will not show.
#[derive(Default)]
pub struct HeapAnalysis {
    suspects: Suspects,
    coverage: Coverage,
    /// Only a module with a memory has probes, so no other can be seen running.
    has_probes: bool,
    /// The names of the described allocators that it has.
    described: HashSet<String>,
}

impl HeapAnalysis {
    /// Also returns the probes for each core module. Only for a profile that `is_exact` does every
    /// function watch the depth of the shadow stack.
    pub fn of(
        wasm: &Wasm,
        allocators: &AllocatorList,
        is_exact: bool,
    ) -> Result<(Self, Vec<Plan>), wasmheat_rewrite::Error> {
        let mut analysis = Self::default();
        let (mut unseen_heaps, mut has_gc_types) = (Vec::new(), false);
        let surveys = heap::scan(wasm.bytes(), |module| {
            unseen_heaps.extend(unseen_heaps::notes(module, &wasm.name));
            has_gc_types |= module.has_gc_types();
            analysis.has_probes |= module.has_memory();
            Survey::of(wasm, module, allocators)
        })?;
        analysis.coverage = Coverage::before_running(wasm, &surveys, has_gc_types);
        // A guest whose allocations may all be missing has no other way to show that it has run.
        let reports_entries = analysis.coverage.may_miss_all;
        // Tripwires could only repeat that every figure is doubtful.
        let is_in_doubt = analysis.coverage.may_miss_all && analysis.coverage.misses_frees;
        analysis.coverage.notes.extend(unseen_heaps);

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
        let plans = Vec::from_iter(surveys.iter().map(|survey| {
            Plan {
                allocators: (survey.found.iter())
                    .filter_map(|(index, found)| Some((*index, found.signature?.clone())))
                    .collect(),
                tripwires: match is_in_doubt {
                    true => Vec::new(),
                    false => analysis.suspects.find(survey),
                },
                reports_entries,
                stack_pointer: wasm.symbolizer().stack_pointer(survey.module),
                watches_every_frame: is_exact,
            }
        }));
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
