//! Turns what any collector recorded into a profile with names and lines.

mod code;
mod coverage;
mod heap;
mod labels;
mod locations;
mod markers;
mod plumbing;
mod recorded;
mod stacks;
mod stored;
mod v8;

use std::collections::BTreeSet;

use wasmheat_profile::{Profile, Slice, ValueType};

use self::labels::{Blocks, Labeller};
use self::locations::Locations;
pub(crate) use self::locations::{add_line, mapping_of};
pub(crate) use self::recorded::Key;
pub use self::recorded::{HostFunction, RawSlice, Recorded};
use self::stacks::{ResolvedStack, resolve_stacks};
use crate::event::Event;
use crate::guest::GuestMap;
use crate::heap::RawHeap;
use crate::raw::{LabelSets, Labels, Marker, RawProfile};
use wasmheat_profile::internal::Filter;

/// What was recorded, and how much of it a profile shows.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What weighs the stacks.
    pub event: Event,
    /// Samples a second. `None` if probes have counted every call.
    pub frequency: Option<u32>,
    /// Whether the stacks of a guest's language were left alone.
    pub native: bool,
    /// Those of every sample.
    pub labels: Labels,
    /// Which functions are shown.
    pub filter: Filter,
    /// Whether time in imported functions and outside the guest is shown.
    pub host_time: bool,
    /// Whether the host's native frames are shown below an import, and not only in the place of one
    /// that has no name.
    pub host_frames: bool,
    /// Whether the machine code that was found running is kept. Bytecode always is.
    pub machine_code: bool,
}

impl Options {
    /// Those of the heap come after these, and depend on the guest.
    fn sample_types(&self) -> Vec<ValueType> {
        let weight = match self.event {
            Event::Cpu | Event::Calls => ValueType::new("cpu", "nanoseconds"),
            Event::Wall => ValueType::new("wall", "nanoseconds"),
            Event::Fuel => ValueType::new("fuel", "count"),
            Event::Heap => return Vec::new(),
            Event::Coverage => return wasmheat_profile::coverage::sample_types(),
        };
        vec![
            ValueType::new(self.frequency.map_or("calls", |_| "samples"), "count"),
            weight,
        ]
    }
}

/// Names the frames of a recording. Those of a guest that is not in `guests` show as unregistered.
pub fn resolve(raw: &Recorded, guests: &GuestMap, sets: &LabelSets, options: &Options) -> Profile {
    let mut sample_types = match raw.stacks.is_some() || raw.coverage.is_some() {
        true => options.sample_types(),
        false => Vec::new(),
    };
    sample_types.extend(raw.heap.iter().flat_map(RawHeap::sample_types));
    let mut profile = Profile::new(sample_types);
    if let (Some(_), Event::Cpu | Event::Wall, Some(hertz)) =
        (&raw.stacks, options.event, options.frequency)
    {
        profile.period = Some((
            profile.sample_types()[1].clone(),
            1_000_000_000 / i64::from(hertz),
        ));
    }
    let history = &raw.history;
    profile.history = history.iter().map(|it| Slice::new(it.end)).collect();
    let mut labels = Labeller::new(&options.labels, sets);
    let mut locations = Locations::new(profile, guests, &raw.host_functions, options);
    if let Some(raw) = &raw.heap {
        let nodes = resolve_stacks(&raw.stacks, &mut locations);
        heap::add_samples(&mut locations, raw, history, &nodes, &mut labels);
    }
    if let Some(raw) = &raw.stacks {
        let mut nodes = resolve_stacks(raw, &mut locations);
        code::attach(raw, &mut nodes, guests, options, &mut locations.profile);
        add_samples(
            &mut locations.profile,
            raw,
            history,
            &nodes,
            &mut labels,
            options,
        );
        locations.profile.notes.extend(raw.notes.iter().cloned());
        locations.profile.set_default_sample_type(1);
    }
    let covered = || raw.coverage.iter().flat_map(|it| &it.0);
    for (id, counters) in covered() {
        if let Some(guest) = guests.get(id) {
            let labels = labels.add(&mut locations.profile, None, Blocks::default());
            coverage::add_samples(&mut locations, (*id, &guest.wasm), counters, labels);
        }
    }

    let mut profile = locations.profile;
    // A profiler may know many guests, and the warnings of the others would only mislead.
    let stacks = raw
        .stacks
        .iter()
        .chain(raw.heap.iter().map(|it| &it.stacks));
    let shown = stacks.flat_map(RawProfile::guests);
    let shown = BTreeSet::from_iter(shown.chain(covered().map(|(id, _)| *id)));
    for guest in shown.into_iter().filter_map(|id| guests.get(&id)) {
        let of_language = markers::about_language(guest, options, &profile);
        let warnings = guest.wasm.symbolizer().warnings();
        for warning in (warnings.into_iter())
            .chain(guest.notes.iter().cloned())
            .chain(of_language)
        {
            if !profile.notes.contains(&warning) {
                profile.notes.push(warning);
            }
        }
    }
    profile
}

fn add_samples(
    profile: &mut Profile,
    raw: &RawProfile,
    history: &[RawSlice],
    nodes: &[ResolvedStack],
    labels: &mut Labeller<'_>,
    options: &Options,
) {
    let mut row = vec![0; profile.sample_types().len()];
    let mut total = 0;
    let mut marked = [0; Marker::ALL.len()];
    // Returns the stack and labels of a node's sample, and puts its values in `row`.
    let mut sample = |profile: &mut Profile, node: &ResolvedStack, values, row: &mut [i64]| {
        let [count, weight]: [i64; 2] = values;
        // A hidden function's cost goes to its caller, but its calls are not calls of the caller.
        let has_count = node.is_shown || options.frequency.is_some();
        row[..2].copy_from_slice(&[if has_count { count } else { 0 }, weight]);
        let is_left_out = row[..2] == [0, 0] || node.is_host() && !options.host_time;
        (!is_left_out).then(|| {
            (
                node.stack_in(profile),
                labels.add(profile, node.labels, Blocks::default()),
            )
        })
    };
    for (node, (_, values)) in nodes.iter().zip(raw.signed_values()) {
        if let Some((stack, labels)) = sample(profile, node, values, &mut row) {
            profile.add_sample(stack, labels, &row);
            total += row[0] as u64;
            node.count_markers(&mut marked, row[0] as u64);
        }
    }
    for (position, slice) in history.iter().enumerate() {
        for &((node, _), values) in &slice.stacks {
            if let Some((stack, labels)) = sample(profile, &nodes[node.index()], values, &mut row) {
                profile.history[position].add_sample(stack, labels, &row);
            }
        }
    }

    profile.timeline = raw.timeline.as_ref().map(|timeline| {
        timeline.resolve(|node| {
            let node = &nodes[node.index()];
            (options.host_time || !node.is_host()).then(|| node.stack_in(profile))
        })
    });

    let notes = (Marker::ALL.into_iter().zip(marked))
        .map(|(marker, count)| marker.note(count, total, "samples"));
    (profile.notes).extend(
        notes
            .chain([markers::too_few_samples(total, options)])
            .flatten(),
    );
}
