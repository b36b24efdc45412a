//! Cranelift's and Winch's frames on x86-64.

use super::FrameState;
use crate::unwind::Registers;

const PUSH_RBP: u8 = 0x55;
const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
/// `mov rsp, rbp; pop rbp`
const LEAVE: [u8; 4] = [0x48, 0x89, 0xec, 0x5d];

pub fn is_prologue(code: &[u8]) -> bool {
    matches!(code, [PUSH_RBP, rest @ ..] if rest.starts_with(&MOV_RBP_RSP))
}

pub fn frame_state(before: &[u8], at: &[u8], registers: Registers) -> FrameState {
    if matches!(at, [PUSH_RBP | 0xc3 | 0xc2, ..])
        || before.ends_with(&LEAVE)
        || is_shrinking_arguments(before)
    {
        return FrameState::Unlinked(0);
    }
    if at.starts_with(&MOV_RBP_RSP) && before.ends_with(&[PUSH_RBP]) {
        return FrameState::RecordAboveSp(0);
    }
    growing_arguments(before)
        .filter(|_| registers.fp == registers.sp)
        .map_or(FrameState::Linked, FrameState::RecordAboveSp)
}

/// After `LEAVE`, a tail call with fewer stack arguments does
/// `mov tmp, [rsp]; mov [rsp + n], tmp; add rsp, n; jmp`. The return address is at rsp throughout.
fn is_shrinking_arguments(before: &[u8]) -> bool {
    // How far behind the load an instruction starts, for an 8-bit and a 32-bit `n`.
    [
        (0, None),
        (5, Some(1)),
        (9, Some(1)),
        (8, Some(2)),
        (15, Some(2)),
    ]
    .into_iter()
    .any(|(distance, store_mode)| {
        let Some((earlier, since)) = before
            .len()
            .checked_sub(distance)
            .map(|at| before.split_at(at))
        else {
            return false;
        };
        let Some((earlier, [0x48 | 0x4c, 0x8b, _, 0x24])) = earlier.split_last_chunk() else {
            return false;
        };
        earlier.ends_with(&LEAVE) && since.get(2).map(|modrm| modrm >> 6) == store_mode
    })
}

/// A function whose tail calls need more stack arguments does `sub rsp, n; mov rbp, rsp`, and
/// then moves its frame record down in four instructions. Until then the record is at rsp + n.
fn growing_arguments(before: &[u8]) -> Option<i32> {
    /// The longest that the first three of those instructions can be.
    const MOVES: usize = 8 + 4 + 8;
    (0..=MOVES.min(before.len())).find_map(|distance| {
        let earlier = before[..before.len() - distance].strip_suffix(&MOV_RBP_RSP)?;
        let growth = match *earlier {
            [.., 0x48, 0x83, 0xec, n] => i32::from(n),
            [.., 0x48, 0x81, 0xec, a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => return None,
        };
        let load = |displacement: i32| if displacement < 128 { 5 } else { 8 };
        (distance <= load(growth) + 4 + load(growth.saturating_add(8))).then_some(growth)
    })
}
