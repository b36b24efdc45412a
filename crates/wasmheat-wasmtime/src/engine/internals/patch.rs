//! Changing a compiled image, for what wasm cannot say.
#![allow(unsafe_code)]

use wasmtime::ModuleFunction;

use super::image;
use crate::engine::compiled::Compiled;

/// A copy of an image that is being changed.
pub struct Patch<'a> {
    compiled: &'a Compiled,
    image: Vec<u8>,
}

impl<'a> Patch<'a> {
    pub fn of(compiled: &'a Compiled) -> wasmtime::Result<Self> {
        Ok(Self {
            compiled,
            image: compiled.serialize()?,
        })
    }

    /// Gives `edit` the code of each function.
    ///
    /// # Safety
    ///
    /// What `edit` leaves must be sound to run in the place of the function.
    pub(super) unsafe fn edit_functions(
        &mut self,
        mut edit: impl FnMut(&ModuleFunction, &mut [u8]) -> wasmtime::Result<()>,
    ) -> wasmtime::Result<()> {
        let text = self.compiled.text().as_ptr().addr() - self.compiled.image().as_ptr().addr();
        self.compiled.functions().try_for_each(|function| {
            edit(
                &function,
                &mut self.image[text + function.offset..][..function.len],
            )
        })
    }

    /// # Safety
    ///
    /// What is left in the section must be sound for Wasmtime to load.
    pub(super) unsafe fn section(&mut self, name: &str) -> Option<&mut [u8]> {
        self.image.get_mut(image::section(self.compiled, name)?)
    }

    pub fn load(self) -> wasmtime::Result<Compiled> {
        // SAFETY: Each change has come through a method whose caller vouched for it.
        unsafe { self.compiled.with_image(&self.image) }
    }
}
