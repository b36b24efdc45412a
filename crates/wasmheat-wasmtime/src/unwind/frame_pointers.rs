//! Following frame pointers, which Wasmtime's code always keeps.

use std::ops::Range;

use wasmheat_core::code_map::TextOffset;

use crate::platform::{ADDRESS_BITS, Registers, WORD};

/// The two words that a frame pointer leads to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FrameRecord {
    pub address: usize,
    /// The caller's frame pointer.
    pub caller: usize,
    pub return_address: usize,
}

impl FrameRecord {
    /// An address inside the call. The instruction after it may already belong to other code.
    #[inline]
    pub fn call(&self) -> usize {
        (self.return_address & ADDRESS_BITS).wrapping_sub(1)
    }

    /// The registers once the function has returned.
    pub fn after_return(&self) -> Registers {
        Registers {
            pc: self.return_address & ADDRESS_BITS,
            sp: self.address.wrapping_add(2 * WORD),
            fp: self.caller,
            lr: None,
        }
    }
}

/// Starts at the record at `address`, and gives `visit` each call for as long as those lie in `text`.
/// Returns the first record whose call does not.
///
/// It fails with the error of `visit`, or with `broken` where the records cannot be read or do not
/// lead up the stack.
#[inline(always)]
pub fn follow<E>(
    mut address: usize,
    text: &Range<usize>,
    mut read: impl FnMut(usize) -> Option<usize>,
    broken: E,
    mut visit: impl FnMut(TextOffset) -> Result<(), E>,
) -> Result<FrameRecord, E> {
    while let Some((caller, return_address)) = read(address).zip(read(address.wrapping_add(WORD))) {
        let record = FrameRecord {
            address,
            caller,
            return_address,
        };
        let offset = record.call().wrapping_sub(text.start);
        if offset >= text.len() {
            return Ok(record);
        }
        visit(TextOffset(offset as u32))?;
        if caller <= address {
            break;
        }
        address = caller;
    }
    Err(broken)
}
