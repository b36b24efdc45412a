//! Refusing DWARF that would overflow the stack, or cost far more than its size suggests.
//!
//! addr2line recurses into inlined calls. And any number of units and entries can share one table
//! of abbreviations, files or ranges, which is then read and kept for each of them.

use std::collections::BTreeSet;

use gimli::{EndianSlice, LittleEndian, Reader as _, Section, UnitRef};

use super::DwarfError;

const MAX_INLINE_DEPTH: usize = 256;
/// A step is an attribute, a range, a file, or a few bytes of a table or a path.
const MAX_STEPS_PER_BYTE: u64 = 4;
const FREE_STEPS: u64 = 1 << 20;
const BYTES_PER_STEP: usize = 16;

pub(super) type Slice<'a> = EndianSlice<'a, LittleEndian>;

struct Steps(u64);

impl Steps {
    fn take(&mut self, count: usize) -> Result<(), DwarfError> {
        self.0 = (self.0.checked_sub(count as u64)).ok_or(DwarfError::TooCostly)?;
        Ok(())
    }
}

/// `bytes` is the size of all the sections. It also fails if a unit cannot be opened, which
/// addr2line would pass over in silence.
pub(super) fn check(dwarf: &mut gimli::Dwarf<Slice<'_>>, bytes: usize) -> Result<(), DwarfError> {
    let mut steps = Steps(FREE_STEPS + MAX_STEPS_PER_BYTE * bytes as u64);
    let (mut units, mut tables) = (dwarf.units(), BTreeSet::new());
    while let Some(header) = units.next()? {
        let offset = header.debug_abbrev_offset().0;
        if tables.insert(offset) {
            let table = dwarf.debug_abbrev.reader().slice().get(offset..);
            steps.take(table_length(table.unwrap_or_default()))?;
        }
    }
    dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);

    let mut units = dwarf.units();
    while let Some(header) = units.next()? {
        if super::describes_code(&header) {
            let unit = dwarf.unit(header)?;
            check_files(unit.unit_ref(dwarf), &mut steps)?;
            match check_entries(unit.unit_ref(dwarf), &mut steps) {
                // The other units may be sound. A lookup in this one will give the error.
                Err(DwarfError::Malformed(_)) => {}
                result => result?,
            }
        }
    }
    Ok(())
}

/// How many bytes a table of abbreviations has, up to its end or its first fault.
fn table_length(bytes: &[u8]) -> usize {
    let mut rest = Slice::new(bytes, LittleEndian);
    let mut skip = || {
        while rest.read_uleb128()? != 0 {
            // The tag, and whether it has children.
            rest.skip_leb128()?;
            rest.skip(1)?;
            while let (1.., form) = (rest.read_uleb128()?, rest.read_uleb128()?) {
                if form == u64::from(gimli::DW_FORM_implicit_const.0) {
                    rest.skip_leb128()?;
                }
            }
        }
        gimli::Result::Ok(())
    };
    let _ = skip();
    bytes.len() - rest.len()
}

/// Each file's path is joined to its folder's and the unit's.
fn check_files(unit: UnitRef<'_, Slice<'_>>, steps: &mut Steps) -> Result<(), DwarfError> {
    let base = unit.comp_dir.map_or(0, |folder| folder.len());
    steps.take((base + unit.name.map_or(0, |name| name.len())) / BYTES_PER_STEP)?;
    let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
        return Ok(());
    };
    steps.take(header.unit_length())?;
    for file in header.file_names() {
        let parts = [Some(file.path_name()), file.directory(header)].into_iter();
        let parts = parts.filter_map(|part| Some(unit.attr_string(part?).ok()?.len()));
        steps.take(1 + (base + parts.sum::<usize>()) / BYTES_PER_STEP)?;
    }
    Ok(())
}

fn check_entries(unit: UnitRef<'_, Slice<'_>>, steps: &mut Steps) -> Result<(), DwarfError> {
    let mut entries = unit.entries_raw(None)?;
    // How deep each inlined call lies that the current entry is in.
    let mut calls: Vec<isize> = Vec::new();
    while !entries.is_empty() {
        let depth = entries.next_depth();
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        while calls.pop_if(|call| *call >= depth).is_some() {}
        if abbreviation.tag() == gimli::DW_TAG_inlined_subroutine {
            calls.push(depth);
            if calls.len() > MAX_INLINE_DEPTH {
                return Err(DwarfError::TooDeep(MAX_INLINE_DEPTH));
            }
        }
        let attributes = abbreviation.attributes();
        steps.take(attributes.len())?;
        if attributes.iter().all(|it| it.name() != gimli::DW_AT_ranges) {
            entries.skip_attributes(attributes)?;
            continue;
        }
        for specification in attributes {
            let value = entries.read_attribute(*specification)?.value();
            if let Ok(Some(offset)) = unit.attr_ranges_offset(value)
                && let Ok(mut ranges) = unit.raw_ranges(offset)
            {
                while let Ok(Some(_)) = ranges.next() {
                    steps.take(1)?;
                }
            }
        }
    }
    Ok(())
}
