//! What a function's id stands for.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use wasmheat_rewrite::probes::abi::record;
use wasmheat_rewrite::probes::{Call, Charge, Count, Layout, Leaves, Measure};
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
    /// Its charges, by their count.
    blocks: Vec<Block>,
}

/// Instructions that run equally often.
struct Block {
    /// Positions among the layout's charges.
    charges: Range<usize>,
    /// Most blocks never run, and then their lines are not looked up.
    by_line: OnceLock<Vec<Charge>>,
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
        (module, leaves): (usize, &Leaves),
        position: u32,
        measure: Measure<'_>,
    ) -> Option<Self> {
        let module = wasm.binary.modules().get(module)?;
        let body: &Range<usize> = module.bodies.get(position as usize)?;
        let imports = module.imports.len() as u32;
        let mut layout = leaves
            .layout(wasm.bytes(), module, position, measure)
            .ok()?;
        layout.charges.sort_by_key(|charge| charge.count);
        let mut end = 0;
        let blocks = layout
            .charges
            .chunk_by(|a, b| a.count == b.count)
            .map(|charges| {
                end += charges.len();
                Block {
                    charges: end - charges.len()..end,
                    by_line: OnceLock::new(),
                }
            });
        Some(Self {
            blocks: blocks.collect(),
            layout,
            kind: Kind::Body {
                guest,
                wasm: wasm.clone(),
                index: imports + position,
                start: FileOffset(body.start as u32),
                is_exported: module.export_name(imports + position).is_some(),
            },
        })
    }

    /// Stands for setting up an instance, which burns so much fuel.
    pub fn instantiation(fuel: u64) -> Self {
        let mut layout = Layout::default();
        layout.bytes = record::HEADER_BYTES;
        Self {
            layout,
            kind: Kind::Instantiation { fuel },
            blocks: Vec::new(),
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

    /// The fuel of each line that has run, at the first of its instructions that share a count.
    pub(super) fn for_each_line(
        &self,
        count_of: impl Fn(Count) -> u64,
        mut visit: impl FnMut(u32, u64),
    ) {
        let Kind::Body { wasm, .. } = &self.kind else {
            return;
        };
        for block in &self.blocks {
            let charges = &self.layout.charges[block.charges.clone()];
            if let count @ 1.. = count_of(charges[0].count) {
                let lines =
                    (block.by_line).get_or_init(|| join_by_line(charges, &mut wasm.symbolizer()));
                (lines.iter()).for_each(|line| visit(line.offset, line.fuel.saturating_mul(count)));
            }
        }
    }
}
