//! Telling a change from the noise of sampling.

use wasmheat_profile::{HeapSummary, Profile};

/// Chance alone gives a change of more standard deviations once in 20 times.
const DEVIATIONS: f64 = 2.0;

/// How much a sample type differs between two recordings of the same work.
#[derive(Clone, Copy)]
pub(crate) enum Noise {
    None,
    /// Its samples are counted in this column, and each stands for its share of the value.
    Counted(usize),
    /// One sample is taken in about so much of the value.
    Rate(f64),
}

impl Noise {
    pub fn of(profile: &Profile, column: usize) -> Self {
        let ty = &profile.sample_types()[column];
        let samples = profile.sample_type("samples");
        let heap_rate = HeapSummary::of(profile).and_then(|heap| heap.rate);
        let period = profile
            .period
            .as_ref()
            .filter(|(between, _)| between.unit == ty.unit);
        match samples.filter(|at| column == *at || column == *at + 1) {
            Some(samples) => Self::Counted(samples),
            None if ty.name == "grown_space" => Self::None,
            None => (heap_rate.filter(|_| ty.unit == "bytes"))
                .or(period.map(|(_, period)| *period))
                .filter(|rate| *rate > 1)
                .map_or(Self::None, |rate| Self::Rate(rate as f64)),
        }
    }

    pub fn count_column(self) -> Option<usize> {
        match self {
            Self::Counted(column) => Some(column),
            Self::None | Self::Rate(_) => None,
        }
    }

    /// The number of samples is taken to have a Poisson distribution.
    pub fn variance(self, value: i64, count: i64) -> f64 {
        match self {
            Self::Counted(_) if count > 0 => (value as f64).powi(2) / count as f64,
            Self::Rate(rate) => (value as f64).abs() * rate,
            Self::None | Self::Counted(_) => 0.0,
        }
    }
}

pub(crate) fn is_within_chance(growth: i64, variance: f64) -> bool {
    growth != 0 && (growth as f64).abs() < DEVIATIONS * variance.sqrt()
}
