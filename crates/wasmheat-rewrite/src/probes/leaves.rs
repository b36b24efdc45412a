//! The small functions whose counters lie in the nodes of their callers.
//!
//! Most calls are of a function that calls no other, and finding its node would cost more than it
//! does. If only direct calls can reach it, each of their slots has room for its counters instead:
//! see [`leaf`](super::abi::leaf).

use wasmheat_wasm::{CoreModule, Referent};

use super::abi::leaf;
use super::planner::Planner;
use super::{Layout, Measure};
use crate::Error;

/// A larger one has little to gain, so it need not be read.
const MAX_BODY_BYTES: usize = 1024;
/// Each call of a leaf makes its caller's nodes so much larger.
const MAX_SLOT_BYTES: u32 = leaf::COUNTERS + 8 * 8;

/// Those of one core module.
#[derive(Clone, Debug, Default)]
pub struct Leaves {
    /// By the index of a function, the size of a slot for it. It is 0 for one that is no leaf.
    slot_bytes: Vec<u8>,
}

impl Leaves {
    /// Only fuel with a tree has any. The bodies need not be valid.
    pub fn of(file: &[u8], module: &CoreModule, measure: Measure<'_>) -> Self {
        if !matches!(measure, Measure::Fuel(_)) {
            return Self::default();
        }
        let imports = module.imports.len() as u32;
        let mut slot_bytes = vec![0; imports as usize];
        let none = &Self::default();
        slot_bytes.extend(module.bodies.iter().map(|body| {
            let planner = Planner::new(imports, measure, none).for_leaf();
            let layout =
                (body.len() <= MAX_BODY_BYTES).then(|| Layout::plan(file, body.clone(), planner));
            let fits = |it: &Layout| it.calls.is_empty() && it.bytes <= MAX_SLOT_BYTES;
            layout
                .and_then(|it| it.ok().filter(fits))
                .map_or(0, |it| it.bytes as u8)
        }));
        // Code may take a reference only to one of these functions, or to an export.
        let Ok(references) = module.references(file) else {
            return Self::default();
        };
        let referenced = references.into_iter().filter_map(|(_, to)| match to {
            Referent::Function(function) => Some(function),
            Referent::Global(_) => None,
        });
        let exported = module.exported_functions().map(|(index, _)| index);
        for function in exported.chain(module.start).chain(referenced) {
            slot_bytes
                .get_mut(function as usize)
                .into_iter()
                .for_each(|it| *it = 0);
        }
        Self { slot_bytes }
    }

    /// The layout of the function with the `position`th body.
    pub fn layout(
        &self,
        file: &[u8],
        module: &CoreModule,
        position: u32,
        measure: Measure<'_>,
    ) -> Result<Layout, Error> {
        let imports = module.imports.len() as u32;
        let body = module.bodies.get(position as usize).cloned();
        let mut planner = Planner::new(imports, measure, self);
        if self.slot_bytes(imports + position).is_some() {
            planner = planner.for_leaf();
        }
        Layout::plan(file, body.unwrap_or_default(), planner)
    }

    /// `None` unless the function is a leaf.
    pub(crate) fn slot_bytes(&self, function: u32) -> Option<u32> {
        let bytes = self.slot_bytes.get(function as usize)?;
        (*bytes > 0).then_some((*bytes).into())
    }
}
