//! Making a stripped module again from its unstripped build.

use std::ops::Range;

use wasmparser::BinaryReader;

use crate::Binary;
use crate::binary::build_id;

const HEADER_BYTES: usize = 8;
/// Every choice among the kinds of custom section is looked at, so they must be few.
const MAX_KINDS: usize = 12;
const MAX_SECTIONS: usize = 100;
/// Of the choices that have the right length, only so many are hashed.
const MAX_TRIES: usize = 8;

struct Section {
    range: Range<usize>,
    /// For a custom section, one bit that stands for its kind.
    kind: u32,
}

impl Binary {
    /// The module with this length and [id](Self::build_id), if leaving out custom sections of this
    /// core module gives it. A profile can then be named without the stripped file that it is of.
    pub fn stripped_to(&self, length: usize, id: &str) -> Option<Self> {
        if self.build_id() == id {
            return Some(self.clone());
        }
        let (sections, kinds) = sections(self.bytes()).filter(|_| !self.is_component())?;
        let kept = |dropped: u32| {
            let kept = sections.iter().filter(move |it| it.kind & dropped == 0);
            std::iter::once(0..HEADER_BYTES).chain(kept.map(|it| it.range.clone()))
        };
        let has_length = |dropped: &u32| kept(*dropped).map(|it| it.len()).sum::<usize>() == length;
        let choices = (0..1 << kinds).filter(has_length).take(MAX_TRIES);
        let mut modules =
            choices.map(|it| Vec::from_iter(kept(it).map(|at| &self.bytes[at])).concat());
        Self::parse(modules.find(|bytes| build_id(bytes) == id)?).ok()
    }
}

/// With the number of kinds. All of DWARF is one.
fn sections(bytes: &[u8]) -> Option<(Vec<Section>, usize)> {
    let mut reader = BinaryReader::new(bytes, 0);
    reader.read_bytes(HEADER_BYTES).ok()?;
    let (mut sections, mut kinds) = (Vec::new(), Vec::new());
    while !reader.eof() {
        let start = reader.original_position();
        let (id, mut content) = (reader.read_u8().ok()?, reader.read_reader().ok()?);
        let mut kind = 0;
        if id == 0 {
            let name = content.read_string().ok()?;
            let name = if name.starts_with(".debug_") {
                ".debug_"
            } else {
                name
            };
            let known = kinds.iter().position(|known| *known == name);
            kind = 1 << known.unwrap_or(kinds.len());
            kinds.extend(known.is_none().then_some(name));
        }
        let range = start..reader.original_position();
        sections.push(Section { range, kind });
        if kinds.len() > MAX_KINDS || sections.len() > MAX_SECTIONS {
            return None;
        }
    }
    Some((sections, kinds.len()))
}
