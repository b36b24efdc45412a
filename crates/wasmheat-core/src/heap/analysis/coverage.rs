//! Judging what a guest's probes will and will not show, and saying why.

use std::collections::BTreeSet;

use wasmheat_wasm::FileOffset;

use super::HeapAnalysis;
use super::inlining::{Hidden, Suspect, Suspects};
use super::survey::{Found, Survey};
use crate::guest::GuestId;
use crate::heap::allocators::{AllocatorList, Family, KnownAllocator};
use crate::wasm::Wasm;

const LESS_INLINING: &str = "mark the allocator's functions as never inlined, or optimize less, or profile it before `wasmheat pgo`";
const LEFT_OUT: &str = "so what is in use is left out";
const MAX_NAMES: usize = 3;

/// What can be seen of the heaps of some guests.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub(crate) sees_allocations: bool,
    pub(crate) misses_frees: bool,
    /// Whether a guest may allocate much without one call of a probed function.
    pub(super) may_miss_all: bool,
    pub(super) notes: Vec<String>,
    /// That a guest has no allocator and never grows a memory. It is no news beside a guest that
    /// has one, as the first is then a helper.
    notes_if_alone: Vec<String>,
}

impl Coverage {
    /// That of the guests that `ran`, or of all.
    pub fn of(
        guests: &[(GuestId, &Wasm, &HeapAnalysis)],
        ran: Option<&BTreeSet<GuestId>>,
        allocators: &AllocatorList,
    ) -> Self {
        let mut coverage = Self::default();
        for (id, wasm, analysis) in guests {
            let counts = match ran {
                None => true,
                Some(ran) if !ran.is_empty() => ran.contains(id),
                // The guest that ran has either allocated nothing, or has no probes to tell of it.
                Some(_) => {
                    coverage.sees_allocations |= analysis.coverage.sees_allocations;
                    !analysis.has_memory
                }
            };
            if counts {
                coverage.add(&analysis.coverage);
                coverage.note_suspects(wasm, &analysis.suspects);
            }
        }
        let is_used = |name| guests.iter().any(|(.., it)| it.described.contains(name));
        let unused = allocators
            .described()
            .filter(|known| !is_used(&known.pattern));
        coverage.notes.extend(unused.map(|known| {
            let (name, count) = (&known.pattern, known.signatures[0].parameters.len());
            format!(
                "the allocator {name} was not used, as no function has that name and as many \
                 parameters as were described ({count}); give the name as profiles show it, with \
                 _ for each parameter of no interest"
            )
        }));
        coverage
    }

    /// What the code of one guest shows. `modules` are its core modules.
    pub(super) fn before_running(wasm: &Wasm, modules: &[Survey<'_>], has_gc_types: bool) -> Self {
        let probed = Vec::from_iter(modules.iter().flat_map(Survey::probed));
        // What a host passes to an interpreter would pass for all that its script allocates.
        let counts = |found: &&Found<'_>| {
            found.known.allocates()
                && (found.known.family != Family::CanonicalAbi || !wasm.is_interpreted())
        };
        let mut coverage = Self {
            sees_allocations: probed.iter().any(counts),
            ..Self::default()
        };
        coverage.note_misfits(modules);
        coverage.may_miss_all = !coverage.sees_allocations || !coverage.notes.is_empty();
        if !coverage.sees_allocations {
            let note = why_nothing_was_found(wasm, modules);
            let mut functions = modules.iter().flat_map(|it| it.graph.iter());
            if functions.any(|(_, it)| it.grows_memory) || !coverage.notes.is_empty() {
                coverage.notes.insert(0, note);
            } else if !has_gc_types {
                coverage.notes_if_alone.push(note);
            }
            // No figure in use is its to spoil.
            coverage.misses_frees = false;
            return coverage;
        }

        let name = &wasm.name;
        if modules.iter().any(hides_rust_allocator) {
            coverage.may_miss_all = true;
            coverage.miss_frees(format!(
                "the global allocator of {name} is inlined wherever it is called, so Rust's \
                 allocations are missing and what is in use is left out; {LESS_INLINING}"
            ));
        } else if let Some(found) = unfreed(modules, &probed) {
            let allocator = &found.function.name;
            coverage.miss_frees(match found.known.family {
                Family::Collected => {
                    format!(
                        "a garbage collector frees the blocks of {allocator} unseen, {LEFT_OUT}"
                    )
                }
                _ => format!(
                    "{name} has no known function that frees the blocks of {allocator}, \
                     {LEFT_OUT}; build it with less inlining, or describe that function \
                     (--allocator 'NAME(ptr)')"
                ),
            });
        } else if let Some(export) = modules.iter().find_map(bypassed_free) {
            coverage.miss_frees(format!(
                "{name} can free blocks without calling its export {export}, {LEFT_OUT}; build \
                 without stripping, or give an unstripped build (--symbols FILE)"
            ));
        }
        if modules.iter().any(|survey| survey.has_inferred_allocators) {
            coverage.notes.push(format!(
                "{name} names no allocator, so only the blocks of its QuickJS are counted"
            ));
        }
        let mut allocating = probed.iter().filter(|found| found.known.allocates());
        if allocating.all(|found| found.function.is_export_alone) {
            coverage.may_miss_all = true;
            coverage.notes.push(format!(
                "{name} names only its exports, so allocations that pass them by are missing; \
                 build without stripping, or give an unstripped build (--symbols FILE)"
            ));
        }
        coverage
    }

