//! Keeping the compiled code that samples were taken in.

use std::collections::BTreeMap;
use std::ops::Range;

use wasmheat_profile::{Code, InstructionSet, Location, Profile, StackId};

use super::{Position, Resolved};
use crate::guest::{CompiledFunction, Guest, TextOffset};
use crate::guests::{GuestId, GuestTable};
use crate::raw::{RawFrame, RawProfile};
use crate::settings::Settings;

/// A node that has samples, the stack that it is shown at, and its instruction.
type Leaf = (usize, StackId, TextOffset);

/// Moves each node that has samples to a location that also gives its compiled instruction.
pub(super) fn attach(
    raw: &RawProfile,
    nodes: &mut [Resolved],
    guests: &GuestTable,
    settings: &Settings,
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
            && (settings.machine_code || guests.get(guest).compiled.engine().is_pulley())
        {
            leaves
                .entry(guest)
                .or_default()
                .push((position, stack, offset));
        }
    }
    for (guest, mut leaves) in leaves {
        let guest = guests.get(guest);
        let mut address_map = guest.compiled.address_map().peekable();
        let start_of = |leaf: &Leaf| guest.function_at(leaf.2).map(|at| at.text.start);
        leaves.sort_unstable_by_key(|leaf| leaf.2);
        for leaves in leaves.chunk_by(|a, b| start_of(a) == start_of(b)) {
            let Some(function) = guest.function_at(leaves[0].2) else {
                continue;
            };
            let text = function.text.start.0 as usize..function.text.end.0 as usize;
            let entries = std::iter::from_fn(|| address_map.next_if(|(at, _)| *at < text.end));
            let location = profile.location(profile.stack(leaves[0].1).location);
            let mut code = code_of(guest, text.clone(), location, profile);
            code.origins = origins(guest, function, entries);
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

fn code_of(guest: &Guest, text: Range<usize>, location: &Location, profile: &Profile) -> Code {
    let instruction_set = match guest.compiled.engine().is_pulley() {
        true => InstructionSet::PULLEY,
        false => InstructionSet::HOST,
    };
    let name = (profile.frames(location).next()).map_or("", |frame| &frame.function.name);
    let mut code = Code::new(
        name,
        instruction_set,
        guest.compiled.text()[text.clone()].to_vec(),
    );
    (code.mapping, code.address) = (location.mapping, text.start as u64);
    code
}

/// `entries` ascend, and may start before the function.
fn origins(
    guest: &Guest,
    function: &CompiledFunction,
    entries: impl Iterator<Item = (usize, Option<u32>)>,
) -> Vec<(u32, u32)> {
    let prologue = function.body.iter().map(|body| (0, body.start.0));
    let mapped = entries.filter_map(|(native, wasm)| {
        let offset = (native as u32).checked_sub(function.text.start.0)?;
        // Probes come from no instruction.
        Some((offset, guest.original(wasm? as usize).map_or(0, |at| at.0)))
    });
    let mut origins = Vec::from_iter(prologue.chain(mapped));
    origins.dedup_by_key(|(_, origin)| *origin);
    origins
}
