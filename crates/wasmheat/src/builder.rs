use std::collections::BTreeMap;
use std::sync::Arc;

use wasmheat_profile::ValueType;
use wasmtime::OperatorCost;

use crate::exact::{self, CustomClock};
use crate::filter::Filter;
use crate::{Error, Profiler, heap};

/// Above this, a machine does little but take timer interrupts.
const MAX_FREQUENCY: u32 = 20_000;
const MAX_DEPTH: usize = 65_536;
const MAX_HEAP_RATE: u64 = 1 << 32;

/// What a profile measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Nanoseconds that the guest's thread spent on a CPU.
    #[default]
    Cpu,
    /// Nanoseconds that passed, waiting included.
    Wall,
    /// The fuel that Wasmtime's metering would charge, and the number of calls. Both are exact,
    /// and need no metering in the engine. With [`Sampler::Epoch`], the engine's own fuel is
    /// sampled instead.
    Fuel,
    /// The exact number of calls, and the time between each function's entry and exit.
    Calls,
    /// Objects and bytes allocated, in use now and in use at the peak, and the bytes of
    /// `memory.grow`. It needs compiled code, on x86-64 or aarch64.
    Heap,
}

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampler {
    /// A timer signal interrupts unmodified code at any instruction. The default on Linux, on
    /// x86-64 and aarch64, and not available elsewhere.
    ///
    /// The signal is a real-time one that nothing else in the process handles. As with any
    /// signal, a system call that a host function waits in can fail with `EINTR`.
    Signal,
    /// Wasmtime's epoch checks take the samples. It works everywhere, but only sees function
    /// entries, loop headers and calls to the host, so it blames straight-line code on what
    /// follows it.
    ///
    /// The engine needs [`Builder::configure`]. The sampler advances that engine's epoch, and
    /// replaces the epoch deadline, epoch callback and call hook of each store that it is given.
    Epoch,
}

/// The settings of a [`Profiler`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder(Settings);