    /// Adds what is seen of a guest's structs and arrays.
    pub(super) fn add_gc_objects(&mut self, wasm: &Wasm) {
        let result = match self.sees_allocations {
            true => "so they never count as in use",
            false => LEFT_OUT,
        };
        self.misses_frees |= !self.sees_allocations;
        self.sees_allocations = true;
        self.notes.push(format!(
            "the engine frees the structs and arrays of {} unseen, {result}",
            wasm.name
        ));
    }

    /// Adds what the suspects of a guest have shown by running.
    fn note_suspects(&mut self, wasm: &Wasm, suspects: &Suspects) {
        let place = |suspect: &Suspect| {
            let frame = wasm
                .symbolizer()
                .frames(FileOffset(suspect.code.start))
                .pop();
            frame.map(|frame| frame.name).unwrap_or_default()
        };
        if let Some(suspect) = suspects.first_run(Hidden::Allocations) {
            let (allocator, place) = (&suspect.allocator, place(suspect));
            self.notes.push(format!(
                "{allocator} is inlined in places, such as {place}, and what it allocates there \
                 is missing from every figure; {LESS_INLINING}"
            ));
        }
        let in_part = suspects.first_run(Hidden::SomeWrapping);
        if let Some(suspect) = in_part.or(suspects.first_run(Hidden::Wrapping)) {
            let (file, place) = (&suspect.allocator, place(suspect));
            self.misses_frees |= in_part.is_some();
            let result = in_part.map_or("", |_| ", and what is in use is left out");
            self.notes.push(format!(
                "the global allocator of {file} is inlined in places, such as {place}, so the \
                 figures there are those of the allocator that it calls, and are wrong if it adds \
                 a header or keeps blocks of its own{result}; mark its methods #[inline(never)]"
            ));
        }
        if let Some(suspect) = suspects.first_run(Hidden::Frees) {
            let (allocator, place) = (&suspect.allocator, place(suspect));
            self.miss_frees(match suspect.is_certain {
                true => format!(
                    "{allocator} is inlined in places, such as {place}, and frees or resizes \
                     unseen there, {LEFT_OUT}; {LESS_INLINING}"
                ),
                false => format!(
                    "{place} has changed the state of {allocator} without calling it, as an \
                     inlined copy does; allocations and frees may be missing, {LEFT_OUT}; \
                     {LESS_INLINING}, or describe the function (--allocator 'NAME(size)')"
                ),
            });
        }
    }

    /// The same, by the ids that a standalone module's tripwires have.
    pub(crate) fn note_lasting_tripwires(&mut self, wasm: &Wasm, ids: impl Iterator<Item = u32>) {
        self.note_suspects(wasm, &Suspects::of_lasting_ids(wasm, ids));
    }

    /// Adds what was judged of a standalone module when it was made.
    pub(crate) fn add_judged(
        &mut self,
        sees_allocations: bool,
        misses_frees: bool,
        mut notes: Vec<String>,
    ) {
        self.sees_allocations |= sees_allocations;
        self.misses_frees |= misses_frees;
        notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut notes);
    }

    /// Adds another guest's.
    fn add(&mut self, other: &Self) {
        self.sees_allocations |= other.sees_allocations;
        self.misses_frees |= other.misses_frees;
        self.notes.extend_from_slice(&other.notes);
        (self.notes_if_alone).extend_from_slice(&other.notes_if_alone);
    }

    /// The notes that apply, once each.
    pub(crate) fn into_notes(self) -> Vec<String> {
        let alone = self.notes_if_alone.into_iter();
        let alone = alone.filter(|_| !self.sees_allocations);
        let mut seen = BTreeSet::new();
        (alone.chain(self.notes))
            .filter(|note| seen.insert(note.clone()))
            .collect()
    }

    fn miss_frees(&mut self, note: String) {
        self.misses_frees = true;
        self.notes.push(note);
    }

    /// Functions that have an allocator's name, and parameters that cannot be told apart.
    fn note_misfits(&mut self, modules: &[Survey<'_>]) {
        let (mut names, mut hides_frees, mut first) = (BTreeSet::new(), false, None);
        for survey in modules {
            let freeing = survey.gateways(KnownAllocator::takes_blocks);
            for (index, found) in survey.found.iter().filter(|it| it.1.signature.is_none()) {
                names.insert(found.function.name.as_str());
                first.get_or_insert(found);
                hides_frees |= found.known.takes_blocks() && !survey.passes_on(*index, &freeing);
            }
        }
        let Some(first) = first else {
            return;
        };
        let verb = if names.len() == 1 { "does" } else { "do" };
        let roles = match (first.known.takes_blocks(), first.known.allocates()) {
            (true, true) => "ptr, size",
            (true, false) => "ptr",
            (false, _) => "size",
        };
        let (name, count) = (&first.function.name, first.parameter_count);
        let mut list = Vec::from_iter(names.iter().copied().take(MAX_NAMES)).join(", ");
        if names.len() > MAX_NAMES {
            list += &format!(" and {} more", names.len() - MAX_NAMES);
        }
        self.misses_frees |= hides_frees;
        let result = match hides_frees && self.sees_allocations {
            true => " and what is in use is left out",
            false => "",
        };
        self.notes.push(format!(
            "{list} {verb} not have the parameters that were expected, so calls may be \
             missing{result}; describe the {count} that {name} has, with _ for those of no \
             interest (--allocator 'NAME({roles})')"
        ));
    }
}

