//! Readers for DWARF sections that hide dead code, and the units that were rejected.

use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, RelocateReader, SectionId};
use wasmheat_wasm::Binary;

pub(super) type Reader = RelocateReader<EndianReader<LittleEndian, SharedFile>, Mask>;
pub(super) type Sections = gimli::Dwarf<Reader>;

/// The DWARF of a core module. `info` is the mask of `.debug_info`, which is cut to `info_bytes`.
pub(super) fn load(binary: &Binary, module: usize, info: &Mask, info_bytes: usize) -> Sections {
    let Ok(sections) = gimli::Dwarf::load(|id| {
        let mut range = range(binary, module, id.name());
        let mask = match id {
            SectionId::DebugInfo => {
                range.end = range.start + range.len().min(info_bytes);
                info.clone()
            }
            SectionId::DebugLine | SectionId::DebugAddr => Mask::Zero,
            // Units give their addresses too, and a fault in this index would cost all of them.
            SectionId::DebugAranges => return Ok(reader(binary, 0..0, Mask::Nothing)),
            _ => Mask::Nothing,
        };
        Ok::<_, std::convert::Infallible>(reader(binary, range, mask))
    });
    sections
}

/// A section of a `.dwo` or `.dwp` file. Its addresses are all in the module's own sections.
pub(super) fn split_section(file: &Binary, id: SectionId) -> Reader {
    let range = id.dwo_name().map_or(0..0, |name| range(file, 0, name));
    reader(file, range, Mask::Nothing)
}

/// The size of all of a core module's DWARF.
pub(super) fn size(binary: &Binary, module: usize) -> usize {
    let sections = binary.modules()[module].sections.iter();
    let sections =
        sections.filter(|it| it.name.as_ref().is_some_and(|it| it.starts_with(".debug_")));
    sections.map(|section| section.data.len()).sum()
}

fn range(binary: &Binary, module: usize, name: &str) -> Range<usize> {
    let module = binary.modules().get(module);
    let range = module.and_then(|module| module.custom_section(name));
    range.unwrap_or(0..0)
}

fn reader(binary: &Binary, range: Range<usize>, mask: Mask) -> Reader {
    let file = EndianReader::new(SharedFile(binary.shared_bytes()), LittleEndian);
    RelocateReader::new(file.range(range), mask)
}

/// What a reader hides.
///
/// Linkers give dead code the address -1, -2 or 0. gimli skips the first two, while code "at 0"
/// would cover the module's first functions. No real code lies at 0, so it is turned into -1.
#[derive(Clone, Debug)]
pub(super) enum Mask {
    Nothing,
    Zero,
    Units(Arc<UnitMask>),
}

/// Ascending ranges of `.debug_info`.
#[derive(Debug, Default)]
pub(super) struct UnitMask {
    /// The entries of units, where they use 0 as the base of their ranges.
    pub bases: Vec<Range<usize>>,
    /// addr2line passes over a unit whose abbreviations cannot be found, so these get none.
    pub rejected: Vec<Range<usize>>,
}

impl gimli::Relocate for Mask {
    fn relocate_address(&self, offset: usize, address: u64) -> gimli::Result<u64> {
        let is_dead = address == 0
            && match self {
                Self::Nothing => false,
                Self::Zero => true,
                Self::Units(units) => !contains(&units.bases, offset),
            };
        Ok(if is_dead { u64::MAX } else { address })
    }

    fn relocate_offset(&self, offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(match self {
            Self::Units(units) if contains(&units.rejected, offset) => usize::MAX,
            _ => value,
        })
    }
}

fn contains(ranges: &[Range<usize>], offset: usize) -> bool {
    let position = ranges.partition_point(|range| range.end <= offset);
    ranges.get(position).is_some_and(|it| it.contains(&offset))
}

/// Lets gimli's readers share the file without a copy of it.
#[derive(Clone, Debug)]
pub(super) struct SharedFile(Arc<Vec<u8>>);

impl Deref for SharedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[allow(unsafe_code)]
// SAFETY: The vector is never changed behind the `Arc`, so its bytes never move.
unsafe impl gimli::StableDeref for SharedFile {}
#[allow(unsafe_code)]
// SAFETY: A clone points at the same vector.
unsafe impl gimli::CloneStableDeref for SharedFile {}
