//! How a profile's samples are spread over the time of its recording.

use std::time::Duration;

use crate::{LabelsId, Profile, Sample, StackId};

/// A stretch of a recording, which starts where the one before has ended.
///
/// Over all slices of a profile, the values of a stack add up to its sample's. So a figure that can
/// fall, such as the bytes in use, is here the change within the slice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    /// How long after the start of the recording it ends.
    pub end: Duration,
    /// The most bytes of the heap that were in use at any moment of it, if that is known.
    pub live_bytes: Option<i64>,
    /// The most bytes that linear memories held in it, if that is known.
    pub linear_memory: Option<i64>,
    keys: Vec<(StackId, LabelsId)>,
    values: Vec<i64>,
}

impl Slice {
    /// A slice with no samples.
    pub fn new(end: Duration) -> Self {
        Self {
            end,
            ..Self::default()
        }
    }

    /// The same time and levels, with no samples.
    #[must_use]
    pub fn emptied(&self) -> Self {
        Self {
            keys: Vec::new(),
            values: Vec::new(),
            ..*self
        }
    }

    /// Adds a part of one of the profile's samples, with one value for each of its sample types.
    pub fn add_sample(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) {
        debug_assert_eq!(self.values.len(), self.keys.len() * values.len());
        if values.iter().any(|value| *value != 0) {
            self.keys.push((stack, labels));
            self.values.extend_from_slice(values);
        }
    }

    /// Its parts of the profile's samples. One sample may have several.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        let columns = self.values.len().checked_div(self.keys.len()).unwrap_or(1);
        let rows = self.keys.iter().zip(self.values.chunks_exact(columns));
        rows.map(|(&(stack, labels), values)| Sample {
            stack,
            labels,
            values,
        })
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&Sample<'_>) -> bool) {
        let mut kept = self.emptied();
        for sample in self.samples().filter(is_kept) {
            kept.add_sample(sample.stack, sample.labels, sample.values);
        }
        *self = kept;
    }
}

impl Profile {
    /// Whether the parts in the history add up to each sample, and there are no others.
    #[doc(hidden)]
    pub fn history_adds_up(&self) -> bool {
        let columns = self.sample_types().len();
        let mut left = Vec::from_iter(self.samples().flat_map(|it| it.values).copied());
        let mut parts = self.history.iter().flat_map(Slice::samples);
        let fit = parts.try_for_each(|part| {
            let position = self.sample_position(part.stack, part.labels)?;
            for (left, value) in left[position * columns..].iter_mut().zip(part.values) {
                *left = left.checked_sub(*value)?;
            }
            Some(())
        });
        fit.is_some() && left.iter().all(|value| *value == 0)
    }
}
