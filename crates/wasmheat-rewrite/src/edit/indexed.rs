//! The custom sections that are keyed by function index: names and branch hints.

use std::collections::BTreeMap;

use wasm_encoder::Encode;
use wasmparser::{BinaryReader, Result};

use super::bytes::append_unsigned;

pub(crate) const NAMES: &str = "name";
pub(crate) const BRANCH_HINTS: &str = "metadata.code.branch_hint";

const FUNCTION_NAMES: u8 = 1;
const LOCAL_NAMES: u8 = 2;
const LABEL_NAMES: u8 = 3;

/// For each function, the encoded rest of its entry.
type Entries<'a> = BTreeMap<u32, &'a [u8]>;

/// What is named within a function.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Inner {
    Locals,
    Labels,
}

/// The branch hints of one function.
#[derive(Clone, Default)]
pub(crate) struct Hints {
    count: u32,
    encoded: Vec<u8>,
}

impl Hints {
    /// `offset` is that of a branch in its body, and above those before it.
    pub fn push(&mut self, offset: usize, is_likely: bool) {
        self.count += 1;
        append_unsigned(&mut self.encoded, offset as u32);
        self.encoded.extend_from_slice(&[1, is_likely.into()]);
    }
}

/// `None` if the names are broken. Engines then pass over them.
pub(crate) fn revise_names(
    data: &[u8],
    new_index: &dyn Fn(u32) -> u32,
    is_stale: &dyn Fn(u32, Inner) -> bool,
) -> Option<Vec<u8>> {
    let (mut reader, mut out) = (BinaryReader::new(data, 0), Vec::new());
    while !reader.eof() {
        let (id, content) = (reader.read_u8().ok()?, read_sized(&mut reader).ok()?);
        out.push(id);
        let inner_names = |inner| {
            let mut names = read_entries(content, skip_list).ok()?;
            names.retain(|&function, _| !is_stale(function, inner));
            Some(names)
        };
        let entries = match id {
            FUNCTION_NAMES => read_entries(content, |entry| read_sized(entry).map(drop)).ok()?,
            LOCAL_NAMES => inner_names(Inner::Locals)?,
            LABEL_NAMES => inner_names(Inner::Labels)?,
            _ => {
                content.encode(&mut out);
                continue;
            }
        };
        let entries = entries.into_iter();
        let entries: Entries<'_> =
            (entries.map(|(index, rest)| (new_index(index), rest))).collect();
        let mut content = Vec::new();
        entries.len().encode(&mut content);
        for (function, rest) in entries {
            function.encode(&mut content);
            content.extend_from_slice(rest);
        }
        content.encode(&mut out);
    }
    Some(out)
}

/// The data of a section of hints, or `None` if there are none. A function with no new ones keeps
/// those that it has in `old`.
pub(crate) fn revise_hints<'a>(
    old: Option<&[u8]>,
    functions: impl Iterator<Item = (u32, Option<&'a Hints>)>,
) -> Option<Vec<u8>> {
    let old = old.and_then(|data| read_entries(data, skip_list).ok());
    let (old, mut count, mut entries) = (old.unwrap_or_default(), 0_u32, Vec::new());
    for (function, new) in functions {
        match (new, old.get(&function)) {
            (Some(hints), _) if hints.count > 0 => {
                function.encode(&mut entries);
                hints.count.encode(&mut entries);
                entries.extend_from_slice(&hints.encoded);
            }
            (None, Some(rest)) => {
                function.encode(&mut entries);
                entries.extend_from_slice(rest);
            }
            _ => continue,
        }
        count += 1;
    }
    let mut data = Vec::new();
    count.encode(&mut data);
    entries.splice(..0, data);
    (count > 0).then_some(entries)
}

fn read_entries(data: &[u8], skip: fn(&mut BinaryReader<'_>) -> Result<()>) -> Result<Entries<'_>> {
    let (mut reader, mut entries) = (BinaryReader::new(data, 0), Entries::new());
    for _ in 0..reader.read_var_u32()? {
        let (function, start) = (reader.read_var_u32()?, reader.current_position());
        skip(&mut reader)?;
        entries.insert(function, &data[start..reader.current_position()]);
    }
    Ok(entries)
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
