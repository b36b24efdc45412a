//! From a running guest to its raw stack, innermost frame first.
//!
//! The signal sampler walks a whole [`native`] stack, or that of [`pulley`]'s interpreter. The heap
//! follows [`frame_pointers`] alone, and the epoch sampler asks for Wasmtime's own [`backtrace`].
//! The waits of tasks need the stack at each `exit` to the host.
//! Any of them may then put the stack of the guest's [`language`] in the place of the result.

pub mod backtrace;
#[cfg(feature = "component-model-async")]
pub mod exit;
pub mod frame_pointers;
pub mod language;
mod locals;
#[cfg(signal_sampler)]
pub mod native;
#[cfg(feature = "pulley")]
pub mod pulley;

/// Without unwind tables, nothing is known of what lies beyond the host.
#[cfg(not(signal_sampler))]
pub mod native {
    use super::frame_pointers::FrameRecord;
    use crate::engine::guests::GuestTable;

    pub fn outer_frames(
        _: FrameRecord,
        _: usize,
        _: &GuestTable,
        _: usize,
    ) -> Vec<wasmheat_core::raw::RawFrame> {
        Vec::new()
    }
}

/// Without its feature, Wasmtime does not note where the interpreter is.
#[cfg(not(feature = "pulley"))]
pub mod pulley {
    use wasmheat_core::raw::{Marker, RawFrame};

    use crate::engine::guests::GuestTable;
    use crate::engine::internals::instances::StoreAddress;
    use crate::platform::CheckedMemory;

    #[derive(Clone, Copy)]
    pub enum Interpreter {}

    impl Interpreter {
        pub fn of(_: StoreAddress) -> Result<Self, String> {
            Err("Pulley needs the feature `pulley`".to_owned())
        }

        pub fn walk(
            &self,
            _: &GuestTable,
            _: &mut CheckedMemory,
            _: impl FnMut(RawFrame) -> Result<(), Marker>,
        ) -> Result<(), Marker> {
            match *self {}
        }
    }
}
