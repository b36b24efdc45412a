//! The state of an allocator, and who else writes it.

use std::collections::HashSet;

use wasmheat_rewrite::heap::{Effect, Place, ScannedFunction};

use crate::heap::allocators::Family;
use crate::heap::analysis::call_graph::Functions;
use crate::heap::analysis::survey::{Found, Survey};

/// The allocators that do the work themselves. One that calls another may only count the calls,
/// in variables that the rest of the program is free to change.
pub(super) fn bases<'s>(survey: &'s Survey<'_>) -> impl Iterator<Item = &'s Found<'s>> {
    survey.probed().filter(|found| {
        let index = found.function.index;
        matches!(found.known.family, Family::C | Family::Rust | Family::Zig)
            && !(survey.graph.callees(index)).any(|it| it != index && survey.is_probed(it))
    })
}

/// The places in which some allocators keep track of their blocks.
pub(super) struct State {
    places: HashSet<Place>,
    /// The functions that those allocators call and that write those places, at once or in turn.
    writers: Functions,
}

impl State {
    pub fn of(survey: &Survey<'_>, bases: &Functions, inside: &Functions) -> Self {
        let graph = &survey.graph;
        let stack_pointers = graph.iter().flat_map(|(_, it)| &it.stack_pointers);
        let stack_pointers: HashSet<_> = stack_pointers.map(|it| Place::Global(*it)).collect();
        let written_by = |functions: &Functions| {
            let accesses = functions.iter().flat_map(|it| &graph[*it].accesses);
            let stores = accesses.filter(|access| access.effect == Effect::Store);
            let places = stores.map(|access| access.place);
            HashSet::from_iter(places.filter(|place| !stack_pointers.contains(place)))
        };
        let helpers = graph.reachable(bases, |it| !survey.found.contains_key(&it));
        let mut state = Self {
            places: written_by(&(&helpers & inside)),
            writers: Functions::new(),
        };
        // A helper that others call too may be the C library's. It is the allocator's if it uses
        // the allocator's state.
        let mut shared = &helpers - inside;
        shared.retain(|it| graph[*it].accesses.iter().any(|it| state.holds(it.place)));
        state.places.extend(written_by(&shared));

        let mut writers = &helpers - bases;
        writers.retain(|it| state.stores(&graph[*it]).next().is_some());
        let is_helper = |it| helpers.contains(&it) && !bases.contains(&it);
        state.writers = graph.leading_to(&writers, is_helper);
        state
    }

    /// Where the other functions write the state, or call a helper that does.
    pub fn writes_from_outside(&self, survey: &Survey<'_>, inside: &Functions) -> Vec<u32> {
        let is_outside = |index: &u32| !inside.contains(index) && !self.writers.contains(index);
        let outside = survey.graph.iter().filter(|(index, _)| is_outside(index));
        let mut offsets = Vec::new();
        for (_, function) in outside {
            let calls = function.calls.iter();
            let calls = calls.filter(|call| self.writers.contains(&call.callee));
            offsets.extend(calls.map(|call| call.offset));
            // Code that only writes is setting the allocator up.
            let mut loads = function
                .accesses
                .iter()
                .filter(|it| it.effect == Effect::Load);
            if loads.any(|load| self.holds(load.place)) {
                offsets.extend(self.stores(function));
            }
        }
        offsets
    }

    fn stores(&self, function: &ScannedFunction) -> impl Iterator<Item = u32> {
        let stores = function.accesses.iter();
        let stores = stores.filter(|it| it.effect == Effect::Store && self.holds(it.place));
        stores.map(|store| store.offset)
    }

    /// A field at a large offset looks like an array too, so an array only matches an array.
    fn holds(&self, place: Place) -> bool {
        self.places.contains(&place)
            || matches!(place, Place::Address(at) if self.places.contains(&Place::Array(at)))
    }
}
