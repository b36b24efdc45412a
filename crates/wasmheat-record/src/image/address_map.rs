//! The section `.wasmtime.addrmap`, which leads from machine code to offsets in the wasm.
//!
//! Up to Wasmtime 46 it is a count, that many offsets in the text, and that many in the wasm.
//! From 47 on it is a count, an index of blocks, and the blocks, in which each entry is a difference
//! from the one before. A host may call its version what it likes, so the shape alone decides.

use wasmheat_core::code_map::{AddressEntry, TextOffset};
use wasmparser::BinaryReader;

const NO_OFFSET: u32 = u32::MAX;
const ENTRIES_IN_A_BLOCK: usize = 128;

/// `None` unless the whole section has one of the two shapes, or is missing.
pub fn decode(section: &[u8]) -> Option<Vec<AddressEntry>> {
    if section.is_empty() {
        return Some(Vec::new());
    }
    let (count, rest) = section.split_first_chunk()?;
    let count = u32::from_le_bytes(*count) as usize;
    let ascends = |entries: &Vec<AddressEntry>| entries.is_sorted_by_key(|(text, _)| *text);
    (in_blocks(count, rest).filter(ascends)).or_else(|| in_arrays(count, rest).filter(ascends))
}

fn in_arrays(count: usize, rest: &[u8]) -> Option<Vec<AddressEntry>> {
    let (text, wasm) = (rest.len() == count.checked_mul(8)?).then(|| rest.split_at(count * 4))?;
    let entries = words(text).zip(words(wasm));
    let entry = |(text, wasm)| (TextOffset(text), (wasm != NO_OFFSET).then_some(wasm));
    Some(entries.map(entry).collect())
}

fn in_blocks(count: usize, rest: &[u8]) -> Option<Vec<AddressEntry>> {
    let (blocks, rest) = rest.split_first_chunk()?;
    let blocks = u32::from_le_bytes(*blocks) as usize;
    if blocks != count.div_ceil(ENTRIES_IN_A_BLOCK) {
        return None;
    }
    let (index, bodies) = rest.split_at_checked(blocks * 8)?;
    let (mut index, mut reader) = (words(index), BinaryReader::new(bodies, 0));
    let mut entries = Vec::with_capacity(count.min(bodies.len()));
    while let Some((mut text, position)) = index.next().zip(index.next()) {
        if position as usize != reader.current_position() {
            return None;
        }
        let mut wasm = None::<u32>;
        for _ in 0..ENTRIES_IN_A_BLOCK.min(count - entries.len()) {
            let token = reader.read_var_u64().ok()?;
            text = text.checked_add((token >> 1).try_into().ok()?)?;
            let has_offset = token & 1 == 0;
            if has_offset {
                wasm = Some(match wasm {
                    None => reader.read_var_u32().ok()?,
                    Some(before) => before.checked_add_signed(reader.read_var_i32().ok()?)?,
                });
            }
            entries.push((TextOffset(text), wasm.filter(|_| has_offset)));
        }
    }
    reader.eof().then_some(entries)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it))
}
