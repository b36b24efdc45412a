//! Adding many samples whose stacks are spelled out.

use crate::{LabelsId, LocationId, Profile, StackId};

const SAMPLES: usize = 256;

/// In a large profile each frame's lookup waits for memory, and needs its caller's result. So the
/// stacks of many samples are followed together, level by level, and the waits overlap.
#[derive(Default)]
pub(crate) struct Batch {
    /// Of all samples, each outermost first.
    locations: Vec<LocationId>,
    /// Where each sample's locations end, and its labels.
    samples: Vec<(usize, LabelsId)>,
    values: Vec<i64>,
}

impl Batch {
    /// There must be a location. Nothing is sure to be in `profile` before [`flush`](Self::flush).
    pub fn add(
        &mut self,
        locations: impl Iterator<Item = LocationId>,
        labels: LabelsId,
        values: &[i64],
        profile: &mut Profile,
    ) {
        self.locations.extend(locations);
        self.samples.push((self.locations.len(), labels));
        self.values.extend_from_slice(values);
        if self.samples.len() == SAMPLES {
            self.flush(profile);
        }
    }

    pub fn flush(&mut self, profile: &mut Profile) {
        let starts = std::iter::once(0).chain(self.samples.iter().map(|(end, _)| *end));
        // Each sample that has more locations, and the position of its next.
        let mut open = Vec::from_iter(starts.take(self.samples.len()).enumerate());
        let mut stacks: Vec<Option<StackId>> = vec![None; open.len()];
        while !open.is_empty() {
            let mut last = None;
            open.retain_mut(|(sample, next)| {
                let frame = (stacks[*sample], self.locations[*next]);
                // Neighbours often share their callers.
                let known = last.filter(|(known, _)| *known == frame);
                let stack = known.map_or_else(|| profile.add_stack(frame.0, frame.1), |at| at.1);
                (stacks[*sample], last) = (Some(stack), Some((frame, stack)));
                *next += 1;
                *next < self.samples[*sample].0
            });
        }
        let values = self.values.chunks_exact(profile.sample_types().len());
        for ((stack, (_, labels)), values) in stacks.iter().flatten().zip(&self.samples).zip(values)
        {
            profile.add_sample(*stack, *labels, values);
        }
        self.locations.clear();
        self.samples.clear();
        self.values.clear();
    }
}
