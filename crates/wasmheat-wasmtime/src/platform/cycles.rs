//! The processor's time-stamp counter.
#![allow(unsafe_code)]

/// The function that reads it, if it runs at one rate whatever the processor's speed or sleep.
pub fn steady_counter() -> Option<fn() -> u64> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__cpuid, _rdtsc};
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        if __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT
            && __cpuid(POWER_MANAGEMENT).edx & 1 << 8 != 0
        {
            // SAFETY: Every x86-64 processor has the instruction.
            return Some(|| unsafe { _rdtsc() });
        }
    }
    None
}
