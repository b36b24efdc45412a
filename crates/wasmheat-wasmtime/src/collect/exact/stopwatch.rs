//! The clock that times calls.

use std::time::Instant;

use crate::collect::settings::CustomClock;
use crate::platform::steady_counter;

pub(super) enum Stopwatch {
    Custom(CustomClock),
    Monotonic(Instant),
    /// The processor's time-stamp counter, which probes can read too.
    Cycles {
        read: fn() -> u64,
        /// A reading at a known time.
        origin: (Instant, u64),
    },
}

impl Stopwatch {
    pub fn new(custom: Option<CustomClock>) -> Self {
        let cycles = || {
            steady_counter().map(|read| Self::Cycles {
                read,
                origin: (Instant::now(), read()),
            })
        };
        (custom.map(Self::Custom).or_else(cycles))
            .unwrap_or_else(|| Self::Monotonic(Instant::now()))
    }

    pub fn ticks(&self) -> u64 {
        match self {
            Self::Custom(clock) => clock(),
            Self::Monotonic(origin) => origin.elapsed().as_nanos() as u64,
            Self::Cycles { read, .. } => read(),
        }
    }

    pub fn nanoseconds_per_tick(&self) -> f64 {
        match self {
            Self::Cycles {
                read,
                origin: (time, cycles),
            } => time.elapsed().as_nanos() as f64 / read().wrapping_sub(*cycles).max(1) as f64,
            _ => 1.0,
        }
    }
}
