#![allow(unsafe_code)]

use super::Registers;
use crate::signal::unwind::{Memory, Rule, Saved};

pub(in crate::signal) const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
pub(in crate::signal) const FRAME_POINTER: gimli::Register = gimli::AArch64::X29;
pub(in crate::signal) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Pointer authentication keeps its signature in the bits above.
pub(in crate::signal) const ADDRESS_BITS: usize = (1 << 48) - 1;

/// The rule for code that has not touched the stack since it was called.
pub(in crate::signal) const FRAMELESS: Rule = Rule::above_sp(0, Saved::Unchanged, Saved::Unchanged);

/// `stp x29, x30, [sp, #-16]!`
const PUSH_FRAME: u32 = 0xa9bf_7bfd;
/// `stp x29, x30, [sp]`, with which a function that grows its stack arguments moves its frame.
const MOVE_FRAME: u32 = 0xa900_7bfd;
/// `mov x29, sp`
const LINK_FRAME: u32 = 0x9100_03fd;
/// `ldp x29, x30, [sp], #16`
const POP_FRAME: u32 = 0xa8c1_7bfd;
const SYSTEM_CALL: u32 = 0xd400_0001;

pub(in crate::signal) fn interrupted_registers(context: &libc::mcontext_t) -> Registers {
    Registers {
        pc: context.pc as usize,
        sp: context.sp as usize,
        fp: context.regs[29] as usize,
        lr: Some(context.regs[30] as usize),
    }
}

/// Where a thread is about to be, if it is in the middle of Wasmtime's jump to the handler of an
/// exception or a trap. That has changed the stack already, which no unwind table says.
pub(in crate::signal) fn jump_target(
    context: &libc::mcontext_t,
    memory: &mut Memory,
) -> Option<Registers> {
    /// `mov sp, x2; mov x29, x3; br x4`
    const JUMP: [u32; 3] = [0x9100_005f, 0xaa03_03fd, 0xd61f_0080];
    let (pc, jump) = (context.pc as usize, JUMP.map(u32::to_le_bytes));
    let is_jumping = context.regs[2] == context.sp
        && [4, 8]
            .into_iter()
            .any(|done| memory.holds(pc.wrapping_sub(done), jump.as_flattened()));
    is_jumping.then(|| Registers {
        pc: context.regs[4] as usize,
        sp: context.sp as usize,
        fp: context.regs[3] as usize,
        lr: None,
    })
}

/// All that can hold a pointer.
pub(in crate::signal) fn general_registers(context: &libc::mcontext_t) -> [usize; 29] {
    std::array::from_fn(|index| context.regs[index] as usize)
}

/// The caller's own registers, good until it returns.
#[inline(always)]
pub(in crate::signal) fn current_registers() -> Registers {
    let (pc, sp, fp);
    // SAFETY: The instructions only copy registers. Without `nostack`, the frame is in place.
    unsafe {
        std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", out("x0") pc, out("x1") sp, out("x2") fp);
    }
    Registers {
        pc,
        sp,
        fp,
        lr: None,
    }
}

/// Makes a system call. A failure is a negative error number.
///
/// # Safety
///
/// The arguments must be what that call requires.
#[inline(always)]
pub(in crate::signal) unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> i64 {
    let result;
    // SAFETY: This is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        std::arch::asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            options(nostack),
        );
    }
    result
}

/// Whether the signal cut short a system call that was waiting.
pub(in crate::signal) fn was_blocked(context: &libc::mcontext_t, memory: &mut Memory) -> bool {
    let mut is_system_call = |address: usize| {
        let pair = memory.word(address & !7);
        pair.is_some_and(|pair| (pair >> (address % 8 * 8)) as u32 == SYSTEM_CALL)
    };
    // To restart a system call, the kernel steps back onto it.
    let pc = context.pc as usize;
    let has_failed = context.regs[0] as i64 == -i64::from(libc::EINTR);
    is_system_call(pc) || has_failed && is_system_call(pc.wrapping_sub(4))
}

/// The rule at an interrupted instruction of Wasmtime's code. Its unwind tables leave out
/// epilogues, so the instructions themselves are read.
pub(in crate::signal) fn guest_rule(text: &[u8], offset: usize, _: Registers) -> Rule {
    let (before, at) = text.split_at(offset);
    let word = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    let mut ahead = at.as_chunks().0.iter().map(word).take(3);
    match ahead.find(|instruction| !is_hint(*instruction)) {
        Some(PUSH_FRAME) => return FRAMELESS,
        Some(LINK_FRAME | MOVE_FRAME) => {
            return Rule::above_sp(16, Saved::Unchanged, Saved::Unchanged);
        }
        _ => {}
    }
    // Between popping the frame and leaving, a function may only drop arguments and authenticate.
    let behind = before.as_rchunks().1.iter().rev().map(word).take(5);
    let has_popped =
        (behind.take_while(|instruction| !is_jump(*instruction))).any(|at| at == POP_FRAME);
    if has_popped {
        FRAMELESS
    } else {
        Rule::FRAME_POINTER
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
