//! Looking for a guest's allocators, and judging what they will and will not show.

use std::collections::{BTreeMap, BTreeSet};

use wasmheat_rewrite::heap::{Plan, ProbedModule};
use wasmheat_symbols::NamedFunction;

use super::allocators::{Family, Known, may_be_built_in};
use crate::Wasm;
use crate::settings::Settings;
use crate::sync::lock;

/// What can be seen of the heaps of some guests.
#[derive(Clone, Debug, Default)]
pub(super) struct Coverage {
    pub sees_allocations: bool,
    pub misses_frees: bool,
    pub notes: Vec<String>,
}

/// The functions of one guest that have an allocator's name.
pub(super) struct Survey<'a> {
    wasm: &'a Wasm,
    known: &'a [Known],
    /// For each core module, by function.
    candidates: Vec<BTreeMap<u32, Vec<Candidate<'a>>>>,
}

struct Candidate<'a> {
    function: NamedFunction,
    known: &'a Known,
}

impl<'a> Survey<'a> {
    pub fn of(wasm: &'a Wasm, known: &'a [Known]) -> Self {
        let may_matter = |name: &str| may_matter(known, name);
        let in_module = |module| {
            let mut candidates = BTreeMap::<_, Vec<_>>::new();
            for function in lock(&wasm.symbolizer).functions(module, &may_matter) {
                for known in known.iter().filter(|it| it.is_called(&function.name)) {
                    let function = function.clone();
                    let ways = candidates.entry(function.index).or_default();
                    ways.push(Candidate { function, known });
                }
            }
            candidates
        };
        Self {
            wasm,
            known,
            candidates: (0..wasm.binary.module_count()).map(in_module).collect(),
        }
    }

