//! One step from a native frame to its caller, in our own process or in another.
//!
//! Wasmtime's code always keeps frame pointers, but for the few instructions that [`prologues`]
//! knows. The host's often does not, so its frames need the [`cfi`] of its `.eh_frame` tables.
//! Nothing here allocates or locks, so a signal handler may call it.

pub mod cfi;
pub mod prologues;
mod rule;

pub use self::rule::{Base, Rule};

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

/// Pointer authentication on aarch64 keeps a signature in the other bits of a return address.
pub const ADDRESS_BITS: usize = usize::MAX >> if IS_AARCH64 { 16 } else { 0 };

/// The registers that a stack walk needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    /// The program counter.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The frame pointer.
    pub fp: usize,
    /// The link register, where there is one and its value is known.
    pub lr: Option<usize>,
}

/// The stack that is walked.
pub trait Memory {
    /// `None` where nothing can be read.
    fn word(&mut self, address: usize) -> Option<usize>;
}
