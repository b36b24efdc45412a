//! Cranelift's frames on aarch64.

use super::FrameState;

/// `stp x29, x30, [sp, #-16]!`
const PUSH_FRAME: u32 = 0xa9bf_7bfd;
/// `stp x29, x30, [sp]`, with which a function that grows its stack arguments moves its frame.
const MOVE_FRAME: u32 = 0xa900_7bfd;
/// `mov x29, sp`
const LINK_FRAME: u32 = 0x9100_03fd;
/// `ldp x29, x30, [sp], #16`
const POP_FRAME: u32 = 0xa8c1_7bfd;

pub fn is_prologue(code: &[u8]) -> bool {
    first_after_hints(code) == Some(PUSH_FRAME)
}

pub fn frame_state(before: &[u8], at: &[u8]) -> FrameState {
    match first_after_hints(at) {
        Some(PUSH_FRAME) => return FrameState::Unlinked(0),
        Some(LINK_FRAME | MOVE_FRAME) => return FrameState::Unlinked(16),
        _ => {}
    }
    // Between popping the frame and leaving, a function may only drop arguments and authenticate.
    let behind = before.as_rchunks().1.iter().rev().map(word).take(5);
    let has_popped =
        (behind.take_while(|instruction| !is_jump(*instruction))).any(|at| at == POP_FRAME);
    if has_popped {
        FrameState::Unlinked(0)
    } else {
        FrameState::Linked
    }
}

/// Branch targets and pointer authentication are encoded as hints.
fn is_hint(instruction: u32) -> bool {
    instruction & 0xffff_f01f == 0xd503_201f
}

/// `b`, or a branch to a register, such as `br` or `ret`.
fn is_jump(instruction: u32) -> bool {
    instruction & 0xfc00_0000 == 0x1400_0000 || instruction & 0xfe00_0000 == 0xd600_0000
}

fn first_after_hints(code: &[u8]) -> Option<u32> {
    (code.as_chunks().0.iter().map(word).take(3)).find(|instruction| !is_hint(*instruction))
}

fn word(bytes: &[u8; 4]) -> u32 {
    u32::from_le_bytes(*bytes)
}
