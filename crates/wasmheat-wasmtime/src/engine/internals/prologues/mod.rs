//! How Wasmtime's machine code sets a frame up and takes it down.
//!
//! Its unwind tables leave epilogues out, so the instructions themselves are read.

mod aarch64;
#[cfg(feature = "pulley")]
pub mod pulley;
mod x86_64;

use wasmheat_core::code_map::{CodeMap, FunctionKind};

use crate::platform::{CheckedMemory, Registers};

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
/// How many of a guest's functions the self-check looks at.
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

/// Wasmtime's jump to the handler of an exception or a trap: it sets the stack pointer, then the
/// frame pointer, and then jumps. Registers are given by number.
struct HandlerJump {
    code: &'static [u8],
    /// Where its second and third instructions start.
    later_steps: [usize; 2],
    sp_fp_pc: [usize; 3],
}

/// The state at `offset` of a guest's `text`.
pub fn frame_state(text: &[u8], offset: usize, registers: Registers) -> FrameState {
    let (before, at) = text.split_at(offset);
    match IS_AARCH64 {
        true => aarch64::frame_state(before, at),
        false => x86_64::frame_state(before, at, registers),
    }
}

/// Where the walk of an interrupted thread starts. In the middle of the jump to a handler, that is
/// the handler: the stack has changed already, which no unwind table says.
pub fn registers_to_walk(
    interrupted: Registers,
    general: &[usize],
    memory: &mut CheckedMemory,
) -> Registers {
    let jump = if IS_AARCH64 {
        aarch64::HANDLER_JUMP
    } else {
        x86_64::HANDLER_JUMP
    };
    let [sp, fp, pc] = jump.sp_fp_pc.map(|number| general[number]);
    let is_at = |step: usize| memory.holds(interrupted.pc.wrapping_sub(step), jump.code);
    match sp == interrupted.sp && jump.later_steps.into_iter().any(is_at) {
        true => Registers {
            pc,
            sp,
            fp,
            lr: None,
        },
        false => interrupted,
    }
}

/// Whether a guest's functions start as [`frame_state`] expects. The code of a probe may be ours.
pub(super) fn are_known(code: &CodeMap) -> bool {
    let functions = code.functions.iter();
    let by_wasmtime = functions.filter(|function| function.kind != FunctionKind::Probe);
    by_wasmtime.take(CHECKED_FUNCTIONS).all(|function| {
        let start = &code.text()[function.text.start.0 as usize..];
        match IS_AARCH64 {
            true => aarch64::is_prologue(start),
            false => x86_64::is_prologue(start),
        }
    })
}
