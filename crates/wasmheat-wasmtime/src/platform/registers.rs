//! A thread's registers.
#![allow(unsafe_code)]

/// The registers in which a caller may have left a value across its call. Other processors give 0.
#[inline(always)]
pub fn callee_saved_registers() -> [usize; 10] {
    let mut values = [0; 10];
    let start = values.as_mut_ptr();
    // SAFETY: The instructions only copy registers, to words of `values`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov [rax], rbx", "mov [rax + 8], r12", "mov [rax + 16], r13", "mov [rax + 24], r14", "mov [rax + 32], r15", in("rax") start);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("stp x19, x20, [x0]", "stp x21, x22, [x0, 16]", "stp x23, x24, [x0, 32]", "stp x25, x26, [x0, 48]", "stp x27, x28, [x0, 64]", in("x0") start);
    }
    values
}
