//! Changing the machine code of our own probes, for what wasm cannot say.
#![allow(unsafe_code)]

use wasmtime::component::Component;
use wasmtime::{Module, ModuleFunction};

use crate::compiled::Compiled;

/// A copy of `compiled`, in which `edit` has been given the code of each function.
///
/// # Safety
///
/// What `edit` leaves must be sound to run in the place of the function.
pub(crate) unsafe fn patch(
    compiled: &Compiled,
    mut edit: impl FnMut(&ModuleFunction, &mut [u8]) -> wasmtime::Result<()>,
) -> wasmtime::Result<Compiled> {
    let text = compiled.text().as_ptr().addr() - compiled.image().as_ptr().addr();
    let mut image = match compiled {
        Compiled::Module(module) => module.serialize()?,
        Compiled::Component(component) => component.serialize()?,
    };
    for function in compiled.functions() {
        let start = text + function.offset;
        edit(&function, &mut image[start..start + function.len])?;
    }
    let engine = compiled.engine();
    // SAFETY: This engine has just given these bytes, and the caller vouches for the changes.
    unsafe {
        Ok(match compiled {
            Compiled::Module(_) => Compiled::Module(Module::deserialize(engine, image)?),
            Compiled::Component(_) => Compiled::Component(Component::deserialize(engine, image)?),
        })
    }
}
