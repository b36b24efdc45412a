//! What differs between processors. Each has the same few functions and constants.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::*;

/// The registers that a stack walk needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// The link register, where there is one and its value is known.
    pub lr: Option<usize>,
}

/// Where the walk of an interrupted thread starts.
pub(super) fn registers_to_walk(
    context: &libc::mcontext_t,
    memory: &mut super::unwind::Memory,
) -> Registers {
    jump_target(context, memory).unwrap_or_else(|| interrupted_registers(context))
}