#[derive(Clone, Debug)]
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
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self(Settings {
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
        })
    }

    /// What weighs a stack. The default is [`Event::Cpu`].
    pub fn event(mut self, event: Event) -> Self {
        self.0.event = event;
        self
    }

    /// How samples are taken. The default is the most accurate way that the system has.
    pub fn sampler(mut self, sampler: Sampler) -> Self {
        self.0.sampler = Some(sampler);
        self
    }

    /// Samples a second, from 1 to 20,000. The default is 1000.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.0.frequency = hertz;
        self
    }

    /// The most frames in a sample, from 1 to 65,536. The default is 4096.
    ///
    /// A deeper stack keeps its innermost frames, under `[truncated]`.
    pub fn max_depth(mut self, frames: usize) -> Self {
        self.0.max_depth = frames;
        self
    }

    /// Whether time in imported functions and outside the guest counts. It does by default.
    ///
    /// The engine's work for an instruction, such as `memory.fill`, always counts.
    pub fn host_time(mut self, counted: bool) -> Self {
        self.0.host_time = counted;
        self
    }

    /// Puts a label on every sample.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.labels.insert(key.into(), value.into());
        self
    }

    /// Shows only functions whose demangled name matches this or another kept pattern.
    ///
    /// `*` stands for any text. The cost of a hidden function goes to its nearest shown caller.
    pub fn keep(mut self, pattern: impl Into<String>) -> Self {
        self.0.filter.keep.push(pattern.into());
        self
    }

    /// Hides functions whose name matches, even kept ones. See [`Builder::keep`].
    pub fn skip(mut self, pattern: impl Into<String>) -> Self {
        self.0.filter.skip.push(pattern.into());
        self
    }

    /// The most stacks that an exact profile keeps for one store, or a heap profile in all. The
    /// default is 200,000.
    ///
    /// Calls and allocations beyond them are counted by function alone, under `[folded]`.
    pub fn max_stacks(mut self, stacks: usize) -> Self {
        self.0.max_stacks = stacks;
        self
    }

    /// The fuel of each instruction, for [`Event::Fuel`]. The default is Wasmtime's.
    pub fn operator_cost(mut self, costs: OperatorCost) -> Self {
        self.0.operator_cost = Box::new(costs);
        self
    }

    /// For [`Event::Calls`], the share of the time between entries and exits that is measured.
    ///
    /// Each interval is picked at random, and the sum is scaled up. Counts stay exact. The ratio is
    /// above 0 and at most 1, which is the default.
    pub fn sample_ratio(mut self, ratio: f64) -> Self {
        self.0.sample_ratio = ratio;
        self
    }

    /// Replaces the clock of [`Event::Calls`]. It gives nanoseconds, and never goes back.
    ///
    /// Its differences are reported as they are, with nothing taken out for the probes. A snapshot
    /// reads it on the thread that takes the snapshot.
    pub fn clock(mut self, nanoseconds: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.0.clock = Some(CustomClock(Arc::new(nanoseconds)));
        self
    }

    /// Whether Go and Python guests show their wasm stacks. By default they show their own.
    pub fn native(mut self, native: bool) -> Self {
        self.0.native = native;
        self
    }

    /// Records the heap beside [`Event::Cpu`] or [`Event::Wall`], in the same profile.
    ///
    /// The signal sampler shows the time of the heap's probes apart, as `[heap probes]`.
    pub fn with_heap(mut self) -> Self {
        self.0.with_heap = true;
        self
    }

    /// Samples allocations at random, one in about this many bytes, and scales them up without
    /// bias. The default is 0, which records every allocation.
    pub fn heap_rate(mut self, bytes: u64) -> Self {
        self.0.heap_rate = bytes;
        self
    }

    /// Describes a function of an allocator that is not known by name, such as
    /// `pool_alloc(_, size)`, `pool_realloc(_, ptr, size)` or `pool_free(_, ptr)`.
    ///
    /// Each parameter of the wasm function is `size`, `count` (of that size), `ptr` (the block to
    /// free or resize), `out` (where the new block is put) or `_`. In the name, `*` is any text.
    pub fn allocator(mut self, description: impl Into<String>) -> Self {
        self.0.allocators.push(description.into());
        self
    }

    /// Keeps the machine code that the signal sampler finds running, so that listings can give the
    /// cost of each instruction. Profiles get larger. Pulley's bytecode is always kept.
    pub fn machine_code(mut self, kept: bool) -> Self {
        self.0.machine_code = kept;
        self
    }

    /// Has a sampler keep the time of each sample, for the Firefox Profiler. Memory then grows with
    /// the length of the recording.
    pub fn timeline(mut self, kept: bool) -> Self {
        self.0.timeline = kept;
        self
    }

    /// Turns on what an engine needs for these settings. The signal sampler needs nothing.
    ///
    /// For exact profiles, the profiler takes over making the engine's memories, which rules out
    /// the pooling allocator and copy-on-write images.
    pub fn configure(&self, config: &mut wasmtime::Config) {
        if self.0.records_heap() {
            heap::configure(config);
        }
        if self.0.is_exact() {
            exact::configure(config);
        } else if self.0.event != Event::Heap && self.0.sampler() == Sampler::Epoch {
            config.epoch_interruption(true);
            // One more than is kept, which tells a full stack from a cut one.
            config.wasm_backtrace_max_frames((self.0.max_depth.min(MAX_DEPTH) + 1).try_into().ok());
            if self.0.event == Event::Fuel {
                config.consume_fuel(true);
                if *self.0.operator_cost != OperatorCost::new() {
                    config.operator_cost((*self.0.operator_cost).clone());
                }
            }
        }
    }

    /// Checks the settings and makes a profiler, which is not yet recording.
    pub fn build(self) -> Result<Profiler, Error> {
        self.0.check().map_err(Error::Settings)?;
        Ok(Profiler::new(self.0))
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

    fn check(&self) -> Result<(), String> {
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
