//! Reading an instance the way its compiled code does, from its `VMContext`.
//!
//! Wasmtime's API reaches neither the memories inside a component nor anything from a signal
//! handler. The offsets come from the crate that its compiler takes them from.
#![allow(unsafe_code)]

use std::ptr;

use wasmtime_environ::{HostPtr, PtrSize};

/// The first linear memory of an instance, at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinearMemory {
    /// The address of its definition, which is the same for all instances that share it.
    pub id: usize,
    pub base: usize,
    pub length: usize,
}

impl LinearMemory {
    /// `read` gives the word at an address. An instance with no memory yields nonsense.
    #[inline]
    pub fn of(context: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Self> {
        // Imported or not, the first memory's entry comes first, and starts with this pointer.
        let id = read(context.wrapping_add(HostPtr.vmctx_dynamic_data_start() as usize))?;
        let fields = HostPtr.vm_memory_definition();
        Some(Self {
            id,
            base: read(id.wrapping_add(fields.base().into()))?,
            length: read(id.wrapping_add(fields.current_length().into()))?,
        })
    }
}

/// The word at `address`.
///
/// # Safety
///
/// It must be aligned and readable.
#[inline]
pub(crate) unsafe fn word(address: usize) -> usize {
    // SAFETY: The caller vouches for the address. The read is volatile, as Rust owns none of it.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}
