//! A stand-in for a file of which only the compiled code is at hand.

use std::collections::BTreeMap;

use wasm_encoder::{
    CodeSection, Component, EntityType, Function, FunctionSection, ImportSection, Module,
    ModuleSection, NameMap, NameSection, TypeSection,
};

use crate::binary::Binary;
use crate::error::Error;

/// The functions that one core module defines, by their indices, and the names of those that have one.
type Outline = BTreeMap<u32, Option<String>>;

impl Binary {
    /// A file with these functions, all of them empty. Each is given by its core module, its index
    /// and its name. Unless the file is to be a component, it is the first module alone.
    pub fn outline(
        functions: impl Iterator<Item = (usize, u32, Option<String>)>,
        is_component: bool,
    ) -> Result<Self, Error> {
        let mut modules = Vec::new();
        for (module, index, name) in functions {
            modules.resize_with(modules.len().max(module + 1), Outline::new);
            modules[module].insert(index, name);
        }
        let bytes = if is_component {
            let mut component = Component::new();
            for outline in &modules {
                component.section(&ModuleSection(&module(outline)));
            }
            component.finish()
        } else {
            module(modules.first().unwrap_or(&Outline::new())).finish()
        };
        let mut binary = Self::parse(bytes)?;
        binary.is_outline = true;
        Ok(binary)
    }

    /// Whether it was made by [`outline`](Self::outline), so that no offset of the compiled code
    /// lies in it.
    pub fn is_outline(&self) -> bool {
        self.is_outline
    }
}

fn module(outline: &Outline) -> Module {
    let first = outline.keys().next().copied().unwrap_or(0);
    let end = outline.keys().last().map_or(0, |last| last + 1);
    let (mut types, mut imports) = (TypeSection::new(), ImportSection::new());
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    types.ty().function([], []);
    for _ in 0..first {
        imports.import("", "", EntityType::Function(0));
    }
    let mut empty = Function::new([]);
    empty.instructions().end();
    for _ in first..end {
        functions.function(0);
        code.function(&empty);
    }
    let (mut by_index, mut names) = (NameMap::new(), NameSection::new());
    for (index, name) in outline {
        name.iter().for_each(|name| by_index.append(*index, name));
    }
    names.functions(&by_index);
    let mut module = Module::new();
    module.section(&types).section(&imports).section(&functions);
    module.section(&code).section(&names);
    module
}
