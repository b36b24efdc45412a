//! The two probes that a function has most of, encoded once but for their numbers.

use std::ops::Range;

use wasm_encoder::InstructionSink;

use super::runtime::{Memory, Site};
use crate::edit::bytes::{SLACK, append, append_signed, append_unsigned};

pub(super) struct Stencils {
    code: Vec<u8>,
    load: Range<usize>,
    store: Range<usize>,
    slot: Range<usize>,
    site: Range<usize>,
}

impl Stencils {
    /// `node` is the local that holds the function's node.
    pub fn new(memory: Memory, site: Site, node: u32) -> Self {
        let mut code = Vec::with_capacity(2 * SLACK);
        // A part that ends in a number is written with 0, which is one byte, and then loses that.
        let mut part = |trimmed: usize, write: &dyn Fn(&mut InstructionSink<'_>)| {
            let start = code.len();
            write(&mut InstructionSink::new(&mut code));
            start..code.len() - trimmed
        };
        let counter = memory.long(0);
        let load = part(1, &|code| {
            code.local_get(node).local_get(node).i64_load(counter);
        });
        let store = part(1, &|code| {
            code.i64_const(1).i64_add().i64_store(counter);
        });
        let slot = part(1, &|code| {
            site.start_setting(code);
            code.local_get(node).i32_const(0);
        });
        let site = part(0, &|code| site.finish_setting(code.i32_add()));
        code.resize(code.len() + SLACK, 0);
        Self {
            code,
            load,
            store,
            slot,
            site,
        }
    }

    /// Adds 1 to the counter this far above the node.
    #[inline]
    pub fn raise(&self, out: &mut Vec<u8>, counter: u32) {
        for part in [&self.load, &self.store] {
            append(out, &self.code, part.clone());
            append_unsigned(out, counter);
        }
    }

    /// Makes the slot this far above the node the site of the next call.
    #[inline]
    pub fn set_site(&self, out: &mut Vec<u8>, slot: u32) {
        append(out, &self.code, self.slot.clone());
        append_signed(out, slot);
        append(out, &self.code, self.site.clone());
    }
}
