//! What collectors are told. Each gets the common settings and its own, and sees no other's.

use std::sync::Arc;

use wasmheat_core::event::Event;
use wasmheat_core::heap;
use wasmtime::{OperatorCost, UpdateDeadline};

/// Above this, a machine does little but take timer interrupts.
const MAX_FREQUENCY: u32 = 20_000;
pub const MAX_DEPTH: usize = 65_536;
const MAX_HEAP_RATE: u64 = 1 << 32;

/// An embedder's clock, in nanoseconds.
pub type CustomClock = Arc<dyn Fn() -> u64 + Send + Sync>;

#[derive(Clone)]
pub struct CommonSettings {
    pub event: Event,
    pub max_depth: usize,
    pub max_stacks: usize,
    /// The host's own, for a collector that takes a store's epoch callback over.
    pub epoch_callback: Option<Arc<dyn Fn() -> UpdateDeadline + Send + Sync>>,
}

#[derive(Clone, Copy)]
pub struct SamplerSettings {
    pub frequency: u32,
    pub timeline: bool,
}

#[derive(Clone)]
pub struct ExactSettings {
    /// The share of the intervals between entries and exits that is timed.
    pub sample_ratio: f64,
    pub clock: Option<CustomClock>,
    pub operator_cost: Box<OperatorCost>,
}

#[derive(Clone, Default)]
pub struct HeapSettings {
    pub rate: u64,
    /// The user's descriptions.
    pub allocators: Vec<String>,
}

impl CommonSettings {
    pub fn check(&self) -> Result<(), String> {
        match self.max_depth {
            1..=MAX_DEPTH => Ok(()),
            depth => Err(format!(
                "the depth must be from 1 to {MAX_DEPTH} frames, not {depth}"
            )),
        }
    }
}

impl SamplerSettings {
    /// Nanoseconds between samples.
    pub fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    pub fn check(&self) -> Result<(), String> {
        match self.frequency {
            1..=MAX_FREQUENCY => Ok(()),
            hertz => Err(format!(
                "the frequency must be from 1 to {MAX_FREQUENCY} Hz, not {hertz}"
            )),
        }
    }
}

impl ExactSettings {
    /// The ratio as a bound for random 32-bit numbers. `None` if every interval is timed.
    pub fn sample_threshold(&self) -> Option<u32> {
        (self.sample_ratio < 1.0).then(|| (self.sample_ratio * 2_f64.powi(32)).round() as u32)
    }

    pub fn check(&self, event: Event) -> Result<(), String> {
        let ratio = self.sample_ratio;
        if !(1e-6..=1.0).contains(&ratio) {
            return Err(format!(
                "the sample ratio must be from 0.000001 to 1, not {ratio}"
            ));
        }
        if event != Event::Calls && (ratio < 1.0 || self.clock.is_some()) {
            return Err("a sample ratio or a clock is only for the calls event".to_owned());
        }
        Ok(())
    }
}

impl HeapSettings {
    pub fn check(&self, is_recorded: bool) -> Result<(), String> {
        if !is_recorded && (self.rate > 0 || !self.allocators.is_empty()) {
            return Err("a heap rate or an allocator is only for the heap event".to_owned());
        }
        if self.rate > MAX_HEAP_RATE {
            return Err(format!(
                "the heap rate must be at most 4 GiB, not {}",
                self.rate
            ));
        }
        (self.allocators.iter()).try_for_each(|text| heap::check_description(text))
    }
}
