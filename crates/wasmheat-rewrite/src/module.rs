//! What the passes need to know of one core module.

use std::ops::Range;

use rayon::prelude::*;
use wasmparser::{
    CompositeInnerType, ConstExpr, Element, Export, FuncType, FuncValidatorAllocations, GlobalType,
    MemoryType, Payload, TableType, TypeRef, ValidPayload,
};

use crate::body::{Body, Function};
use crate::{Error, features};

#[derive(Default)]
pub(crate) struct Module<'a> {
    pub file: &'a [u8],
    pub range: Range<usize>,
    /// Its position among the core modules of the file.
    pub position: usize,
    /// How many bodies the modules before it have.
    pub first_body: u32,
    pub header: &'a [u8],
    pub sections: Vec<Section<'a>>,
    /// `None` for a type that is not a function's.
    pub types: Vec<Option<FuncType>>,
    pub imported_functions: u32,
    /// Those with a body.
    pub functions: Vec<Function<'a>>,
    pub imported_tables: u32,
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<Global<'a>>,
    pub has_tags: bool,
    pub exports: Vec<Export<'a>>,
    pub start: Option<u32>,
    pub elements: Vec<Element<'a>>,
}

pub(crate) enum Section<'a> {
    Standard { id: u8, content: &'a [u8] },
    Custom { name: &'a str, data: &'a [u8] },
}

pub(crate) struct Global<'a> {
    pub ty: GlobalType,
    /// `None` if it is imported.
    pub initial: Option<ConstExpr<'a>>,
}

impl<'a> Module<'a> {
    pub fn new(file: &'a [u8], header: Range<usize>, previous: Option<&Self>) -> Self {
        Self {
            file,
            header: &file[header.clone()],
            range: header,
            position: previous.map_or(0, |module| module.position + 1),
            first_body: previous.map_or(0, Self::end_of_bodies),
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        payload: &Payload<'a>,
        validated: ValidPayload<'a>,
    ) -> wasmparser::Result<()> {
        if let ValidPayload::Func(context, body) = validated {
            self.functions.push(Function::new(context, body));
            return Ok(());
        }
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups.clone() {
                    let types = group?.into_types().map(|ty| match ty.composite_type.inner {
                        CompositeInnerType::Func(ty) => Some(ty),
                        _ => None,
                    });
                    self.types.extend(types);
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    self.add_import(import?.ty);
                }
            }
            Payload::TableSection(tables) => {
                for table in tables.clone() {
                    self.tables.push(table?.ty);
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    self.memories.push(memory?);
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals.clone() {
                    let wasmparser::Global { ty, init_expr } = global?;
                    let initial = Some(init_expr);
                    self.globals.push(Global { ty, initial });
                }
            }
            Payload::TagSection(tags) => self.has_tags |= tags.count() > 0,
            Payload::ExportSection(exports) => {
                self.exports = exports.clone().into_iter().collect::<Result<_, _>>()?;
            }
            Payload::StartSection { func, .. } => self.start = Some(*func),
            Payload::ElementSection(elements) => {
                self.elements = elements.clone().into_iter().collect::<Result<_, _>>()?;
            }
            Payload::CustomSection(section) => {
                let (name, data) = (section.name(), section.data());
                self.sections.push(Section::Custom { name, data });
                return Ok(());
            }
            Payload::End(end) => self.range.end = *end,
            _ => {}
        }
        if let Some((id, range)) = payload.as_section() {
            // The code section is announced before it has been read, and may yet end early.
            let content = self.file.get(range).unwrap_or_default();
            self.sections.push(Section::Standard { id, content });
        }
        Ok(())
    }

    fn add_import(&mut self, ty: TypeRef) {
        match ty {
            TypeRef::Func(_) | TypeRef::FuncExact(_) => self.imported_functions += 1,
            TypeRef::Table(table) => {
                self.imported_tables += 1;
                self.tables.push(table);
            }
            TypeRef::Memory(memory) => self.memories.push(memory),
            TypeRef::Global(ty) => self.globals.push(Global { ty, initial: None }),
            TypeRef::Tag(_) => self.has_tags = true,
        }
    }

    /// With the imports.
    pub fn function_count(&self) -> u32 {
        self.imported_functions + self.functions.len() as u32
    }

    /// How many bodies it and the modules before it have.
    pub fn end_of_bodies(&self) -> u32 {
        self.first_body + self.functions.len() as u32
    }

    /// `None` unless the function has a body.
    pub fn function(&self, index: u32) -> Option<&Function<'a>> {
        (self.functions).get(index.checked_sub(self.imported_functions)? as usize)
    }

    pub fn type_of(&self, function: &Function<'_>) -> &FuncType {
        let ty = self.types[function.type_index() as usize].as_ref();
        ty.expect("the validator has checked that it is a function's type")
    }

    /// Reads every body, in parallel.
    pub fn map_bodies<T: Send>(
        &self,
        read: impl Fn(&Function<'a>, &mut Body<'a>) -> wasmparser::Result<T> + Sync,
    ) -> Result<Vec<T>, Error> {
        let results = self.functions.par_iter().map_init(
            FuncValidatorAllocations::default,
            |allocations, function| {
                let mut body = function.open(std::mem::take(allocations))?;
                let result = read(function, &mut body);
                *allocations = body.validator.into_allocations();
                result
            },
        );
        // Gathered first, so that it is always the first of several errors that is reported.
        let results: wasmparser::Result<_> = results.collect::<Vec<_>>().into_iter().collect();
        results.map_err(|cause| features::explain(self.file, cause))
    }
}
