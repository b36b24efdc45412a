//! Finding code that may allocate or free without calling a function that has probes.
//!
//! DWARF names the copies that a compiler has inlined. Without it, a copy shows by writing the
//! allocator's state. Each such piece of code is a *suspect*, and gets a tripwire. Only one that
//! runs makes the figures doubtful, so copies on paths that are never taken cost nothing.

mod copies;
mod ranges;
mod state;

use std::ops::Range;
use std::sync::OnceLock;

use wasmheat_rewrite::heap::Tripwire;

use self::copies::{sort_copies, wrappers};
use self::ranges::Ranges;
use self::state::{State, bases};
use crate::heap::allocators;
use crate::heap::analysis::survey::{Found, InlinedCopy, Survey};
use crate::wasm::Wasm;

/// What a suspect does unseen. Dumps store their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hidden {
    Allocations,
    /// Frees or resizes, and perhaps allocations too.
    Frees,
    /// Whatever a program's own allocator does before it calls a known one.
    Wrapping,
    /// The same, where some calls of that allocator have probes. A block can then be allocated at
    /// one address and freed at another.
    SomeWrapping,
}

pub(super) struct Suspect {
    pub code: Range<u32>,
    pub hides: Hidden,
    /// The allocator that it is a copy of, or whose state it writes. For a wrapper, its file.
    pub allocator: String,
    /// Whether DWARF says that it is a copy.
    pub is_certain: bool,
}

/// Those of one guest. A tripwire's id is its suspect's position.
#[derive(Default)]
pub(super) struct Suspects {
    all: Vec<Suspect>,
    /// For each kind of [`Hidden`], the first that has run in any instance.
    first_run: [OnceLock<usize>; 4],
}

impl Suspects {
    /// Adds those of one core module, and returns their tripwires.
    pub fn find(&mut self, survey: &Survey<'_>) -> Vec<Tripwire> {
        let first = self.all.len();
        self.all.extend(suspects(survey));
        let tripwires = (first..).zip(&self.all[first..]).map(|(id, it)| Tripwire {
            code: it.code.clone(),
            id: id as u32,
            group: it.hides as u8,
        });
        tripwires.collect()
    }

    /// The suspect's offset in the code section, then a bit if it is certain, and two for what it hides.
    pub fn lasting_id(&self, wasm: &Wasm, tripwire: u32) -> u32 {
        let suspect = &self.all[tripwire as usize];
        let offset = suspect.code.start - code_start(wasm);
        offset << 3 | u32::from(suspect.is_certain) << 2 | suspect.hides as u32
    }

    /// Those that have run, by their [lasting ids](Self::lasting_id).
    pub fn of_lasting_ids(wasm: &Wasm, ids: impl Iterator<Item = u32>) -> Self {
        use Hidden::*;
        let mut suspects = Self::default();
        for id in ids {
            let start = code_start(wasm).saturating_add(id >> 3);
            let hides = [Allocations, Frees, Wrapping, SomeWrapping][id as usize & 3];
            suspects.all.push(Suspect {
                code: start..start,
                hides,
                allocator: match hides {
                    Allocations | Frees => "an allocator".to_owned(),
                    Wrapping | SomeWrapping => wasm.name.clone(),
                },
                is_certain: id & 4 != 0,
            });
            suspects.note_run(suspects.all.len() as u64 - 1);
        }
        suspects
    }

    pub fn note_run(&self, tripwire: u64) {
        if let Some(suspect) = self.all.get(tripwire as usize) {
            self.first_run[suspect.hides as usize].get_or_init(|| tripwire as usize);
        }
    }

    pub fn first_run(&self, hides: Hidden) -> Option<&Suspect> {
        Some(&self.all[*self.first_run[hides as usize].get()?])
    }
}

fn code_start(wasm: &Wasm) -> u32 {
    (wasm.binary.modules().first()).map_or(0, |module| module.code.start as u32)
}

fn suspects(survey: &Survey<'_>) -> Vec<Suspect> {
    if !survey.probed().any(|found| found.known.allocates()) {
        return Vec::new();
    }
    let mut roots = survey.others(allocators::is_set_up);
    roots.extend(survey.found.keys());
    let inside = survey.graph.owned_by(&roots);
    let body = |function: &u32| {
        let body = (survey.wasm.binary).function_range(survey.module, *function)?;
        Some(body.start.0..body.end.0)
    };
    // A constructor is no allocator, so what DWARF shows there counts.
    let allocators = survey
        .graph
        .owned_by(&survey.found.keys().copied().collect());
    let allocator_code = Ranges::of(allocators.iter().filter_map(body));

    let (passing, hiding) = sort_copies(survey, &allocator_code);
    let explained = Ranges::of(hiding.iter().map(|copy| copy.code.clone()));
    let mut suspects = Vec::from_iter(hiding.into_iter().map(|copy| Suspect {
        code: copy.code.clone(),
        hides: match copy.known.is_some_and(|known| !known.takes_blocks()) {
            true => Hidden::Allocations,
            false => Hidden::Frees,
        },
        allocator: copy.name.clone(),
        is_certain: true,
    }));

    suspects.extend(wrappers(survey, &passing));

    // A copy that leaves the allocating to a probed function may still tidy the free lists.
    let only_allocates = |copy: &&InlinedCopy<'_>| copy.known.is_some_and(|it| !it.takes_blocks());
    let preparing = passing.into_iter().filter(only_allocates);
    let preparing = Ranges::of(preparing.map(|copy| copy.code.clone()));
    let mut suspect = |code, allocator: &Found<'_>| {
        suspects.push(Suspect {
            code,
            hides: Hidden::Frees,
            allocator: allocator.function.name.clone(),
            is_certain: false,
        })
    };
    for allocates in [true, false] {
        let bases = Vec::from_iter(bases(survey).filter(|it| it.known.allocates() == allocates));
        let Some(first) = bases.first() else {
            continue;
        };
        let bases = bases.iter().map(|found| found.function.index).collect();
        for offset in State::of(survey, &bases, &inside).writes_from_outside(survey, &inside) {
            if !explained.contains(offset) && (allocates || !preparing.contains(offset)) {
                suspect(offset..offset + 1, first);
            }
        }
    }
    let internals = survey.others(allocators::is_internal);
    if let Some(first) = survey.probed().find(|found| found.known.allocates()) {
        (internals.iter().filter_map(body)).for_each(|code| suspect(code, first));
    }
    suspects
}
