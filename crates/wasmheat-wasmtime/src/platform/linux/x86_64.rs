//! Registers and system calls on x86-64.

use super::Interrupted;
use crate::platform::{CheckedMemory, Registers};

pub fn interrupted_registers(context: &libc::mcontext_t) -> Registers {
    let register = |index: libc::c_int| context.gregs[index as usize] as usize;
    Registers {
        pc: register(libc::REG_RIP),
        sp: register(libc::REG_RSP),
        fp: register(libc::REG_RBP),
        lr: None,
    }
}

/// By the numbers that instructions give them.
pub fn general_registers(context: &libc::mcontext_t) -> [usize; 16] {
    use libc::*;
    let low = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
    ];
    let index = |number: usize| {
        low.get(number)
            .map_or_else(|| REG_R8 as usize + number - 8, |it| *it as usize)
    };
    std::array::from_fn(|number| context.gregs[index(number)] as usize)
}

/// The caller's own registers, good until it returns.
#[inline(always)]
pub fn current_registers() -> Registers {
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
pub unsafe fn system_call(number: i64, [a, b, c, d]: [usize; 4]) -> i64 {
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

pub fn interrupted(context: &libc::mcontext_t, _memory: &mut CheckedMemory) -> Interrupted {
    let register = |index: libc::c_int| context.gregs[index as usize];
    // `syscall` leaves its return address in rcx. To restart it, the kernel steps back over it.
    let (pc, after_syscall) = (register(libc::REG_RIP), register(libc::REG_RCX));
    let is_eintr = register(libc::REG_RAX) == -i64::from(libc::EINTR);
    Interrupted::new(after_syscall == pc + 2, after_syscall == pc, is_eintr)
}
