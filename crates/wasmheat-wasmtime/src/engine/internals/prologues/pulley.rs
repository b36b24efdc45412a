//! Cranelift's frames in Pulley's bytecode.

use std::ops::Range;

use pulley_interpreter::opcode::Opcode;
use wasmheat_core::code_map::{CodeMap, TextOffset};

/// The instructions of prologues, epilogues and tail calls.
const OUTSIDE_FRAME: [Opcode; 9] = [
    Opcode::PushFrame,
    Opcode::PushFrameSave,
    Opcode::PopFrame,
    Opcode::PopFrameRestore,
    Opcode::StackAlloc32,
    Opcode::StackFree32,
    Opcode::Ret,
    Opcode::Jump,
    Opcode::XJump,
];

/// Whether the frame pointer is still or again the caller's, so that only `lr` names the caller. `text`
/// has the addresses of `code`, and `pc` among them.
///
/// The signal may have come before or after the instruction at `pc` took effect. But a function
/// that has its frame holds in `lr` either the return address that it saved, or one into itself
/// from its last call. Only a function that calls itself is ambiguous, and then shows once less.
pub fn lacks_own_frame(
    code: &CodeMap,
    text: &Range<usize>,
    pc: usize,
    lr: usize,
    saved_lr: usize,
) -> bool {
    let opcode = code.text()[pc - text.start];
    if !OUTSIDE_FRAME.iter().any(|known| *known as u8 == opcode) {
        return false;
    }
    // Trampolines are no functions, and so count as one.
    let function = |address: usize| {
        let function = code.function_at(TextOffset((address - text.start) as u32));
        function.map(|function| function.text.start)
    };
    let call = lr.wrapping_sub(1);
    let is_from_itself = text.contains(&call) && function(call) == function(pc);
    let is_returning = opcode == Opcode::Ret as u8 && function(pc).is_some();
    is_returning || lr != saved_lr && !is_from_itself
}
