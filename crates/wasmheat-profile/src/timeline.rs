//! Samples in the order in which they were taken.

use std::time::Duration;

use crate::StackId;

/// One sample of a profile's timeline. Its weight is part of the profile's samples too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moment {
    /// How long after the start of the recording it was taken.
    pub time: Duration,
    /// Tells the threads apart.
    pub thread: u32,
    /// Where it was taken.
    pub stack: StackId,
    /// What it adds to the sample type that the timeline is of.
    pub weight: i64,
}

impl Moment {
    /// A sample at `time`.
    pub fn new(time: Duration, thread: u32, stack: StackId, weight: i64) -> Self {
        Self {
            time,
            thread,
            stack,
            weight,
        }
    }
}

/// When the samples of one sample type were taken. No format but the Firefox Profiler's keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeline {
    /// The position of the sample type.
    pub sample_type: usize,
    /// The samples, in any order.
    pub moments: Vec<Moment>,
}

impl Timeline {
    /// A timeline of the sample type at this position.
    pub fn new(sample_type: usize, moments: Vec<Moment>) -> Self {
        Self {
            sample_type,
            moments,
        }
    }
}
