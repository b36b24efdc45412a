//! The moments at which a thread's registers belong to no frame. `wasmheat-core` knows the prologues
//! of machine code, which are the same in every Wasmtime.

#[cfg(feature = "pulley")]
pub mod pulley;

use crate::platform::{CheckedMemory, Registers};

/// Wasmtime's jump to the handler of an exception or a trap: it sets the stack pointer, then the
/// frame pointer, and then jumps. Registers are given by number.
struct HandlerJump {
    code: &'static [u8],
    /// Where its second and third instructions start.
    later_steps: [usize; 2],
    sp_fp_pc: [usize; 3],
}

const HANDLER_JUMP: HandlerJump = if cfg!(target_arch = "aarch64") {
    // `mov sp, x2; mov x29, x3; br x4`
    HandlerJump {
        code: &[
            0x5f, 0x00, 0x00, 0x91, 0xfd, 0x03, 0x03, 0xaa, 0x80, 0x00, 0x1f, 0xd6,
        ],
        later_steps: [4, 8],
        sp_fp_pc: [2, 3, 4],
    }
} else {
    // `mov rsp, rcx; mov rbp, rsi; jmp rdi`
    HandlerJump {
        code: &[0x48, 0x89, 0xcc, 0x48, 0x89, 0xf5, 0xff, 0xe7],
        later_steps: [3, 6],
        sp_fp_pc: [1, 6, 7],
    }
};

/// Where the walk of an interrupted thread starts. In the middle of the jump to a handler, that is
/// the handler: the stack has changed already, which no unwind table says.
pub fn registers_to_walk(
    interrupted: Registers,
    general: &[usize],
    memory: &mut CheckedMemory,
) -> Registers {
    let jump = HANDLER_JUMP;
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
