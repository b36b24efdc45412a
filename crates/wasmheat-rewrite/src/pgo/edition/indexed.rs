//! The custom sections that are keyed by function index: names and branch hints.

use std::collections::BTreeMap;

use wasm_encoder::Encode;
use wasmparser::{BinaryReader, Result};

use super::Code;

const FUNCTION_NAMES: u8 = 1;
const LOCAL_NAMES: u8 = 2;
const LABEL_NAMES: u8 = 3;

/// For each function, the encoded rest of its entry.
type Entries = BTreeMap<u32, Vec<u8>>;

pub(super) fn revise_names(
    data: &[u8],
    new_index: &dyn Fn(u32) -> u32,
    has_new_locals: &dyn Fn(u32) -> bool,
) -> Result<Vec<u8>> {
    let (mut reader, mut out) = (BinaryReader::new(data, 0), Vec::new());
    while !reader.eof() {
        let (id, content) = (reader.read_u8()?, read_sized(&mut reader)?);
        out.push(id);
        let entries = match id {
            FUNCTION_NAMES => read_entries(content, |entry| read_sized(entry).map(drop))?,
            LOCAL_NAMES | LABEL_NAMES => {
                let mut names = read_entries(content, skip_list)?;
                names.retain(|&function, _| !has_new_locals(function));
                names
            }
            _ => {
                content.encode(&mut out);
                continue;
            }
        };
        write_entries(entries, new_index).encode(&mut out);
    }
    Ok(out)
}

/// The hints of the new bodies, and the old hints of the others. `None` if there are none.
pub(super) fn replace_hints(old: Option<&[u8]>, bodies: &BTreeMap<u32, Code>) -> Option<Vec<u8>> {
    let old = old.and_then(|data| read_entries(data, skip_list).ok());
    let mut entries = old.unwrap_or_default();
    for (&function, code) in bodies {
        entries.remove(&function);
        if !code.hints.is_empty() {
            let entry = entries.entry(function).or_default();
            code.hints.len().encode(entry);
            for &(offset, is_likely) in &code.hints {
                offset.encode(entry);
                [u8::from(is_likely)].as_slice().encode(entry);
            }
        }
    }
    (!entries.is_empty()).then(|| write_entries(entries, &|index| index))
}

fn read_entries(data: &[u8], skip: fn(&mut BinaryReader<'_>) -> Result<()>) -> Result<Entries> {
    let (mut reader, mut entries) = (BinaryReader::new(data, 0), Entries::new());
    for _ in 0..reader.read_var_u32()? {
        let (function, start) = (reader.read_var_u32()?, reader.current_position());
        skip(&mut reader)?;
        entries.insert(function, data[start..reader.current_position()].to_vec());
    }
    Ok(entries)
}

fn write_entries(entries: Entries, new_index: &dyn Fn(u32) -> u32) -> Vec<u8> {
    let entries = entries.into_iter();
    let entries: Entries = (entries.map(|(index, rest)| (new_index(index), rest))).collect();
    let mut out = Vec::new();
    entries.len().encode(&mut out);
    for (function, rest) in entries {
        function.encode(&mut out);
        out.extend(rest);
    }
    out
}

/// The names of locals and the hints of branches are both lists of a number and some bytes.
fn skip_list(reader: &mut BinaryReader<'_>) -> Result<()> {
    for _ in 0..reader.read_var_u32()? {
        reader.read_var_u32()?;
        read_sized(reader)?;
    }
    Ok(())
}

fn read_sized<'a>(reader: &mut BinaryReader<'a>) -> Result<&'a [u8]> {
    let length = reader.read_var_u32()?;
    reader.read_bytes(length as usize)
}
