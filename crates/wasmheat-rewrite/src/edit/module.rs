//! What the passes need to know of one core module.

use std::ops::Deref;

use rayon::prelude::*;
use wasmheat_wasm::CoreModule;
use wasmparser::{
    CompositeInnerType, Element, FuncType, FuncValidatorAllocations, Payload, ValidPayload,
    WasmFeatures,
};

use super::body::{Body, Function};
use super::features;
use crate::Error;

/// A core module's index, and what validating it has added.
pub(crate) struct Module<'a> {
    index: CoreModule,
    /// What it was validated with.
    features: WasmFeatures,
    pub file: &'a [u8],
    /// `None` for a type that is not a function's.
    pub types: Vec<Option<FuncType>>,
    pub imported_functions: u32,
    /// Those with a body.
    pub functions: Vec<Function<'a>>,
    pub elements: Vec<Element<'a>>,
}

impl Deref for Module<'_> {
    type Target = CoreModule;

    fn deref(&self) -> &CoreModule {
        &self.index
    }
}

impl<'a> Module<'a> {
    pub fn new(file: &'a [u8], index: CoreModule, features: WasmFeatures) -> Self {
        Self {
            features,
            file,
            types: Vec::new(),
            imported_functions: index.imports.len() as u32,
            functions: Vec::new(),
            elements: Vec::new(),
            index,
        }
    }

    pub fn add(
        &mut self,
        payload: &Payload<'a>,
        validated: ValidPayload<'a>,
    ) -> wasmparser::Result<()> {
        match (payload, validated) {
            (_, ValidPayload::Func(context, body)) => {
                self.functions.push(Function::new(context, body))
            }
            (Payload::TypeSection(groups), _) => {
                for group in groups.clone() {
                    let types = group?.into_types().map(|ty| match ty.composite_type.inner {
                        CompositeInnerType::Func(ty) => Some(ty),
                        _ => None,
                    });
                    self.types.extend(types);
                }
            }
            (Payload::ElementSection(elements), _) => {
                self.elements = elements.clone().into_iter().collect::<Result<_, _>>()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// With the imports.
    pub fn function_count(&self) -> u32 {
        self.imported_functions + self.functions.len() as u32
    }

    /// Whether it defines a struct or an array of the GC proposal.
    pub fn has_gc_types(&self) -> bool {
        self.types.iter().any(Option::is_none)
    }

    /// Whether it can allocate anything.
    pub fn has_heap(&self) -> bool {
        !self.memories.is_empty() || self.has_gc_types()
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
        results.map_err(|cause| features::explain(self.file, self.features, cause))
    }
}
