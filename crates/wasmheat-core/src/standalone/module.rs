//! The functions of a module that has given a dump, each read when it is first needed.

use std::sync::{Arc, OnceLock};

use wasmheat_rewrite::probes::abi::HEAP;
use wasmheat_rewrite::probes::{Leaves, Measure};

use crate::exact::{Function, Image};
use crate::guest::GuestId;
use crate::wasm::Wasm;

pub(super) struct Module {
    guest: GuestId,
    wasm: Wasm,
    measure: Measure<'static>,
    leaves: Leaves,
    /// By the position of the body.
    functions: Vec<OnceLock<Option<Arc<Function>>>>,
}

impl Module {
    pub fn new(guest: GuestId, wasm: &Wasm, measure: Measure<'static>) -> Self {
        let core = wasm.binary.modules().first();
        Self {
            guest,
            wasm: wasm.clone(),
            measure,
            leaves: core.map_or_else(Leaves::default, |it| Leaves::of(wasm.bytes(), it, measure)),
            functions: vec![OnceLock::new(); core.map_or(0, |it| it.bodies.len())],
        }
    }

    pub fn function(&self, position: u32) -> Option<Arc<Function>> {
        let (guest, module) = ((self.guest, &self.wasm), (0, &self.leaves));
        let read = || Function::read(guest, module, position, self.measure).map(Arc::new);
        let function = self.functions.get(position as usize)?;
        function.get_or_init(read).clone()
    }

    /// Without a tree, each function with the address of its counters. `None` if the image has others.
    pub fn nodes(&self, image: &Image) -> Option<Vec<(u32, Arc<Function>)>> {
        let (mut nodes, mut address) = (Vec::new(), HEAP.start);
        for position in 0..self.functions.len() as u32 {
            let function = self.function(position)?;
            let next = address.saturating_add(function.layout.bytes);
            nodes.push((std::mem::replace(&mut address, next), function));
        }
        (address == image.end()).then_some(nodes)
    }
}
