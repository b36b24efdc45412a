//! Readers for a module's DWARF sections that hide dead code.

use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, RelocateReader, SectionId, Unit, UnitHeader};

use super::survey::{self, Slice};
use super::{DwarfError, describes_code};
use crate::Binary;

pub(super) type Reader = RelocateReader<EndianReader<LittleEndian, SharedFile>, DeadCode>;

/// DWARF that has passed the [`survey`].
pub(super) struct Units {
    pub sections: Arc<gimli::Dwarf<Reader>>,
    pub headers: Vec<UnitHeader<Reader>>,
}

impl Units {
    pub fn load(binary: &Binary, module: usize) -> Result<Self, DwarfError> {
        let sections = &binary.modules[module].custom_sections;
        let range = |id: SectionId| sections.get(id.name()).cloned().unwrap_or(0..0);
        let mut bytes = 0;
        let mut plain = gimli::Dwarf::load(|id| {
            bytes += range(id).len();
            gimli::Result::Ok(Slice::new(&binary.bytes[range(id)], LittleEndian))
        })?;
        survey::check(&mut plain, bytes)?;

        let file = EndianReader::new(SharedFile(binary.bytes.clone()), LittleEndian);
        let unit_entries: Arc<[_]> = unit_entries(&plain).into();
        let mut dwarf = gimli::Dwarf::load(|id| {
            let dead_code = match id {
                SectionId::DebugInfo => DeadCode::AtZeroOutside(unit_entries.clone()),
                SectionId::DebugLine | SectionId::DebugAddr => DeadCode::AtZero,
                _ => DeadCode::Marked,
            };
            gimli::Result::Ok(RelocateReader::new(file.range(range(id)), dead_code))
        })?;
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let (mut units, mut headers) = (dwarf.units(), Vec::new());
        while let Some(header) = units.next()? {
            headers.extend(Some(header).filter(describes_code));
        }
        let sections = Arc::new(dwarf);
        Ok(Self { sections, headers })
    }

    pub fn open(&self) -> impl Iterator<Item = Unit<Reader>> {
        (self.headers.iter()).filter_map(|header| self.sections.unit(header.clone()).ok())
    }
}

/// Where the first entry of each unit lies, up to the first unit that cannot be read. The range
/// is empty if the entry gives a length, as its address is then no base.
fn unit_entries(dwarf: &gimli::Dwarf<Slice<'_>>) -> Vec<Range<usize>> {
    let first_entry = |header: UnitHeader<Slice<'_>>| {
        if !describes_code(&header) {
            return Some(header.offset().0..header.offset().0);
        }
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        let root = entries.read_abbreviation().ok()??;
        entries.skip_attributes(root.attributes()).ok()?;
        let start = header.offset().0;
        let has_length = root
            .attributes()
            .iter()
            .any(|at| at.name() == gimli::DW_AT_high_pc);
        let length = if has_length {
            0
        } else {
            entries.next_offset().0
        };
        Some(start..start + length)
    };
    let mut units = dwarf.units();
    std::iter::from_fn(|| first_entry(units.next().ok()??)).collect()
}

/// Linkers give dead code the address -1, -2 or 0. gimli skips the first two, while code "at 0"
/// would cover the module's first functions. No real code lies at 0, so it is turned into -1.
#[derive(Clone, Debug)]
pub(super) enum DeadCode {
    Marked,
    AtZero,
    /// A unit's own entry uses 0 as the base of its ranges.
    AtZeroOutside(Arc<[Range<usize>]>),
}

impl gimli::Relocate for DeadCode {
    fn relocate_address(&self, offset: usize, address: u64) -> gimli::Result<u64> {
        let is_dead = address == 0
            && match self {
                Self::Marked => false,
                Self::AtZero => true,
                Self::AtZeroOutside(entries) => {
                    let position = entries.partition_point(|entry| entry.end <= offset);
                    !entries.get(position).is_some_and(|at| at.contains(&offset))
                }
            };
        Ok(if is_dead { u64::MAX } else { address })
    }

    fn relocate_offset(&self, _offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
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
