//! What weighs a stack.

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
    /// and need no metering in the engine. With `Sampler::Epoch`, the engine's own fuel is
    /// sampled instead.
    Fuel,
    /// The exact number of calls, and the time between each function's entry and exit.
    Calls,
    /// Objects and bytes allocated, in use now and in use at the peak, and the bytes of
    /// `memory.grow`. It needs compiled code, on x86-64 or aarch64.
    Heap,
    /// How often each line ran, each function was entered and each branch went each way, with no
    /// stacks. A line that has code and never ran has a sample of 0.
    Coverage,
}
