//! How Wasmtime's machine code sets a frame up and takes it down.
//!
//! Its unwind tables leave epilogues out, so the instructions themselves are read.

mod aarch64;
mod x86_64;

use super::{IS_AARCH64, Registers};
use crate::code_map::TextOffset;

/// How many of a guest's functions [`note_on_unknown`] looks at.
const CHECKED_FUNCTIONS: usize = 16;

/// How far an interrupted function is with its frame.
#[derive(Clone, Copy)]
pub enum FrameState {
    /// The frame pointer is the caller's, and the function has pushed this many bytes.
    Unlinked(i32),
    /// Its frame record lies this far above the stack pointer.
    RecordAboveSp(i32),
    /// The frame pointer leads to its frame record.
    Linked,
}

/// The state at `offset` of a guest's `text`.
pub fn frame_state(text: &[u8], offset: usize, registers: Registers) -> FrameState {
    let (before, at) = text.split_at(offset);
    match IS_AARCH64 {
        true => aarch64::frame_state(before, at),
        false => x86_64::frame_state(before, at, registers),
    }
}

/// A warning, unless the functions at `starts` begin as [`frame_state`] expects.
pub fn note_on_unknown(text: &[u8], starts: impl Iterator<Item = TextOffset>) -> Option<String> {
    let are_known = starts.take(CHECKED_FUNCTIONS).all(|start| {
        let code = &text[start.0 as usize..];
        match IS_AARCH64 {
            true => aarch64::is_prologue(code),
            false => x86_64::is_prologue(code),
        }
    });
    (!are_known).then(|| {
        "this Wasmtime starts functions in an unknown way, so some samples may lack a caller"
            .to_owned()
    })
}
