//! A profile as Pyroscope, Grafana Alloy and Parca need it.
//!
//! It has a period type, [addresses](Addresses) that tell its locations apart, stacks that
//! Pyroscope leaves whole, and nothing that its samples do not use: no machine code, for one.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::RandomState;
use wasmheat_profile::{LabelsId, Line, Location, LocationId, MappingId, Profile, Sample, StackId};

use super::addresses::Addresses;

/// Of a deeper stack, Pyroscope keeps the outermost locations, and so loses the one that ran.
const MAX_DEPTH: usize = 1000;
/// Pyroscope refuses a profile whose time is over an hour ago, and some of that hour is left for
/// sending it. A longer window is dated this long before its end.
pub(super) const MAX_AGE: Duration = Duration::from_secs(30 * 60);

/// A profile from which copies are made, each with some or all of its samples.
pub(super) struct Export {
    profile: Profile,
    /// The root of stacks that are cut.
    truncated: LocationId,
    /// How many locations each stack has.
    depths: Vec<usize>,
}

struct Copier<'a> {
    source: &'a Export,
    addresses: &'a mut Addresses,
    copy: Profile,
    mappings: Vec<MappingId>,
    locations: HashMap<LocationId, LocationId, RandomState>,
    stacks: HashMap<StackId, StackId, RandomState>,
    labels: HashMap<LabelsId, LabelsId, RandomState>,
}

impl Export {
    pub fn new(mut profile: Profile) -> Self {
        let mut depths: Vec<usize> = Vec::with_capacity(profile.stacks().len());
        for (_, stack) in profile.stacks() {
            depths.push(stack.caller.map_or(0, |caller| depths[caller.index()]) + 1);
        }
        let is_deep = |sample: &Sample<'_>| depths[sample.stack.index()] > MAX_DEPTH;
        if let cut @ 1.. = profile.samples().filter(is_deep).count() {
            profile.notes.push(format!(
                "{cut} stacks had over {MAX_DEPTH} frames and kept only their innermost; see \
                 [truncated]"
            ));
        }
        // Exact counts have no period, but its type is part of the name that Pyroscope gives them.
        let weight = profile.sample_types().last().cloned();
        profile.period = profile.period.take().or(weight.map(|weight| (weight, 1)));
        let excess = profile.duration.saturating_sub(MAX_AGE);
        profile.start_time = profile.start_time.map(|start| start + excess);
        Self {
            truncated: profile.add_named_location("[truncated]"),
            profile,
            depths,
        }
    }

    /// Stacks that were first seen together, and so share most of their names, are neighbours.
    pub fn samples(&self) -> Vec<Sample<'_>> {
        let mut samples = Vec::from_iter(self.profile.samples());
        samples.sort_by_key(|sample| sample.stack);
        samples
    }

    /// `samples` are some of [`Self::samples`].
    pub fn copy(&self, samples: &[Sample<'_>], addresses: &mut Addresses) -> Profile {
        let profile = &self.profile;
        let mut copy = Profile::new(profile.sample_types().to_vec());
        copy.set_default_sample_type(profile.default_sample_type());
        (copy.start_time, copy.duration) = (profile.start_time, profile.duration);
        (copy.period, copy.notes) = (profile.period.clone(), profile.notes.clone());
        let mappings = profile
            .mappings()
            .map(|(_, it)| copy.add_mapping(it.clone()));
        let mut copier = Copier {
            source: self,
            addresses,
            mappings: mappings.collect(),
            copy,
            locations: HashMap::default(),
            stacks: HashMap::default(),
            labels: HashMap::default(),
        };
        samples.iter().for_each(|sample| copier.sample(sample));
        copier.copy
    }
}

impl Copier<'_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let stack = match self.source.depths[sample.stack.index()] {
            ..=MAX_DEPTH => self.whole_stack(sample.stack),
            _ => self.cut_stack(sample.stack),
        };
        let labels = *self.labels.entry(sample.labels).or_insert_with(|| {
            (self.copy).add_labels(self.source.profile.labels(sample.labels).to_vec())
        });
        self.copy.add_sample(stack, labels, sample.values);
    }

    /// It recurses no deeper than [`MAX_DEPTH`].
    fn whole_stack(&mut self, id: StackId) -> StackId {
        if let Some(known) = self.stacks.get(&id) {
            return *known;
        }
        let stack = self.source.profile.stack(id);
        let caller = stack.caller.map(|caller| self.whole_stack(caller));
        let copy = self.call(caller, stack.location);
        self.stacks.insert(id, copy);
        copy
    }

    fn cut_stack(&mut self, id: StackId) -> StackId {
        let kept = Vec::from_iter(self.source.profile.stack_locations(id).take(MAX_DEPTH - 1));
        let root = self.call(None, self.source.truncated);
        (kept.into_iter().rev()).fold(root, |caller, location| self.call(Some(caller), location))
    }

    /// `caller` is a stack of the copy, and `id` a location of the source.
    fn call(&mut self, caller: Option<StackId>, id: LocationId) -> StackId {
        let profile = &self.source.profile;
        let location = *self.locations.entry(id).or_insert_with(|| {
            let location = profile.location(id);
            let lines = location.lines.iter().map(|line| {
                let function = (self.copy).add_function(profile.function(line.function).clone());
                Line::new(function, line.line, line.column)
            });
            let lines = lines.collect();
            let mapping = location.mapping.map(|id| self.mappings[id.index()]);
            let address = self.addresses.of(profile, location);
            (self.copy).add_location(Location::new(mapping, address, lines))
        });
        self.copy.add_stack(caller, location)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_window_of_a_day_is_dated_near_its_end() {
        let mut profile = Profile::from_bytes(b"main 1\n").unwrap();
        let (end, day) = (SystemTime::now(), Duration::from_secs(86_400));
        (profile.start_time, profile.duration) = (Some(end - day), day);
        let copy = Export::new(profile).copy(&[], &mut Addresses::default());
        assert_eq!((copy.start_time, copy.duration), (Some(end - MAX_AGE), day));
    }
}
