//! What a function's id stands for.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use wasmheat_rewrite::probes::abi::record;
use wasmheat_rewrite::probes::{Call, Charge, Layout, Measure};
use wasmheat_wasm::FileOffset;

use crate::fuel::join_by_line;
use crate::guest::GuestId;
use crate::raw::{Marker, RawFrame};
use crate::wasm::Wasm;

/// Gives the function with an id, if that is known.
pub type Functions<'a> = &'a dyn Fn(u32) -> Option<Arc<Function>>;

/// A function with probes.
pub struct Function {
    pub(crate) layout: Layout,
    pub(super) kind: Kind,
    charges_by_line: OnceLock<Vec<Charge>>,
}

pub(super) enum Kind {
    Body {
        guest: GuestId,
        wasm: Wasm,
        /// With the imports counted.
        index: u32,
        start: FileOffset,
        is_exported: bool,
    },
    Instantiation {
        fuel: u64,
    },
}

impl Function {
    /// The function with the `position`th body of one of a guest's core modules.
    pub fn read(
        (guest, wasm): (GuestId, &Wasm),
        module: usize,
        position: u32,
        measure: Measure<'_>,
    ) -> Option<Self> {
        let module = wasm.binary.modules().get(module)?;
        let body: &Range<usize> = module.bodies.get(position as usize)?;
        let imports = module.imports.len() as u32;
        Some(Self {
            layout: Layout::read(wasm.bytes(), body.clone(), imports, measure).ok()?,
            kind: Kind::Body {
                guest,
                wasm: wasm.clone(),
                index: imports + position,
                start: FileOffset(body.start as u32),
                is_exported: module.export_name(imports + position).is_some(),
            },
            charges_by_line: OnceLock::new(),
        })
    }

    /// Stands for setting up an instance, which burns so much fuel.
    pub fn instantiation(fuel: u64) -> Self {
        let mut layout = Layout::default();
        layout.bytes = record::HEADER_BYTES;
        Self {
            layout,
            kind: Kind::Instantiation { fuel },
            charges_by_line: OnceLock::new(),
        }
    }

    /// The frame of one of its instructions, or of its entry.
    pub(crate) fn frame(&self, offset: Option<u32>) -> RawFrame {
        match self.kind {
            Kind::Body { guest, start, .. } => {
                RawFrame::Wasm(guest, offset.map_or(start, FileOffset))
            }
            Kind::Instantiation { .. } => RawFrame::Marker(Marker::Instantiation),
        }
    }

    /// The call whose slot lies so far above a node.
    pub(super) fn call_at(&self, slot: u32) -> Option<Call> {
        let calls = &self.layout.calls;
        Some(calls[calls.binary_search_by_key(&slot, |call| call.slot).ok()?])
    }

    /// The charges, with those of one count and one source line joined at the first of them.
    pub(super) fn charges_by_line(&self) -> &[Charge] {
        self.charges_by_line.get_or_init(|| match &self.kind {
            Kind::Body { wasm, .. } => join_by_line(&self.layout.charges, &mut wasm.symbolizer()),
            Kind::Instantiation { .. } => Vec::new(),
        })
    }
}
