//! A profile's history in a pprof file. Each sample has its own parts, in a field that other readers
//! skip.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use foldhash::fast::RandomState;

use super::schema;
use crate::{Error, LabelsId, Profile, Sample, Slice, StackId};

/// The position of a slice, and what it has of a sample.
type Part<'a> = (usize, &'a [i64]);

/// The parts of each sample.
pub(super) struct Parts<'a>(HashMap<(StackId, LabelsId), Vec<Part<'a>>, RandomState>);

impl<'a> Parts<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut parts: HashMap<_, Vec<_>, _> = HashMap::default();
        for (position, slice) in profile.history.iter().enumerate() {
            for part in slice.samples() {
                let known = parts.entry((part.stack, part.labels)).or_default();
                known.push((position, part.values));
            }
        }
        Self(parts)
    }

    /// Parts in one slice are added up, so that the field has a bounded size.
    pub fn encode(&self, sample: &Sample<'_>, out: &mut Vec<i64>) {
        let mut sums = BTreeMap::new();
        for (position, values) in self
            .0
            .get(&(sample.stack, sample.labels))
            .into_iter()
            .flatten()
        {
            let sums = sums.entry(*position).or_insert(vec![0_i64; values.len()]);
            (sums.iter_mut().zip(*values)).for_each(|(sum, it)| *sum = sum.saturating_add(*it));
        }
        for (position, values) in sums {
            out.push(position as i64);
            out.extend(values);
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
