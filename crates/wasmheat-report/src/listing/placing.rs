//! Putting one function's costs on the instructions of a body that it is in.
//!
//! Only its own locations count, and only on its own instructions, so its rows add up to it. As in its
//! source, self is what lies in no callee, inlined or not.

use std::collections::{BTreeMap, HashSet};

use wasmheat_profile::{Location, LocationId};

use super::Listings;
use super::bodies::Disassembly;
use super::index::address;
use super::instruction::{Costs, Flow, Instruction, add_costs, position_of};
use super::pane::Part;
use crate::tally::Cost;

/// How many wasm instructions to either side are searched for one of the same line.
const NEAR: usize = 32;

/// By the position of an instruction. `None` has what fits no instruction.
pub(super) type Placed = BTreeMap<Option<usize>, (Costs, Vec<(LocationId, Part)>)>;

/// The rows of the samples that end at a location, and of those that go on into a call.
type Rows = [Option<usize>; 2];

impl Listings<'_> {
    pub(super) fn place_on_wasm(
        &self,
        function: usize,
        locations: &[(LocationId, &Location)],
        wasm: &[Instruction],
    ) -> Placed {
        self.place(function, locations, |location| {
            Some([address(location).and_then(|(_, at)| position_of(wasm, at)); 2])
        })
    }

    /// Costs that are only known by wasm address go to the first of a body's disassemblies: those of
    /// callees on its call, and the rest on its first instruction. `place_at` gives the line of a wasm
    /// address, or `None` if it is another function's.
    pub(super) fn place_on_machine(
        &self,
        function: usize,
        locations: &[(LocationId, &Location)],
        (code, is_first): (&Disassembly, bool),
        place_at: impl Fn(u32) -> Option<Option<(usize, u32)>>,
    ) -> Placed {
        let (mut firsts, mut calls) = (BTreeMap::new(), BTreeMap::new());
        for (position, instruction) in code
            .instructions
            .iter()
            .enumerate()
            .filter(|it| place_at(it.1.origin).is_some())
        {
            firsts.entry(instruction.origin).or_insert(position);
            if instruction.flow == Flow::Call {
                calls.entry(instruction.origin).or_insert(position);
            }
        }
        self.place(function, locations, |location| match location.machine {
            Some((id, offset)) => {
                (code.recorded == Some(id)).then(|| [position_of(&code.instructions, offset); 2])
            }
            None => is_first.then(|| {
                let origin = address(location).map_or(0, |(_, at)| at);
                // Much wasm, such as `local.get`, leaves no code of its own.
                let (after, before) = (firsts.range(origin..), firsts.range(..origin).rev());
                let mut near = after.clone().take(NEAR).chain(before.clone().take(NEAR));
                let on_its_line = near.find(|(other, _)| place_at(**other) == place_at(origin));
                let nearest = on_its_line.or(after.chain(before).next());
                let first = nearest.map(|(_, position)| *position);
                [first, calls.get(&origin).copied().or(first)]
            }),
        })
    }

    fn place(
        &self,
        function: usize,
        locations: &[(LocationId, &Location)],
        rows_of: impl Fn(&Location) -> Option<Rows>,
    ) -> Placed {
        let (mut placed, mut counted_calls) = (Placed::new(), HashSet::new());
        for &(id, location) in locations {
            let Some([leaf_row, call_row]) = rows_of(location) else {
                continue;
            };
            let innermost = self.profile.frames(location).last();
            let is_self = innermost.and_then(|it| self.index.position_of(it.key)) == Some(function);
            let leaves = self.index.leaves[id.index()].iter().map(|cost| Cost {
                own: if is_self { cost.own } else { 0 },
                ..*cost
            });
            // A caller's location never has a machine instruction.
            let site = address(location)
                .filter(|it| location.machine.is_none() && counted_calls.insert(*it));
            let callees = site.and_then(|site| self.index.addresses.get(&site));
            let callees = callees.iter().flat_map(|it| &it.costs).map(|cost| Cost {
                own: 0,
                total: cost.total.saturating_sub(cost.own),
            });
            for (row, costs, part) in [
                (leaf_row, Vec::from_iter(leaves), Part::Leaf),
                (call_row, Vec::from_iter(callees), Part::Callees),
            ] {
                if costs.iter().any(|cost| *cost != Cost::default())
                    || part == Part::Callees && location.machine.is_none()
                {
                    let (sums, parts) = placed.entry(row).or_default();
                    add_costs(sums, &costs);
                    parts.push((id, part));
                }
            }
        }
        placed
    }
}
