//! A profile's history in a pprof file. Each sample has its own parts, in a field that other readers
//! skip.

use std::time::Duration;

use super::schema;
use crate::{Error, LabelsId, Profile, Sample, Slice, StackId};

/// The positions of a sample and of a slice, and what that has of the sample.
type Part<'a> = (usize, usize, &'a [i64]);

/// The parts of all samples.
pub(super) struct Parts<'a> {
    profile: &'a Profile,
    /// In ascending order.
    parts: Vec<Part<'a>>,
}

impl<'a> Parts<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut parts = Vec::new();
        for (position, slice) in profile.history.iter().enumerate() {
            parts.extend(slice.samples().filter_map(|part| {
                let sample = profile.sample_position(part.stack, part.labels)?;
                Some((sample, position, part.values))
            }));
        }
        parts.sort_by_key(|(sample, ..)| *sample);
        Self { profile, parts }
    }

    /// Parts in one slice are added up, so that the field has a bounded size.
    pub fn encode(&self, sample: &Sample<'_>, out: &mut Vec<i64>) {
        let own = self.profile.sample_position(sample.stack, sample.labels);
        let rest = &self.parts[self.parts.partition_point(|part| Some(part.0) < own)..];
        let count = rest.iter().take_while(|part| Some(part.0) == own).count();
        for parts in rest[..count].chunk_by(|a, b| a.1 == b.1) {
            out.push(parts[0].1 as i64);
            out.extend((0..sample.values.len()).map(|column| {
                let values = parts.iter().filter_map(|part| part.2.get(column).copied());
                values.fold(0, i64::saturating_add)
            }));
        }
    }
}

pub(super) fn slice_message(slice: &Slice) -> schema::Slice {
    schema::Slice {
        end_nanos: slice.end.as_nanos().try_into().unwrap_or(i64::MAX),
        live_bytes: slice.live_bytes,
        linear_memory: slice.linear_memory,
    }
}

/// The slices, with no samples yet.
pub(super) fn slices(messages: &[schema::Slice]) -> Result<Vec<Slice>, Error> {
    if !messages.is_sorted_by_key(|it| it.end_nanos) {
        return Err(damaged());
    }
    let slices = messages.iter().map(|message| {
        let mut slice = Slice::new(Duration::from_nanos(message.end_nanos.max(0) as u64));
        (slice.live_bytes, slice.linear_memory) = (message.live_bytes, message.linear_memory);
        slice
    });
    Ok(slices.collect())
}

/// Adds the parts of one sample of the file to the profile's slices.
pub(super) fn add_parts(
    profile: &mut Profile,
    (stack, labels): (StackId, LabelsId),
    numbers: &[i64],
) -> Result<(), Error> {
    let parts = numbers.chunks_exact(1 + profile.sample_types().len());
    if !parts.remainder().is_empty() {
        return Err(damaged());
    }
    for part in parts {
        let slice = usize::try_from(part[0]).ok();
        let slice = slice.and_then(|position| profile.history.get_mut(position));
        slice
            .ok_or_else(damaged)?
            .add_sample(stack, labels, &part[1..]);
    }
    Ok(())
}

pub(super) fn damaged() -> Error {
    Error::Malformed("its history does not fit its samples".to_owned())
}