/// Whether Rust's vectors grow without any probed function. A `malloc` that is linked for the C
/// library's own use is no sign that Rust uses it.
fn hides_rust_allocator(survey: &Survey<'_>) -> bool {
    let (growers, gateways) = (
        vector_growers(survey),
        survey.gateways(KnownAllocator::allocates),
    );
    !growers.is_empty() && !growers.iter().any(|it| survey.passes_on(*it, &gateways))
}

fn vector_growers(survey: &Survey<'_>) -> BTreeSet<u32> {
    survey.others(|name| {
        name.trim_start_matches('<').starts_with("alloc::raw_vec::") && name.contains("grow")
    })
}

/// An allocator whose blocks no probed function frees.
fn unfreed<'s>(modules: &[Survey<'_>], probed: &[&'s Found<'s>]) -> Option<&'s Found<'s>> {
    let of = |family| probed.iter().filter(move |it| it.known.family == family);
    let has_free = |family| {
        // One described function can do it all, as Lua's does.
        of(family).any(|it| !it.known.allocates())
            || family == Family::Described && of(family).any(|it| it.known.takes_blocks())
    };
    // A linker leaves `free` out of a program that never frees.
    let c_is_whole = [Family::C, Family::OverC]
        .into_iter()
        .any(|family| has_free(family) || of(family).any(|it| !it.function.is_export_alone));
    let rust_ends_in_c = || {
        modules.iter().any(|survey| {
            let c = survey.gateways(|known| known.family == Family::C);
            let mut rust = survey.probed().filter(|it| it.known.family == Family::Rust);
            rust.any(|found| survey.passes_on(found.function.index, &c))
        })
    };
    let rust_is_whole = has_free(Family::Rust) || c_is_whole && rust_ends_in_c();
    let mut allocating = probed.iter().copied().filter(|it| it.known.allocates());
    allocating.find(|found| match found.known.family {
        Family::C | Family::OverC => !c_is_whole,
        Family::Rust => !rust_is_whole,
        Family::CanonicalAbi => !c_is_whole && probed.iter().all(|it| it.known.allocates()),
        family => !has_free(family),
    })
}

fn why_nothing_was_found(wasm: &Wasm, modules: &[Survey<'_>]) -> String {
    let name = &wasm.name;
    let start = format!("no allocator was found in {name}, so only memory.grow is shown");
    let mut found = modules.iter().flat_map(|it| it.found.values());
    if found.any(|it| it.known.allocates() && it.known.family != Family::CanonicalAbi) {
        return start;
    }
    let mut inlined = modules.iter().flat_map(|it| &it.inlined);
    let inlined = inlined.find(|copy| copy.known.is_some_and(KnownAllocator::allocates));
    let inlined = inlined.map(|copy| copy.name.as_str());
    let is_rust = || modules.iter().any(hides_rust_allocator);
    if let Some(inlined) = inlined.or_else(|| is_rust().then_some("the global allocator")) {
        return format!("{start}: {inlined} is inlined wherever it is called; {LESS_INLINING}");
    }
    let has_names = (0..wasm.binary.module_count()).any(|module| {
        let functions = wasm.symbolizer().functions(module, &|_| true);
        functions.iter().any(|function| !function.is_export_alone)
    });
    match has_names {
        true => format!(
            "{start}: no function has the name of a known one; describe yours \
             (--allocator 'NAME(size)')"
        ),
        false => format!(
            "{start}: its functions have no names; build without stripping, give an unstripped \
             build (--symbols FILE), or describe the exports that allocate and free \
             (--allocator 'NAME(size)' --allocator 'NAME(ptr)')"
        ),
    }
}

/// An export of a stripped module that frees for the host alone, as wasm-bindgen's does. The module's
/// own code never calls it, but shares the code behind it.
fn bypassed_free<'a>(survey: &'a Survey<'_>) -> Option<&'a str> {
    let graph = &survey.graph;
    let mut unused = survey
        .probed()
        .filter(|found| {
            found.function.is_export_alone
                && !found.known.allocates()
                && graph.callers(found.function.index).next().is_none()
        })
        .peekable();
    unused.peek()?;
    let owned = graph.owned_by(&survey.probed().map(|it| it.function.index).collect());
    let is_shared = |callee: u32| !owned.contains(&callee);
    let found = unused.find(|found| graph.callees(found.function.index).any(is_shared))?;
    Some(&found.function.name)
}
