//! The functions and the data that a standalone module's probes rest on.

use std::collections::HashMap;

use wasm_encoder::{ExportKind, ValType};

use super::abi::{self, tally, totals};
use crate::Error;
use crate::edit::bytes::little_endian;
use crate::edit::editor::ModuleEditor;
use crate::edit::link::{constants, fill_in, link};
use crate::edit::words::Store;
use crate::probes::abi::{HEAP, PAGE_TABLE, TOP, record};
use crate::probes::{Layout, Limits, Measure, Memory, tree};

const PAGE_BYTES: u32 = 1 << 16;
/// The table of blocks has a bucket for each 2 to this power bytes of the guest's memory.
const BYTES_PER_BUCKET_BITS: u32 = 6;
/// So the addresses of 32 MiB have buckets of their own.
const TABLE_BYTES: u32 = 4 << 19;
const ENTRY_BYTES: u32 = 24;
/// Entries are made so many at a time.
const ENTRIES_BYTES: u32 = 2048 * ENTRY_BYTES;
const NEXT_PAGE: u32 = PAGE_TABLE + 4;

/// By their names in the text, functions of the module.
pub(super) type Exports = HashMap<String, u32>;

/// A probe memory, and the functions that work on it.
pub(super) struct Runtime {
    /// The least and the most.
    pub pages: (u64, u64),
    /// Addresses, and what lies there from the start.
    pub data: Vec<(u32, Vec<u8>)>,
    pub text: String,
}

impl Runtime {
    /// `layouts` are those of the functions that have probes.
    pub fn new<'l>(
        editor: &ModuleEditor<'_>,
        measure: Measure<'_>,
        layouts: impl Iterator<Item = &'l Layout>,
        limits: Limits,
        manifest: &[u8],
        is_companion: bool,
    ) -> Result<Self, Error> {
        let is_heap = matches!(measure, Measure::Stacks);
        // Room for every function's folded node, its stack and its edge, so that nothing is lost if
        // the memory cannot grow. In the heap's tree, a function also has a node within allocators.
        let bytes_of = |layout: &Layout| match measure.has_tree() {
            true => u64::from(layout.bytes + 2 * record::HEADER_BYTES) << u8::from(is_heap),
            false => layout.bytes.into(),
        };
        let bytes = u32::try_from(layouts.map(bytes_of).sum::<u64>()).ok();
        let bytes = (bytes.filter(|bytes| *bytes < HEAP.len() as u32 / 2)).ok_or_else(|| {
            Error::TooLarge("its counters need more memory than there is".to_owned())
        })?;

        let top = HEAP.start + if measure.has_tree() { 0 } else { bytes };
        let mut data = vec![
            (TOP, top.to_le_bytes().to_vec()),
            (abi::IMAGE, manifest.to_vec()),
        ];
        let mut text = String::new();
        if measure.has_tree() {
            text += tree::NO_SWITCH;
            text += &tree::text(limits, bytes, is_heap);
        }
        let mut own = [include_str!("image.wat"), include_str!("dump.wat")].concat();
        if is_heap {
            let memory = editor.module.memories.first();
            let length = memory.map_or(0, |it| it.initial << it.page_size_log2.unwrap_or(16));
            data.push((totals::MEMORY_BYTES, length.to_le_bytes().to_vec()));
            own += include_str!("heap.wat");
        }
        if is_companion {
            own += include_str!("companion.wat");
        }
        let minimum = (HEAP.start + bytes) / PAGE_BYTES + 2;
        let maximum = if measure.has_tree() {
            2 * HEAP.end / PAGE_BYTES
        } else {
            minimum
        };
        Ok(Self {
            pages: (minimum.into(), maximum.into()),
            data,
            text: text + &fill_in(&own, &constants()),
        })
    }

    /// Puts all of it in the module.
    pub fn append(&self, editor: &mut ModuleEditor<'_>) -> (Memory, Exports) {
        let memory = editor.add_memory(self.pages);
        editor.add_export(abi::MEMORY_EXPORT, ExportKind::Memory, memory);
        for (address, bytes) in &self.data {
            editor.add_data(memory, *address, bytes);
        }
        let text = format!(r#"(import "" "" (memory 0)) {}"#, self.text);
        (Memory(memory), link(editor, &text, &[memory]))
    }
}

/// Adds an image with so many counters in globals. Returns the first of those, and `dump`.
pub(super) fn append_globals(
    editor: &mut ModuleEditor<'_>,
    manifest: &[u8],
    counters: u32,
) -> (u32, Exports) {
    let manifest = manifest.chunks(8).map(little_endian);
    let (written, first_counter) = (manifest.len() as u32, (HEAP.start - abi::IMAGE) / 8);
    let words = manifest.chain((0..counters).map(|_| 0));
    let globals = Vec::from_iter(words.map(|word| editor.add_global(ValType::I64, word)));
    let reader = Store::Globals(globals[0]).add_reader(editor, written + counters);
    let (gap, length) = (first_counter - written, first_counter + counters);
    let values = [
        &constants![written, first_counter, gap, length],
        &constants()[..],
    ]
    .concat();
    let text = fill_in(
        &[include_str!("globals.wat"), include_str!("dump.wat")].concat(),
        &values,
    );
    (globals[0] + written, link(editor, &text, &[reader]))
}

fn constants() -> Vec<(&'static str, String)> {
    let bucket = format!(
        "(i32.add (global.get $table) (i32.and (i32.const {})
          (i32.wrap_i64 (i64.shr_u (local.get $block) (i64.const {})))))",
        TABLE_BYTES - 4,
        BYTES_PER_BUCKET_BITS - 2,
    );
    let own = constants![
        TABLE_BYTES,
        ENTRY_BYTES,
        ENTRIES_BYTES,
        NEXT_PAGE,
        bucket,
        abi::MAGIC,
        abi::END,
        abi::CHECKSUM_MULTIPLIER,
        abi::IMAGE,
        totals::MEMORY_BYTES,
        totals::STACK_BYTES,
        totals::REUSED,
        totals::UNTRACKED,
        totals::REFUSALS,
        totals::REFUSED_BYTES,
        totals::IN_USE,
        totals::PEAK,
        totals::PEAKS,
        totals::SPARE_GROWTH,
        totals::SPARE_TALLY,
        tally::GROWTH,
        tally::TRIPWIRE,
        tally::OBJECTS,
        tally::SPACE,
        tally::INUSE_OBJECTS,
        tally::INUSE_SPACE,
        tally::PEAK_SPACE,
        tally::PEAK_NUMBER,
        tally::BYTES,
    ];
    [&own[..], &tree::shared_constants()].concat()
}
