//! A profiler's settings, and which of them go together.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use wasmheat_profile::ValueType;
use wasmtime::{OperatorCost, UpdateDeadline};

use crate::exact::CustomClock;
use crate::filter::Filter;
use crate::{Event, Sampler, heap};

/// Above this, a machine does little but take timer interrupts.
const MAX_FREQUENCY: u32 = 20_000;
pub(crate) const MAX_DEPTH: usize = 65_536;
const MAX_HEAP_RATE: u64 = 1 << 32;

pub(crate) type EpochCallback = Arc<dyn Fn() -> UpdateDeadline + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub event: Event,
    pub sampler: Option<Sampler>,
    pub frequency: u32,
    pub max_depth: usize,
    pub host_time: bool,
    pub labels: BTreeMap<String, String>,
    pub filter: Filter,
    pub max_stacks: usize,
    pub operator_cost: Box<OperatorCost>,
    pub sample_ratio: f64,
    pub clock: Option<CustomClock>,
    pub native: bool,
    pub with_heap: bool,
    pub heap_rate: u64,
    pub allocators: Vec<String>,
    pub machine_code: bool,
    pub timeline: bool,
    pub epoch_callback: Option<EpochCallback>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            event: Event::default(),
            sampler: None,
            frequency: 1000,
            max_depth: 4096,
            host_time: true,
            labels: BTreeMap::new(),
            filter: Filter::default(),
            max_stacks: 200_000,
            operator_cost: Box::default(),
            sample_ratio: 1.0,
            clock: None,
            native: false,
            with_heap: false,
            heap_rate: 0,
            allocators: Vec::new(),
            machine_code: false,
            timeline: false,
            epoch_callback: None,
        }
    }
}

/// The table of costs alone would fill a screen.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("event", &self.event)
            .field("sampler", &self.sampler)
            .field("frequency", &self.frequency)
            .field("labels", &self.labels)
            .finish_non_exhaustive()
    }
}

impl Settings {
    /// Whether probes count, rather than a sampler.
    pub fn is_exact(&self) -> bool {
        self.sampler.is_none() && matches!(self.event, Event::Fuel | Event::Calls)
    }

    pub fn records_heap(&self) -> bool {
        self.with_heap || self.event == Event::Heap
    }

    /// The ratio as a bound for random 32-bit numbers. `None` if every interval is timed.
    pub fn sample_threshold(&self) -> Option<u32> {
        (self.sample_ratio < 1.0).then(|| (self.sample_ratio * 2_f64.powi(32)).round() as u32)
    }

    pub fn sampler(&self) -> Sampler {
        (self.sampler).unwrap_or(if cfg!(signal_sampler) {
            Sampler::Signal
        } else {
            Sampler::Epoch
        })
    }

    /// Nanoseconds between samples.
    pub fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    /// Those of the heap come after these, and depend on the guest.
    pub fn sample_types(&self) -> Vec<ValueType> {
        let (name, unit) = match self.event {
            Event::Cpu | Event::Calls => ("cpu", "nanoseconds"),
            Event::Wall => ("wall", "nanoseconds"),
            Event::Fuel => ("fuel", "count"),
            Event::Heap => return Vec::new(),
        };
        vec![
            ValueType::new(if self.is_exact() { "calls" } else { "samples" }, "count"),
            ValueType::new(name, unit),
        ]
    }

    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_FREQUENCY).contains(&self.frequency) {
            let frequency = self.frequency;
            return Err(format!(
                "the frequency must be from 1 to {MAX_FREQUENCY} Hz, not {frequency}"
            ));
        }
        if !(1..=MAX_DEPTH).contains(&self.max_depth) {
            let depth = self.max_depth;
            return Err(format!(
                "the depth must be from 1 to {MAX_DEPTH} frames, not {depth}"
            ));
        }
        if self.labels.contains_key("") {
            return Err("a label needs a name".to_owned());
        }
        if !(1e-6..=1.0).contains(&self.sample_ratio) {
            return Err(format!(
                "the sample ratio must be from 0.000001 to 1, not {}",
                self.sample_ratio
            ));
        }
        if self.event != Event::Calls && (self.sample_ratio < 1.0 || self.clock.is_some()) {
            return Err("a sample ratio or a clock is only for the calls event".to_owned());
        }
        if self.event == Event::Calls && self.sampler.is_some() {
            return Err("calls are counted by probes, and take no sampler".to_owned());
        }
        if self.event == Event::Heap && self.sampler.is_some() {
            return Err("the heap is recorded by probes, and takes no sampler".to_owned());
        }
        if self.with_heap && matches!(self.event, Event::Fuel | Event::Calls) {
            return Err(
                "the heap can be recorded beside cpu or wall, not beside fuel or calls".to_owned(),
            );
        }
        if !self.records_heap() && (self.heap_rate > 0 || !self.allocators.is_empty()) {
            return Err("a heap rate or an allocator is only for the heap event".to_owned());
        }
        if self.heap_rate > MAX_HEAP_RATE {
            let rate = self.heap_rate;
            return Err(format!("the heap rate must be at most 4 GiB, not {rate}"));
        }
        (self.allocators.iter()).try_for_each(|text| heap::check_description(text))?;
        if self.sampler() == Sampler::Signal && !cfg!(signal_sampler) {
            return Err(
                "the signal sampler needs Linux on x86-64 or aarch64; use the epoch sampler"
                    .to_owned(),
            );
        }
        if self.sampler == Some(Sampler::Signal) && self.event == Event::Fuel {
            return Err("the signal sampler cannot read fuel; use the epoch sampler, or none for exact fuel".to_owned());
        }
        Ok(())
    }
}
