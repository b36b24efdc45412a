//! The machine code that leads from a module's hooks straight into the host.
//!
//! A call of an import would take longer than all else that an allocation costs, and is not
//! allowed from `cabi_realloc`. A trampoline gives the host the instance's context, a frame record
//! and the hook's arguments. It holds an address of this process.
#![allow(unsafe_code)]

pub(super) mod trial;

use wasmheat_rewrite::heap::{Hook, ProbedModule};
use wasmtime::{ModuleFunction, bail};

use super::patch::Patch;
use crate::engine::compiled::Compiled;

/// Declares functions in the calling convention of trampolines, which is Wasmtime's on Windows too.
macro_rules! trampoline_targets {
    ($($(#[$attribute:meta])* $visibility:vis unsafe fn $name:ident $parameters:tt -> u64 $body:block)*) => {$(
        #[cfg(target_arch = "x86_64")]
        $(#[$attribute])* $visibility unsafe extern "sysv64" fn $name $parameters -> u64 $body
        #[cfg(not(target_arch = "x86_64"))]
        $(#[$attribute])* $visibility unsafe extern "C" fn $name $parameters -> u64 $body
    )*};
}
pub(crate) use trampoline_targets;

pub const ARE_AVAILABLE: bool = cfg!(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64"
));

/// Replaces each hook by a trampoline to the function that `address` gives.
///
/// # Safety
///
/// Those must be of [`trampoline_targets`], and the self-check must have passed on this engine.
pub unsafe fn install(
    compiled: &Compiled,
    modules: &[ProbedModule],
    address: fn(Hook) -> usize,
) -> wasmtime::Result<Compiled> {
    let replace = |function: &ModuleFunction, code: &mut [u8]| {
        let hooks = modules
            .get(function.module.as_u32() as usize)
            .map(|it| &it.hooks);
        let mut hooks = hooks.into_iter().flatten().zip(Hook::ALL);
        if let Some((_, hook)) = hooks.find(|(index, _)| **index == function.index.as_u32()) {
            let trampoline = match cfg!(target_arch = "aarch64") {
                true => for_aarch64(address(hook) as u64),
                false => for_x86_64(hook, address(hook) as u64),
            };
            match code.get_mut(..trampoline.len()) {
                Some(room) => room.copy_from_slice(&trampoline),
                None => bail!("a hook is too short to be replaced"),
            }
        }
        Ok(())
    };
    let mut patch = Patch::of(compiled)?;
    // SAFETY: Only functions of our own change, and only probes call those. A trampoline keeps the
    // stack aligned and leads to a function that takes its registers as they are, preserves the
    // same ones as wasm must, and never unwinds.
    unsafe { patch.edit_functions(replace) }?;
    patch.load()
}

/// The arguments are in place already, but for the caller's instance, which gives way to the frame.
fn for_x86_64(hook: Hook, target: u64) -> Vec<u8> {
    const MOV_RAX: &[u8] = &[0x48, 0xb8];
    const JMP_RAX: &[u8] = &[0xff, 0xe0];
    /// `push rbp; mov rbp, rsp; mov rsi, rbp`
    const ENTER: &[u8] = &[0x55, 0x48, 0x89, 0xe5, 0x48, 0x89, 0xee];
    /// `call rax; pop rbp; ret`
    const CALL_AND_LEAVE: &[u8] = &[0xff, 0xd0, 0x5d, 0xc3];
    let target = &target.to_le_bytes()[..];
    match hook {
        Hook::Allocated | Hook::Grown | Hook::Tripped | Hook::Entered | Hook::Constructed => {
            [ENTER, MOV_RAX, target, CALL_AND_LEAVE].concat()
        }
        Hook::Freed | Hook::MayBeTracked | Hook::Deepened => [MOV_RAX, target, JMP_RAX].concat(),
    }
}

/// Wasmtime's arguments and results start at x2.
fn for_aarch64(target: u64) -> Vec<u8> {
    const INSTRUCTIONS: [u32; 13] = [
        0xa9bf_7bfd, // stp x29, x30, [sp, #-16]!
        0x9100_03fd, // mov x29, sp
        0xaa02_03e0, // mov x0, x2
        0xaa1d_03e1, // mov x1, x29
        0xaa04_03e2, // mov x2, x4
        0xaa05_03e3, // mov x3, x5
        0xaa06_03e4, // mov x4, x6
        0xaa07_03e5, // mov x5, x7
        0x5800_00b0, // ldr x16, the target after these
        0xd63f_0200, // blr x16
        0xaa00_03e2, // mov x2, x0
        0xa8c1_7bfd, // ldp x29, x30, [sp], #16
        0xd65f_03c0, // ret
    ];
    let code = INSTRUCTIONS.into_iter().flat_map(u32::to_le_bytes);
    code.chain(target.to_le_bytes()).collect()
}
