//! Registers and system calls on aarch64.

use super::Interrupted;
use crate::platform::{CheckedMemory, Registers};

const SYSTEM_CALL: u32 = 0xd400_0001;

pub fn interrupted_registers(context: &libc::mcontext_t) -> Registers {
    Registers {
        pc: context.pc as usize,
        sp: context.sp as usize,
        fp: context.regs[29] as usize,
        lr: Some(context.regs[30] as usize),
    }
}

/// By the numbers that instructions give them.
pub fn general_registers(context: &libc::mcontext_t) -> [usize; 29] {
    std::array::from_fn(|index| context.regs[index] as usize)
}

/// The caller's own registers, good until it returns.
#[inline(always)]
pub fn current_registers() -> Registers {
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
pub unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> i64 {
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

pub fn interrupted(context: &libc::mcontext_t, memory: &mut CheckedMemory) -> Interrupted {
    let mut is_system_call = |address: usize| {
        let pair = memory.word(address & !7);
        pair.is_some_and(|pair| (pair >> (address % 8 * 8)) as u32 == SYSTEM_CALL)
    };
    // To restart a system call, the kernel steps back onto it.
    let pc = context.pc as usize;
    let is_eintr = context.regs[0] as i64 == -i64::from(libc::EINTR);
    Interrupted::new(
        is_system_call(pc),
        is_system_call(pc.wrapping_sub(4)),
        is_eintr,
    )
}
