//! The public way to choose a profiler's settings.

use std::fmt;
use std::sync::Arc;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmtime::{OperatorCost, UpdateDeadline};

use super::mode::{Mode, Sampler};
use super::profiler::Profiler;
use super::setup::{Settings, Setup};

/// The settings of a [`Profiler`].
#[derive(Clone)]
#[must_use]
pub struct Builder(Settings);

impl Profiler {
    /// The default settings: CPU time, sampled 1000 times a second.
    pub fn builder() -> Builder {
        Builder(Settings::default())
    }
}

impl Builder {
    /// What weighs a stack. The default is [`Event::Cpu`].
    pub fn event(mut self, event: Event) -> Self {
        self.0.common.event = event;
        self
    }

    /// How samples are taken. The default is the most accurate way that the system has.
    pub fn sampler(mut self, sampler: Sampler) -> Self {
        self.0.sampler = Some(sampler);
        self
    }

    /// Samples a second, from 1 to 20,000. The default is 1000.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.0.sampling.frequency = hertz;
        self
    }

    /// The most frames in a sample, from 1 to 65,536. The default is 4096.
    ///
    /// A deeper stack keeps its innermost frames, under `[truncated]`.
    pub fn max_depth(mut self, frames: usize) -> Self {
        self.0.common.max_depth = frames;
        self
    }

    /// Whether time in imported functions and outside the guest counts. It does by default.
    ///
    /// The engine's work for an instruction, such as `memory.fill`, always counts.
    pub fn host_time(mut self, counted: bool) -> Self {
        self.0.view.host_time = counted;
        self
    }

    /// Puts a label on every sample.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.view.labels.insert(key.into(), value.into());
        self
    }

    /// Shows only functions whose demangled name matches this or another kept pattern.
    ///
    /// `*` stands for any text. The cost of a hidden function goes to its nearest shown caller.
    pub fn keep(mut self, pattern: impl Into<String>) -> Self {
        self.0.view.filter.keep.push(pattern.into());
        self
    }

    /// Hides functions whose name matches, even kept ones. See [`Builder::keep`].
    pub fn skip(mut self, pattern: impl Into<String>) -> Self {
        self.0.view.filter.skip.push(pattern.into());
        self
    }

    /// The most stacks that an exact profile keeps for one store, or a heap profile in all. The
    /// default is 200,000.
    ///
    /// Calls and allocations beyond them are counted by function alone, under `[folded]`.
    pub fn max_stacks(mut self, stacks: usize) -> Self {
        self.0.common.max_stacks = stacks;
        self
    }

    /// The fuel of each instruction, for [`Event::Fuel`]. The default is Wasmtime's.
    pub fn operator_cost(mut self, costs: OperatorCost) -> Self {
        self.0.exact.operator_cost = Box::new(costs);
        self
    }

    /// For [`Event::Calls`], the share of the time between entries and exits that is measured.
    ///
    /// Each interval is picked at random, and the sum is scaled up. Counts stay exact. The ratio is
    /// above 0 and at most 1, which is the default.
    pub fn sample_ratio(mut self, ratio: f64) -> Self {
        self.0.exact.sample_ratio = ratio;
        self
    }

    /// Replaces the clock of [`Event::Calls`]. It gives nanoseconds, and never goes back.
    ///
    /// Its differences are reported as they are, with nothing taken out for the probes. A snapshot
    /// reads it on the thread that takes the snapshot.
    pub fn clock(mut self, nanoseconds: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.0.exact.clock = Some(Arc::new(nanoseconds));
        self
    }

    /// Whether Go and Python guests show their wasm stacks. By default they show their own.
    pub fn native(mut self, native: bool) -> Self {
        self.0.view.native = native;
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
        self.0.heap.rate = bytes;
        self
    }

    /// Describes a function of an allocator that is not known by name, such as
    /// `pool_alloc(_, size)`, `pool_realloc(_, ptr, size)` or `pool_free(_, ptr)`.
    ///
    /// Each parameter of the wasm function is `size`, `count` (of that size), `ptr` (the block to
    /// free or resize), `out` (where the new block is put) or `_`. In the name, `*` is any text.
    pub fn allocator(mut self, description: impl Into<String>) -> Self {
        self.0.heap.allocators.push(description.into());
        self
    }

    /// Keeps the machine code that the signal sampler finds running, so that listings can give the
    /// cost of each instruction. Profiles get larger. Pulley's bytecode is always kept.
    pub fn machine_code(mut self, kept: bool) -> Self {
        self.0.view.machine_code = kept;
        self
    }

    /// Has a sampler keep the time of each sample, for the Firefox Profiler. Memory then grows with
    /// the length of the recording.
    pub fn timeline(mut self, kept: bool) -> Self {
        self.0.sampling.timeline = kept;
        self
    }

    /// Keeps a profile's [`history`](wasmheat_profile::Profile::history), from which a report shows
    /// any range of time. A thread then reads the totals now and then, and less often the longer that
    /// takes. Memory stays bounded. [`Event::Calls`] and [`Event::Coverage`] have none.
    pub fn history(mut self, kept: bool) -> Self {
        self.0.has_history = kept;
        self
    }

    /// Follows the tasks of async components, which take turns in one store. Each can then have
    /// [labels of its own](Profiler::label_task), and in [`Event::Wall`] a task that waits lies under
    /// what it waits for. This replaces the call hook of each store that is observed.
    #[cfg(feature = "component-model-async")]
    pub fn tasks(mut self, followed: bool) -> Self {
        self.0.follows_tasks = followed;
        self
    }

    /// The epoch callback of a host that yields or interrupts its guests by epochs. Set the same
    /// one on each store, for the collectors that leave a store alone.
    ///
    /// The epoch sampler calls it from its own callback at every tick, whatever deadline it has
    /// asked for, so it should go by the time. Exact profiles make it the store's callback, so
    /// that they do not take its calls for those of imports.
    pub fn epoch_callback(
        mut self,
        callback: impl Fn() -> UpdateDeadline + Send + Sync + 'static,
    ) -> Self {
        self.0.common.epoch_callback = Some(Arc::new(callback));
        self
    }

    /// Turns on what an engine needs for these settings. The signal sampler needs nothing.
    ///
    /// For exact profiles, the profiler takes over making the engine's memories, which rules out
    /// the pooling allocator and copy-on-write images.
    pub fn configure(&self, config: &mut wasmtime::Config) {
        // Settings that cannot be met are for `build` to refuse.
        for collector in self.0.collectors(&Arc::default()).unwrap_or_default() {
            collector.factory.configure(config);
        }
    }

    /// How a profiler with these settings records.
    pub fn mode(&self) -> Mode {
        self.0.mode()
    }

    /// Checks the settings and makes a profiler, which is not yet recording.
    pub fn build(self) -> Result<Profiler, Error> {
        Ok(Profiler::new(Setup::new(self.0).map_err(Error::Settings)?))
    }
}

/// The table of costs alone would fill a screen.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("event", &self.0.common.event)
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}
