//! What differs between operating systems and processors.
//!
//! `unix` and `windows` have the same few items. `linux` is what the signal sampler needs.

mod checked_memory;
mod cycles;
#[cfg(signal_sampler)]
pub mod linux;
mod region;
mod registers;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use wasmheat_core::unwind::{ADDRESS_BITS, Registers};

pub use self::checked_memory::CheckedMemory;
pub use self::cycles::steady_counter;
#[cfg(signal_sampler)]
use self::linux::kernel::is_readable;
pub use self::region::Region;
pub use self::registers::callee_saved_registers;
pub use self::system::{WordCopier, thread_cpu};

/// The size of an address.
pub const WORD: usize = size_of::<usize>();

/// Whether the word at `address` can be read. A signal handler may only ask this on Linux.
#[cfg(not(signal_sampler))]
fn is_readable(address: usize) -> bool {
    thread_local!(static COPIER: Option<WordCopier> = WordCopier::new().ok());
    COPIER
        .try_with(|copier| copier.as_ref()?.word(address))
        .is_ok_and(|word| word.is_some())
}
