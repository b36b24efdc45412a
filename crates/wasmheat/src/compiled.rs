//! A compiled module or component, and its machine code.
#![allow(unsafe_code)]

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use wasmtime::component::Component;
use wasmtime::{Engine, Module, ModuleFunction};

/// Holding it keeps the machine code mapped, so no other code can take its addresses.
#[derive(Clone)]
pub(crate) enum Compiled {
    Module(Module),
    Component(Component),
}

impl Compiled {
    pub fn new(engine: &Engine, bytes: &[u8], is_component: bool) -> wasmtime::Result<Self> {
        match is_component {
            true => Component::from_binary(engine, bytes).map(Self::Component),
            false => Module::from_binary(engine, bytes).map(Self::Module),
        }
    }

    pub fn text(&self) -> &[u8] {
        match self {
            Self::Module(module) => module.text(),
            Self::Component(component) => component.text(),
        }
    }

    /// The whole ELF object, which holds the text.
    pub fn image(&self) -> &[u8] {
        let image = match self {
            Self::Module(module) => module.image_range(),
            Self::Component(component) => component.image_range(),
        };
        // SAFETY: The range is the compiled object, which stays mapped, readable and unchanged for
        // as long as `self` holds it.
        unsafe { std::slice::from_raw_parts(image.start, image.end.addr() - image.start.addr()) }
    }

    pub fn object(&self) -> Option<ElfFile64<'_, Endianness>> {
        ElfFile64::parse(self.image()).ok()
    }

    /// Where a section lies in the image.
    pub fn section(&self, name: &str) -> Option<Range<usize>> {
        let (start, length) = self.object()?.section_by_name(name)?.file_range()?;
        Some(start as usize..(start + length) as usize)
    }

    /// Where each stretch of machine code starts, and the instruction that it came from.
    pub fn address_map(&self) -> Box<dyn Iterator<Item = (usize, Option<u32>)> + '_> {
        match self {
            Self::Module(module) => Box::new(module.address_map().into_iter().flatten()),
            Self::Component(component) => Box::new(component.address_map().into_iter().flatten()),
        }
    }

    pub fn engine(&self) -> &Engine {
        match self {
            Self::Module(module) => module.engine(),
            Self::Component(component) => component.engine(),
        }
    }

    pub fn functions(&self) -> Box<dyn Iterator<Item = ModuleFunction> + '_> {
        match self {
            Self::Module(module) => Box::new(module.functions()),
            Self::Component(component) => Box::new(component.functions()),
        }
    }
}
