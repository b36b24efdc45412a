//! Keeping the compiled code that samples were taken in.

use std::collections::BTreeMap;
use std::ops::Range;

use wasmheat_profile::{Code, InstructionSet, Location, Profile, StackId};

use super::Options;
use super::stacks::{Position, ResolvedStack};
use crate::code_map::{AddressEntry, CodeMap, CompiledFunction, TextOffset};
use crate::guest::{GuestId, GuestMap};
use crate::raw::{RawFrame, RawProfile};

/// A node that has samples, the stack that it is shown at, and its instruction.
type Leaf = (usize, StackId, TextOffset);

/// Moves each node that has samples to a location that also gives its compiled instruction.
pub(super) fn attach(
    raw: &RawProfile,
    nodes: &mut [ResolvedStack],
    guests: &GuestMap,
    options: &Options,
    profile: &mut Profile,
) {
    let mut leaves: BTreeMap<GuestId, Vec<Leaf>> = BTreeMap::new();
    for (position, (_, frame)) in (1..).zip(raw.nodes()) {
        let node = nodes[position];
        if let (RawFrame::Native(guest, offset), Some(stack)) = (frame, node.stack)
            && raw.values()[position] != [0, 0]
            && node.is_shown
            && !node.is_in_probe
            && matches!(node.position, Position::Guest(Some(_)))
            && (options.machine_code
                || guests[&guest].code.instruction_set == InstructionSet::PULLEY)
        {
            leaves
                .entry(guest)
                .or_default()
                .push((position, stack, offset));
        }
    }
    for (guest, mut leaves) in leaves {
        let map = &guests[&guest].code;
        let mut address_map = map.address_map.entries().peekable();
        let start_of = |leaf: &Leaf| map.function_at(leaf.2).map(|at| at.text.start);
        leaves.sort_unstable_by_key(|leaf| leaf.2);
        for leaves in leaves.chunk_by(|a, b| start_of(a) == start_of(b)) {
            let Some(function) = map.function_at(leaves[0].2) else {
                continue;
            };
            let text = function.text.start.0 as usize..function.text.end.0 as usize;
            let entries =
                std::iter::from_fn(|| address_map.next_if(|(at, _)| *at < function.text.end));
            let location = profile.location(profile.stack(leaves[0].1).location);
            let mut code = code_of(map, text, location, profile);
            code.origins = origins(map, function, entries);
            let code = profile.add_code(code);
            for &(position, stack, offset) in leaves {
                let stack = profile.stack(stack);
                let mut location = profile.location(stack.location).clone();
                location.machine = Some((code, offset.0 - function.text.start.0));
                let location = profile.add_location(location);
                nodes[position].stack = Some(profile.add_stack(stack.caller, location));
            }
        }
    }
}

fn code_of(map: &CodeMap, text: Range<usize>, location: &Location, profile: &Profile) -> Code {
    let name = (profile.frames(location).next()).map_or("", |frame| &frame.function.name);
    let mut code = Code::new(name, map.instruction_set, map.text()[text.clone()].to_vec());
    (code.mapping, code.address) = (location.mapping, text.start as u64);
    code
}

/// `entries` ascend, and may start before the function.
fn origins(
    map: &CodeMap,
    function: &CompiledFunction,
    entries: impl Iterator<Item = AddressEntry>,
) -> Vec<(u32, u32)> {
    let prologue = function.body.iter().map(|body| (0, body.start.0));
    let mapped = entries.filter_map(|(native, wasm)| {
        let offset = native.0.checked_sub(function.text.start.0)?;
        // Probes come from no instruction.
        Some((offset, map.original(wasm? as usize).map_or(0, |at| at.0)))
    });
    let mut origins = Vec::from_iter(prologue.chain(mapped));
    origins.dedup_by_key(|(_, origin)| *origin);
    origins
}
