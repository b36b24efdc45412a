//! The samples of a heap recording.

use std::collections::HashMap;

use wasmheat_profile::internal::add_memory_sample;
use wasmheat_profile::{Profile, StackId, ValueType};

use super::labels::{Blocks, Labeller};
use super::locations::Locations;
use super::plumbing::Trimmer;
use super::recorded::RawSlice;
use super::stacks::{Position, ResolvedStack};
use crate::heap::RawHeap;
use crate::raw::{Marker, NodeId};

/// Less growth than this share outside the allocators is their own set-up, or a stack's.
const UNEXPLAINED_SHARE: u64 = 4;
const TRUSTED_SAMPLES: u64 = 100;

pub(super) fn add_samples(
    locations: &mut Locations<'_>,
    raw: &RawHeap,
    history: &[RawSlice],
    nodes: &[ResolvedStack],
    labels: &mut Labeller<'_>,
) {
    let mut types = HashMap::new();
    for node in raw.samples.iter().map(|sample| sample.stack) {
        if let Position::Guest(Some(site)) = nodes[node.index()].position {
            types.extend(
                locations
                    .type_made_at(site)
                    .map(|name| (node.index(), name)),
            );
        }
    }
    let blocks = |node: NodeId, size_limit| Blocks {
        size_limit,
        ty: types.get(&node.index()).cloned(),
    };
    let profile = &mut locations.profile;
    let mut row = vec![0; profile.sample_types().len()];
    let first_column = row.len() - raw.sample_types().len();
    let fill = |row: &mut Vec<i64>, values| drop(row.splice(first_column.., raw.seen(values)));
    let mut trimmer = Trimmer::new(&raw.allocators);
    let mut marked = [0; Marker::ALL.len()];
    let mut unexplained: Vec<(u64, StackId)> = Vec::new();
    for sample in &raw.samples {
        let node = &nodes[sample.stack.index()];
        let whole = node.stack_in(profile);
        let stack = trimmer.trim(profile, whole);
        let labels = labels.add(
            profile,
            node.labels,
            blocks(sample.stack, sample.size_limit),
        );
        fill(&mut row, sample.values);
        profile.add_sample(stack, labels, &row);
        node.count_markers(&mut marked, sample.objects);
        if sample.unexplained_growth > 0 && !trimmer.ends_in_allocator(profile, whole) {
            unexplained.push((sample.unexplained_growth, whole));
        }
    }
    let has_in_use = profile.sample_type("inuse_space").is_some();
    for (position, raw_slice) in history.iter().enumerate() {
        for &((id, size_limit), values) in &raw_slice.heap {
            let node = &nodes[id.index()];
            let whole = node.stack_in(profile);
            let stack = trimmer.trim(profile, whole);
            let labels = labels.add(profile, node.labels, blocks(id, size_limit));
            fill(&mut row, values);
            profile.history[position].add_sample(stack, labels, &row);
        }
        let (slice, levels) = (&mut profile.history[position], raw_slice.levels);
        let signed = |bytes: u64| bytes.try_into().unwrap_or(i64::MAX);
        slice.live_bytes = (levels.filter(|_| has_in_use)).map(|it| signed(it.live_bytes()));
        slice.linear_memory = levels.map(|it| signed(it.memory_bytes));
    }
    add_memory_sample(profile, [raw.memory_bytes, raw.stack_bytes, raw.rate]);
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
             {names}; if an allocator is there, describe it (--allocator 'NAME(size)', or Builder::allocator)"
        ));
    }
}
