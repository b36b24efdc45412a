//! The samples of a heap recording.

use std::collections::HashMap;

use wasmheat_profile::{Profile, StackId, ValueType};

use super::Resolved;
use crate::filter::matches;
use crate::heap::{RawHeap, add_memory_sample};
use crate::labels::Labeller;
use crate::raw::Marker;

/// Functions that only pass a request on. Left at the end of each stack, they would be all that a
/// table of functions shows.
const PLUMBING: [&str; 16] = [
    "alloc::alloc::*",
    "alloc::raw_vec::*",
    "<alloc::alloc::*",
    "<alloc::raw_vec::*",
    "alloc::boxed::box_new_uninit",
    "__rustc::__r*",
    "__rust_*alloc*",
    "std::*::__libcpp_allocate*",
    "std::*::__libcpp_operator_new*",
    "std::*::__allocate_at_least*",
    "std::*::allocator<*>::allocate*",
    "std::*::allocator_traits<*>::allocate*",
    "mem.Allocator.*",
    "runtime.*",
    "internal/runtime/*",
    "reflect.unsafe_New*",
];
/// Less growth than this share outside the allocators is their own set-up, or a stack's.
const UNEXPLAINED_SHARE: u64 = 4;
const TRUSTED_SAMPLES: u64 = 100;

pub(super) fn add_samples(
    profile: &mut Profile,
    raw: &RawHeap,
    nodes: &[Resolved],
    labels: &mut Labeller<'_>,
) {
    let mut row = vec![0; profile.sample_types().len()];
    let first_column = row.len() - raw.sample_types().len();
    let mut trimmed = HashMap::new();
    let mut marked = [0; Marker::ALL.len()];
    let mut unexplained: Vec<(u64, StackId)> = Vec::new();
    for sample in &raw.samples {
        let node = &nodes[sample.stack.index()];
        let whole = node.stack_in(profile);
        let stack = *(trimmed.entry(whole))
            .or_insert_with(|| without_plumbing(profile, whole).unwrap_or(whole));
        let labels = labels.add(profile, node.labels, sample.size_limit);
        row[first_column..].copy_from_slice(&sample.values);
        profile.add_sample(stack, labels, &row);
        node.count_markers(&mut marked, sample.objects);
        unexplained
            .extend((sample.unexplained_growth > 0).then_some((sample.unexplained_growth, whole)));
    }
    add_memory_sample(profile, raw);
    let allocated = profile.sample_type("alloc_space");
    profile.set_default_sample_type(allocated.unwrap_or(row.len() - 1));

    profile.notes.extend(raw.notes.iter().cloned());
    let objects = raw.samples.iter().map(|sample| sample.objects);
    let objects = objects.fold(0, u64::saturating_add);
    for (marker, count) in Marker::ALL.into_iter().zip(marked) {
        profile.notes.extend(match marker {
            Marker::Folded => (count > 0).then(|| {
                format!("{count} of {objects} allocations came after the most stacks that are kept; see [folded]")
            }),
            _ => marker.note(count, objects, "allocations"),
        });
    }
    note_unexplained_growth(profile, &unexplained);
    (profile.period).get_or_insert((ValueType::new("space", "bytes"), raw.rate.max(1) as i64));
    if allocated.is_some_and(|column| (profile.total(column) as u64) < TRUSTED_SAMPLES * raw.rate) {
        profile.notes.push(format!(
            "too little was allocated to trust samples of one in {} bytes; lower the heap \
                 rate, or run the guest for longer",
            raw.rate
        ));
    }
}

/// `None` if there is nothing else on the stack.
fn without_plumbing(profile: &mut Profile, mut stack: StackId) -> Option<StackId> {
    loop {
        let innermost = profile.stack(stack);
        let mut location = profile.location(innermost.location).clone();
        let kept = location.lines.iter().position(|line| {
            let name = &profile.function(line.function).name;
            !PLUMBING.iter().any(|pattern| matches(pattern, name))
        });
        if let Some(kept) = kept {
            location.lines.drain(..kept);
            let location = profile.add_location(location);
            return Some(profile.add_stack(innermost.caller, location));
        }
        stack = innermost.caller?;
    }
}

fn note_unexplained_growth(profile: &mut Profile, unexplained: &[(u64, StackId)]) {
    let bytes = unexplained
        .iter()
        .map(|(bytes, _)| *bytes)
        .fold(0, u64::saturating_add);
    let grown = profile.total(profile.sample_types().len() - 1) as u64;
    if let Some((_, largest)) = unexplained.iter().max()
        && bytes > grown / UNEXPLAINED_SHARE
    {
        let names = profile.stack_names(*largest);
        let names = names[names.len().saturating_sub(3)..].join(" > ");
        profile.notes.push(format!(
            "{bytes} of {grown} bytes of growth came from outside the known allocators, most from \
             {names}; if an allocator is there, describe it (--allocator 'NAME(size)')"
        ));
    }
}
