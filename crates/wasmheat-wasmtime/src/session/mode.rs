//! Which collectors a profiler has.

use wasmheat_core::event::Event;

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
    /// The engine needs [`configure`](crate::Builder::configure). The sampler advances that engine's epoch, and
    /// replaces the epoch deadline, epoch callback and call hook of each store that it is given.
    /// Afterwards the store has no deadline, and one that the host sets traps, as is Wasmtime's
    /// default. See also [`epoch_callback`](crate::Builder::epoch_callback).
    Epoch,
}

/// How a profiler records. It follows from its event, its sampler, and whether it has the heap too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A sampler interrupts unmodified code.
    Sampled(Sampler),
    /// A sampler interrupts code that has probes in its allocators.
    SampledWithHeap(Sampler),
    /// Probes in every function count fuel or coverage, or time calls. The profiler makes the
    /// engine's memories.
    Exact,
    /// Probes in the allocators record the heap alone.
    Heap,
}

impl Mode {
    /// Also says why these do not go together, if they do not.
    pub(super) fn of(
        event: Event,
        sampler: Option<Sampler>,
        with_heap: bool,
    ) -> (Self, Option<&'static str>) {
        let default = if cfg!(signal_sampler) {
            Sampler::Signal
        } else {
            Sampler::Epoch
        };
        let mode = match (event, sampler) {
            (Event::Heap, _) => Self::Heap,
            (Event::Fuel | Event::Calls, None) | (Event::Coverage, _) => Self::Exact,
            _ if with_heap => Self::SampledWithHeap(sampler.unwrap_or(default)),
            _ => Self::Sampled(sampler.unwrap_or(default)),
        };
        let conflict = match (event, sampler) {
            (Event::Calls, Some(_)) => Some("calls are counted by probes, and take no sampler"),
            (Event::Coverage, Some(_)) => {
                Some("coverage is counted by probes, and takes no sampler")
            }
            (Event::Coverage, _) if with_heap => {
                Some("the heap cannot be recorded beside coverage")
            }
            (Event::Heap, Some(_)) => Some("the heap is recorded by probes, and takes no sampler"),
            (Event::Fuel | Event::Calls, _) if with_heap => Some(
                "the heap can be recorded beside cpu or wall, not beside fuel or calls; record each in a run of its own",
            ),
            (Event::Fuel, Some(Sampler::Signal)) => Some(
                "the signal sampler cannot read fuel; use the epoch sampler, or none for exact fuel",
            ),
            _ => None,
        };
        (mode, conflict)
    }

    /// Whether guests must be compiled by the profiler, which puts probes in them.
    pub fn has_probes(self) -> bool {
        !matches!(self, Self::Sampled(_))
    }

    pub(crate) fn has_heap(self) -> bool {
        matches!(self, Self::SampledWithHeap(_) | Self::Heap)
    }

    /// Whether cpu and wall can be sampled on request, whichever is not the profiler's own event.
    pub(super) fn has_standby_samplers(self) -> bool {
        matches!(
            self,
            Self::Sampled(Sampler::Signal) | Self::SampledWithHeap(Sampler::Signal) | Self::Heap
        ) && cfg!(signal_sampler)
    }
}
