//! Telling an async component from the others.

use wasmparser::{
    BinaryReader, CanonicalFunction, CanonicalOption, ComponentCanonicalSectionReader,
    ComponentType, ComponentTypeDeclaration, ComponentTypeSectionReader, InstanceTypeDeclaration,
};

use crate::binary::Binary;
use crate::index::Part;

const TYPE_SECTION: u8 = 7;
const CANON_SECTION: u8 = 8;

impl Binary {
    /// Whether this is a component that has async functions, streams, futures or threads.
    pub fn is_async(&self) -> bool {
        self.index.parts.iter().any(|part| {
            let Part::Section(section) = part else {
                return false;
            };
            let reader = BinaryReader::new(&self.bytes()[section.data.clone()], section.data.start);
            match section.id {
                TYPE_SECTION => ComponentTypeSectionReader::new(reader)
                    .is_ok_and(|types| types.into_iter().flatten().any(|it| has_async_type(&it))),
                CANON_SECTION => ComponentCanonicalSectionReader::new(reader)
                    .is_ok_and(|canons| canons.into_iter().flatten().any(|it| needs_tasks(&it))),
                _ => false,
            }
        })
    }
}

/// The index has limited how deep types nest.
fn has_async_type(ty: &ComponentType<'_>) -> bool {
    match ty {
        ComponentType::Func(function) => function.async_,
        ComponentType::Component(items) => (items.iter())
            .any(|it| matches!(it, ComponentTypeDeclaration::Type(ty) if has_async_type(ty))),
        ComponentType::Instance(items) => (items.iter())
            .any(|it| matches!(it, InstanceTypeDeclaration::Type(ty) if has_async_type(ty))),
        ComponentType::Defined(_) | ComponentType::Resource { .. } => false,
    }
}

fn needs_tasks(function: &CanonicalFunction) -> bool {
    match function {
        CanonicalFunction::Lift { options, .. } | CanonicalFunction::Lower { options, .. } => {
            options.contains(&CanonicalOption::Async)
        }
        CanonicalFunction::ResourceNew { .. }
        | CanonicalFunction::ResourceDrop { .. }
        | CanonicalFunction::ResourceRep { .. } => false,
        _ => true,
    }
}