    pub fn plans(&self, settings: &Settings) -> Vec<Plan> {
        let ways =
            |ways: &[Candidate<'_>]| ways.iter().map(|it| it.known.allocator.clone()).collect();
        let plans = (self.candidates.iter().enumerate()).map(|(module, candidates)| Plan {
            allocators: (candidates.iter().map(|(index, all)| (*index, ways(all)))).collect(),
            stack_pointer: lock(&self.wasm.symbolizer).stack_pointer(module),
            watches_every_frame: settings.heap_rate == 0,
        });
        plans.collect()
    }

    /// Whether the allocator that got these probes hands out blocks.
    pub fn allocates(&self, module: usize, function: u32, way: usize) -> bool {
        self.candidates[module][&function][way]
            .known
            .allocator
            .allocates()
    }

    /// The patterns of described allocators that got probes.
    pub fn described(&self, modules: &[ProbedModule]) -> Vec<String> {
        let found = self.probed(modules).map(|found| found.known);
        let described = found.filter(|known| known.family == Family::Described);
        described.map(|known| known.pattern().to_owned()).collect()
    }

    pub fn coverage(&self, modules: &[ProbedModule]) -> Coverage {
        let name = &self.wasm.name;
        let probed: Vec<_> = self.probed(modules).collect();
        let (allocating, freeing): (Vec<_>, Vec<_>) =
            (probed.iter().copied()).partition(|found| found.known.allocator.allocates());
        if allocating.is_empty() {
            return Coverage {
                notes: vec![self.why_nothing_was_found()],
                ..Coverage::default()
            };
        }

        let has_free = |family| {
            let mut resizing = allocating
                .iter()
                .filter(|it| it.known.allocator.takes_blocks());
            freeing.iter().any(|found| found.known.family == family)
                // One function can do it all, as Lua's does.
                || family == Family::Described && resizing.any(|it| it.known.family == family)
        };
        // A linker leaves `free` out of a program that never frees.
        let c_is_whole = has_free(Family::C)
            || (allocating.iter())
                .any(|it| it.known.family == Family::C && !it.function.is_export_alone);
        let unfreed = allocating.iter().find(|found| match found.known.family {
            Family::C => !c_is_whole,
            Family::Rust => !c_is_whole && !has_free(Family::Rust),
            Family::CanonicalAbi => !c_is_whole && freeing.is_empty(),
            family => !has_free(family),
        });

        let mut notes = Vec::new();
        notes.extend(unfreed.map(|found| {
            let (allocator, left_out) = (&found.function.name, "so what is in use is left out");
            match found.known.family {
                Family::Collected => format!(
                    "a garbage collector frees the blocks of {allocator} unseen, {left_out}"
                ),
                _ => format!(
                    "{name} has no known function that frees the blocks of {allocator}, \
                     {left_out}; build it with less inlining, or describe that function \
                     (--allocator 'NAME(ptr)')"
                ),
            }
        }));
        if allocating
            .iter()
            .all(|found| found.function.is_export_alone)
        {
            notes.push(format!(
                "{name} names only its exports, so allocations that pass them by are missing; \
                 build without stripping, or give an unstripped build (--symbols FILE)"
            ));
        }
        // Where `malloc` lies beneath, it sees what an inlined allocator does.
        let inlined = if c_is_whole {
            Vec::new()
        } else {
            self.inlined(modules)
        };
        if let Some((name, _)) = inlined
            .iter()
            .find(|(_, known)| known.allocator.allocates())
        {
            notes.push(format!(
                "{name} is inlined in places, and what it allocates there is missing; {LESS_INLINING}"
            ));
        }
        let inlined_free = inlined
            .iter()
            .find(|(_, known)| known.allocator.takes_blocks());
        if let Some((name, _)) = inlined_free.filter(|_| unfreed.is_none()) {
            notes.push(format!(
                "{name} is inlined in places and frees unseen there, so what is in use is left \
                 out; {LESS_INLINING}"
            ));
        }
        Coverage {
            sees_allocations: true,
            misses_frees: unfreed.is_some() || inlined_free.is_some(),
            notes,
        }
    }

    fn probed(&self, modules: &'a [ProbedModule]) -> impl Iterator<Item = &Candidate<'a>> {
        (self.candidates.iter().zip(modules)).flat_map(|(candidates, module)| {
            (module.allocators.iter()).map(|probed| &candidates[&probed.function][probed.way])
        })
    }

    fn why_nothing_was_found(&self) -> String {
        let name = &self.wasm.name;
        let start = format!("no allocator was found in {name}, so only memory.grow is shown");
        let mut candidates = self.candidates.iter().flat_map(BTreeMap::values).flatten();
        if let Some(misfit) = candidates.find(|it| it.known.allocator.allocates()) {
            return format!(
                "{start}: {} does not have the parameters that were expected; describe it as \
                 compiled (--allocator 'NAME(_, size)')",
                misfit.function.name
            );
        }
        if let Some((inlined, _)) = self.inlined(&[]).first() {
            return format!("{start}: {inlined} is inlined wherever it is called; {LESS_INLINING}");
        }
        let has_names = (0..self.wasm.binary.module_count()).any(|module| {
            let functions = lock(&self.wasm.symbolizer).functions(module, &|_| true);
            functions.iter().any(|function| !function.is_export_alone)
        });
        match has_names {
            true => format!(
                "{start}: no function has the name of a known one; describe yours \
                 (--allocator 'NAME(size)')"
            ),
            false => format!(
                "{start}: its functions have no names; build without stripping, or give an \
                 unstripped build (--symbols FILE)"
            ),
        }
    }

    /// The allocators that are inlined in a function other than one with probes.
    fn inlined(&self, modules: &[ProbedModule]) -> Vec<(String, &'a Known)> {
        let binary = &self.wasm.binary;
        let mut names = BTreeSet::new();
        for module in 0..binary.module_count() {
            let probed = modules.get(module).map_or(&[][..], |it| &it.allocators);
            let bodies = probed
                .iter()
                .filter_map(|it| binary.function_range(module, it.function));
            let bodies: Vec<_> = bodies.collect();
            let calls =
                lock(&self.wasm.symbolizer).inlined_calls(module, &|it| may_matter(self.known, it));
            let outside = (calls.into_iter())
                .filter(|(offset, _)| !bodies.iter().any(|body| body.contains(offset)));
            names.extend(outside.map(|(_, name)| name));
        }
        let with_known = names.into_iter().filter_map(|name| {
            let known = self.known.iter().find(|known| known.is_called(&name))?;
            Some((name, known))
        });
        with_known.collect()
    }
}

/// Described allocators come first, and may have any name.
fn may_matter(known: &[Known], mangled: &str) -> bool {
    known
        .first()
        .is_some_and(|it| it.family == Family::Described)
        || may_be_built_in(mangled)
}

const LESS_INLINING: &str = "mark the allocator's functions as never inlined, or optimize less";
