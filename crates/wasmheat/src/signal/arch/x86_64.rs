#![allow(unsafe_code)]

use super::Registers;
use crate::signal::unwind::{Memory, Rule, Saved};

pub(in crate::signal) const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
pub(in crate::signal) const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
pub(in crate::signal) const VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub(in crate::signal) const ADDRESS_BITS: usize = usize::MAX;

/// The rule for code that has not touched the stack since it was called.
pub(in crate::signal) const FRAMELESS: Rule = Rule::above_sp(8, Saved::Below(8), Saved::Unchanged);

const PUSH_RBP: u8 = 0x55;
const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
/// `mov rsp, rbp; pop rbp`
const LEAVE: [u8; 4] = [0x48, 0x89, 0xec, 0x5d];

pub(in crate::signal) fn interrupted_registers(context: &libc::mcontext_t) -> Registers {
    let register = |index: libc::c_int| context.gregs[index as usize] as usize;
    Registers {
        pc: register(libc::REG_RIP),
        sp: register(libc::REG_RSP),
        fp: register(libc::REG_RBP),
        lr: None,
    }
}

/// Where a thread is about to be, if it is in the middle of Wasmtime's jump to the handler of an
/// exception or a trap. That has changed the stack already, which no unwind table says.
pub(in crate::signal) fn jump_target(
    context: &libc::mcontext_t,
    memory: &mut Memory,
) -> Option<Registers> {
    /// `mov rsp, rcx; mov rbp, rsi; jmp rdi`
    const JUMP: [u8; 8] = [0x48, 0x89, 0xcc, 0x48, 0x89, 0xf5, 0xff, 0xe7];
    let register = |index: libc::c_int| context.gregs[index as usize] as usize;
    let (pc, sp) = (register(libc::REG_RIP), register(libc::REG_RCX));
    let is_jumping = sp == register(libc::REG_RSP)
        && [3, 6]
            .into_iter()
            .any(|done| memory.holds(pc.wrapping_sub(done), &JUMP));
    is_jumping.then(|| Registers {
        pc: register(libc::REG_RDI),
        sp,
        fp: register(libc::REG_RSI),
        lr: None,
    })
}

/// All that can hold a pointer.
pub(in crate::signal) fn general_registers(context: &libc::mcontext_t) -> [usize; 15] {
    std::array::from_fn(|index| context.gregs[index] as usize)
}

/// The caller's own registers, good until it returns.
#[inline(always)]
pub(in crate::signal) fn current_registers() -> Registers {
    let (pc, sp, fp);
    // SAFETY: The instructions only copy registers. Without `nostack`, the frame is in place.
    unsafe {
        std::arch::asm!("mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]", "nop", out("rax") pc, out("rcx") sp, out("rdx") fp);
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
            "syscall",
            inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}

/// Whether the signal cut short a system call that was waiting.
pub(in crate::signal) fn was_blocked(context: &libc::mcontext_t, _memory: &mut Memory) -> bool {
    let register = |index: libc::c_int| context.gregs[index as usize];
    // `syscall` leaves its return address in rcx. To restart it, the kernel steps back over it.
    let (pc, after_syscall) = (register(libc::REG_RIP), register(libc::REG_RCX));
    let was_interrupted = after_syscall == pc && register(libc::REG_RAX) == -i64::from(libc::EINTR);
    was_interrupted || after_syscall == pc + 2
}

/// The rule at an interrupted instruction of Wasmtime's code. Its unwind tables leave out
/// epilogues, so the instructions themselves are read.
pub(in crate::signal) fn guest_rule(text: &[u8], offset: usize, registers: Registers) -> Rule {
    let (before, at) = text.split_at(offset);
    if matches!(at, [PUSH_RBP | 0xc3 | 0xc2, ..])
        || before.ends_with(&LEAVE)
        || is_shrinking_arguments(before)
    {
        return FRAMELESS;
    }
    if at.starts_with(&MOV_RBP_RSP) && before.ends_with(&[PUSH_RBP]) {
        return Rule::frame_record_above_sp(0);
    }
    growing_arguments(before)
        .filter(|_| registers.fp == registers.sp)
        .map_or(Rule::FRAME_POINTER, Rule::frame_record_above_sp)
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
