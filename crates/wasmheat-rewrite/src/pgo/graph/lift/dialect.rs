//! Which types and instructions a module may be given, so that it needs no new proposal.

use std::collections::HashMap;
use std::sync::OnceLock;

use wasm_encoder::{HeapType, RefType, ValType};
use wasmparser::{UnpackedIndex, Validator, WasmFeatures, WasmModuleResources};

use crate::edit::module::Module;

pub(in crate::pgo) struct Dialect<'a> {
    module: &'a Module<'a>,
    pub has_legacy_exceptions: bool,
    /// Worked out when the first typed reference is met, as that takes a validation.
    references: OnceLock<References>,
}

enum References {
    /// The validator gives `ref.func` its precise type even here.
    Untyped,
    Typed {
        /// From the validator's name for a type to its index in the module.
        indices: HashMap<UnpackedIndex, u32>,
        has_exact_types: bool,
    },
}

impl<'a> Dialect<'a> {
    pub fn new(module: &'a Module<'a>, has_legacy_exceptions: bool) -> Self {
        Self {
            module,
            has_legacy_exceptions,
            references: OnceLock::new(),
        }
    }

    /// The type of a local that can stand in for a value of this type.
    pub(super) fn local_type(&self, ty: wasmparser::ValType) -> Option<ValType> {
        match ty.as_reference_type() {
            Some(reference) => self.reference_type(reference).map(ValType::Ref),
            None => ty.try_into().ok(),
        }
    }

    pub(super) fn reference_type(&self, ty: wasmparser::RefType) -> Option<RefType> {
        use wasmparser::HeapType::{Abstract, Concrete, Exact};
        let nullable = ty.is_nullable();
        if nullable && matches!(ty.heap_type(), Abstract { .. }) {
            return ty.try_into().ok();
        }
        let References::Typed {
            indices,
            has_exact_types,
        } = self.references.get_or_init(|| References::of(self.module))
        else {
            return match ty.heap_type() {
                Abstract { .. } => ty.nullable().try_into().ok(),
                _ => Some(RefType::FUNCREF),
            };
        };
        let index = |index: UnpackedIndex| index.as_module_index().or(indices.get(&index).copied());
        let heap_type = match ty.heap_type() {
            Abstract { .. } => return ty.try_into().ok(),
            Exact(ty) if *has_exact_types => HeapType::Exact(index(ty)?),
            Exact(ty) | Concrete(ty) => HeapType::Concrete(index(ty)?),
        };
        Some(RefType {
            nullable,
            heap_type,
        })
    }
}

impl References {
    fn of(module: &Module<'_>) -> Self {
        let needs = |proposals: WasmFeatures| {
            let mut validator = Validator::new_with_features(WasmFeatures::all() - proposals);
            (validator.validate_all(&module.file[module.range.clone()])).is_err()
        };
        if !needs(WasmFeatures::GC | WasmFeatures::FUNCTION_REFERENCES) {
            return Self::Untyped;
        }
        let resources = module.functions[0].resources();
        // Of equal types the first is kept.
        let indices = (0..module.types.len() as u32).rev().filter_map(|index| {
            let mut ty = wasmparser::HeapType::Concrete(UnpackedIndex::Module(index));
            match (resources.check_heap_type(&mut ty, 0), ty) {
                (Ok(()), wasmparser::HeapType::Concrete(id)) => Some((id, index)),
                _ => None,
            }
        });
        Self::Typed {
            indices: indices.collect(),
            has_exact_types: needs(WasmFeatures::CUSTOM_DESCRIPTORS),
        }
    }
}
