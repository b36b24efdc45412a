//! The clock that times calls.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Instant;

use wasmheat_rewrite::probes::ProbedModule;
use wasmheat_rewrite::probes::abi::CLOCK_PLACEHOLDER;
use wasmtime::ModuleFunction;

use crate::compiled::Compiled;
use crate::patch::patch;

/// An embedder's clock, in nanoseconds.
pub(crate) type CustomClock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub(super) enum Stopwatch {
    Custom(CustomClock),
    Monotonic(Instant),
    /// The processor's time-stamp counter, with a reading of it at a known time.
    Cycles(Instant, u64),
}

impl Stopwatch {
    pub fn new(custom: Option<CustomClock>) -> Self {
        match custom {
            Some(clock) => Self::Custom(clock),
            None if has_steady_cycles() => Self::Cycles(Instant::now(), cycles()),
            None => Self::Monotonic(Instant::now()),
        }
    }

    pub fn ticks(&self) -> u64 {
        match self {
            Self::Custom(clock) => clock(),
            Self::Monotonic(origin) => origin.elapsed().as_nanos() as u64,
            Self::Cycles(..) => cycles(),
        }
    }

    pub fn nanoseconds_per_tick(&self) -> f64 {
        match self {
            Self::Cycles(origin, start) => {
                origin.elapsed().as_nanos() as f64 / cycles().wrapping_sub(*start).max(1) as f64
            }
            _ => 1.0,
        }
    }

    /// Lets the probes read the clock themselves, where that is possible.
    ///
    /// Asking the host takes longer than all the rest of a probe, and wasm has no instruction for
    /// the time. So the one instruction of each module's clock function is replaced in the
    /// machine code. A function that is left as it is makes its probes ask the host.
    pub fn install(
        &self,
        compiled: Compiled,
        modules: &[ProbedModule],
    ) -> wasmtime::Result<Compiled> {
        /// `rdtsc; shl rdx, 32; or rax, rdx; nop`.
        const READ_CYCLES: [u8; 10] = [0x0f, 0x31, 0x48, 0xc1, 0xe2, 0x20, 0x48, 0x09, 0xd0, 0x90];
        const MOV_RAX: [u8; 2] = [0x48, 0xb8];
        /// `mov rsp, rbp; pop rbp; ret`. With this right after it, nothing needs rdx or the flags.
        const RETURN: [u8; 5] = [0x48, 0x89, 0xec, 0x5d, 0xc3];
        let engine = compiled.engine();
        if !matches!(self, Self::Cycles(..)) || engine.is_pulley() {
            return Ok(compiled);
        }
        let placeholder = [&MOV_RAX[..], &CLOCK_PLACEHOLDER.to_le_bytes(), &RETURN].concat();
        let replace = |function: &ModuleFunction, code: &mut [u8]| {
            let module = modules.get(function.module.as_u32() as usize);
            if module.is_some_and(|module| module.clock_function == Some(function.index.as_u32()))
                && let Some(at) = code
                    .windows(placeholder.len())
                    .position(|window| window == placeholder)
            {
                code[at..][..READ_CYCLES.len()].copy_from_slice(&READ_CYCLES);
            }
            Ok(())
        };
        // SAFETY: Only a function of our own changes, in which one whole instruction gives way to
        // others of the same length that set the same register and touch no memory. They also
        // overwrite rdx, which a callee may, right before the function returns.
        unsafe { patch(&compiled, replace) }
    }
}

/// Whether the counter runs at one rate, whatever the processor's speed or sleep.
#[cfg(target_arch = "x86_64")]
fn has_steady_cycles() -> bool {
    use std::arch::x86_64::__cpuid;
    const POWER_MANAGEMENT: u32 = 0x8000_0007;
    __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT && __cpuid(POWER_MANAGEMENT).edx & 1 << 8 != 0
}

#[cfg(target_arch = "x86_64")]
fn cycles() -> u64 {
    // SAFETY: Every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
fn has_steady_cycles() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
fn cycles() -> u64 {
    unreachable!("only x86-64 has steady cycles")
}
