//! Letting the probes that time calls read the processor's clock themselves.
//!
//! Asking the host takes longer than all the rest of a probe, and wasm has no instruction for the
//! time. So the one instruction of each module's clock function is replaced in the machine code.
#![allow(unsafe_code)]

use memchr::memmem;
use wasmheat_rewrite::probes::ProbedModule;
use wasmheat_rewrite::probes::abi::CLOCK_PLACEHOLDER;
use wasmtime::ModuleFunction;

use super::patch::Patch;

/// `rdtsc; shl rdx, 32; or rax, rdx; nop`.
const READ_CYCLES: [u8; 10] = [0x0f, 0x31, 0x48, 0xc1, 0xe2, 0x20, 0x48, 0x09, 0xd0, 0x90];
const MOV_RAX: [u8; 2] = [0x48, 0xb8];
/// `mov rsp, rbp; pop rbp; ret`. With this right after it, nothing needs rdx or the flags.
const RETURN: [u8; 5] = [0x48, 0x89, 0xec, 0x5d, 0xc3];

/// For code of x86-64. It checks each function by itself: one that was compiled to anything else is
/// left as it is, and its probes ask the host.
pub fn install(patch: &mut Patch<'_>, modules: &[ProbedModule]) -> wasmtime::Result<()> {
    let placeholder = [&MOV_RAX[..], &CLOCK_PLACEHOLDER.to_le_bytes(), &RETURN].concat();
    let replace = |function: &ModuleFunction, code: &mut [u8]| {
        let module = modules.get(function.module.as_u32() as usize);
        if module.is_some_and(|module| module.clock_function == Some(function.index.as_u32())) {
            match memmem::find(code, &placeholder) {
                Some(at) => code[at..][..READ_CYCLES.len()].copy_from_slice(&READ_CYCLES),
                None => log::debug!(
                    "probes ask the host for the time, as their clock was compiled to unknown code"
                ),
            }
        }
        Ok(())
    };
    // SAFETY: Only a function of our own changes, in which one whole instruction gives way to
    // others of the same length that set the same register and touch no memory. They also
    // overwrite rdx, which a callee may, right before the function returns.
    unsafe { patch.edit_functions(replace) }
}
