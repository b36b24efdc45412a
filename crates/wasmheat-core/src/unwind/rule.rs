//! One step from a frame to its caller.

use super::{ADDRESS_BITS, IS_AARCH64, Memory, Registers};

/// How to find the caller's registers.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The caller's stack pointer, which DWARF calls the canonical frame address.
    pub(super) frame_end: Address,
    pub(super) return_address: Saved,
    pub(super) frame_pointer: Saved,
    /// Whether the caller was interrupted by a signal and made no call.
    pub is_signal_frame: bool,
}

/// A register plus an offset. With `load`, the word at that address plus another offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub(super) base: Base,
    pub(super) offset: i32,
    pub(super) load: Option<i32>,
}

/// The register that an address on the stack is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Base {
    StackPointer,
    FramePointer,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Saved {
    /// Still in the register.
    Unchanged,
    /// This many bytes below the end of the frame.
    Below(i32),
    At(Address),
    /// There is no caller, if this is said of the return address.
    Undefined,
    Lost,
}

impl Rule {
    /// For code that has linked its frame.
    pub const FRAME_POINTER: Self = Self::frame_record(Base::FramePointer, 0);

    /// For code that has pushed so many bytes since it was called, and has linked no frame.
    pub const fn unlinked(pushed: i32) -> Self {
        match IS_AARCH64 {
            true => Self::above_sp(pushed, Saved::Unchanged, Saved::Unchanged),
            false => Self::above_sp(pushed + 8, Saved::Below(8), Saved::Unchanged),
        }
    }

    const fn above_sp(frame_size: i32, return_address: Saved, frame_pointer: Saved) -> Self {
        Self {
            frame_end: Address::new(Base::StackPointer, frame_size),
            return_address,
            frame_pointer,
            is_signal_frame: false,
        }
    }

    /// A guess for code that no table describes, such as the stubs that linkers make.
    pub const fn undescribed(was_interrupted: bool) -> Self {
        match was_interrupted {
            true => Self::unlinked(0),
            false => Self::FRAME_POINTER,
        }
    }

    /// For code whose frame record lies so far above the stack pointer.
    pub const fn frame_record_above_sp(offset: i32) -> Self {
        Self::frame_record(Base::StackPointer, offset)
    }

    /// A frame that ends in the caller's frame pointer and the return address.
    const fn frame_record(base: Base, offset: i32) -> Self {
        Self::ending_at(base, offset.wrapping_add(16), Some(16))
    }

    /// A frame that ends in the return address, and may have the caller's frame pointer so many bytes
    /// below its end.
    pub const fn ending_at(base: Base, offset: i32, saved_fp: Option<i32>) -> Self {
        let frame_pointer = match saved_fp {
            Some(bytes) => Saved::Below(bytes),
            None => Saved::Unchanged,
        };
        Self {
            frame_end: Address::new(base, offset),
            ..Self::above_sp(0, Saved::Below(8), frame_pointer)
        }
    }

    /// Whether the caller may be on another stack, as that of a fiber or a signal handler is.
    pub fn changes_stack(&self) -> bool {
        self.frame_end.load.is_some()
    }

    /// Whether it is that of a thread's first function.
    pub fn is_outermost(&self) -> bool {
        matches!(self.return_address, Saved::Undefined)
    }

    /// The caller's stack pointer.
    pub fn frame_end(&self, registers: Registers, memory: &mut impl Memory) -> Option<usize> {
        self.frame_end.evaluate(registers, memory)
    }

    /// `None` if the stack cannot be read, or the step would not lead up it.
    #[inline]
    pub fn caller(&self, registers: Registers, memory: &mut impl Memory) -> Option<Registers> {
        let sp = self.frame_end.evaluate(registers, memory)?;
        let is_empty_leaf = sp == registers.sp && registers.lr.is_some();
        if sp <= registers.sp && !is_empty_leaf && !self.changes_stack() {
            return None;
        }
        // After `pop`, a table may still point below the stack pointer, where a copy has nothing.
        let is_popped = matches!(self.frame_pointer, Saved::Below(bytes) if sp.wrapping_sub(bytes as usize) < registers.sp);
        let mut restore = |saved: Saved, unchanged: Option<usize>| match saved {
            Saved::Unchanged => unchanged,
            Saved::Below(bytes) => memory.word(sp.wrapping_sub(bytes as usize)),
            Saved::At(address) => address
                .evaluate(registers, memory)
                .and_then(|at| memory.word(at)),
            Saved::Undefined | Saved::Lost => None,
        };
        Some(Registers {
            pc: restore(self.return_address, registers.lr)? & ADDRESS_BITS,
            sp,
            // A caller that keeps no frame pointer does not need it.
            fp: restore(self.frame_pointer, Some(registers.fp))
                .or(is_popped.then_some(registers.fp))
                .unwrap_or(0),
            lr: None,
        })
    }
}

impl Address {
    pub(super) const fn new(base: Base, offset: i32) -> Self {
        Self {
            base,
            offset,
            load: None,
        }
    }

    #[inline]
    fn evaluate(self, registers: Registers, memory: &mut impl Memory) -> Option<usize> {
        let base = match self.base {
            Base::StackPointer => registers.sp,
            Base::FramePointer => registers.fp,
        };
        let address = base.checked_add_signed(self.offset as isize)?;
        match self.load {
            Some(offset) => memory.word(address)?.checked_add_signed(offset as isize),
            None => Some(address),
        }
    }
}
