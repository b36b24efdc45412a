//! Reading a unit once, to refuse what is damaged, would overflow the stack, or would cost far
//! more than its size suggests, and to see whether it lines up with the code.
//!
//! addr2line recurses into inlined calls. And any number of units and entries can share one table
//! of abbreviations, files or ranges, which is then read and kept for each of them.

use std::collections::BTreeSet;

use gimli::{EndianSlice, LittleEndian, Reader as _, Section, UnitHeader, UnitRef, UnitType};

use super::attributes::{addresses, is_live};
use super::bodies::{Alignment, Bodies};
use super::error::DwarfError;
use super::sections::{Reader, Sections};

pub(super) const MAX_INLINE_DEPTH: usize = 256;
/// A step is an attribute, a range, a file, or a few bytes of a table or a path.
const MAX_STEPS_PER_BYTE: u64 = 4;
const FREE_STEPS: u64 = 1 << 20;
const BYTES_PER_STEP: usize = 16;

/// How much more work the DWARF of one module may take.
pub(super) struct Steps(u64);

impl Steps {
    pub fn new() -> Self {
        Self(FREE_STEPS)
    }

    /// For so many more bytes of DWARF.
    pub fn allow(&mut self, bytes: usize) {
        self.0 += MAX_STEPS_PER_BYTE * bytes as u64;
    }

    fn take(&mut self, count: usize) -> Result<(), DwarfError> {
        self.0 = (self.0.checked_sub(count as u64)).ok_or(DwarfError::TooCostly)?;
        Ok(())
    }
}

/// The headers up to the first that cannot be read, and that one's fault. Their units can then be
/// opened within the limit.
pub(super) fn headers(
    sections: &mut Sections,
    steps: &mut Steps,
) -> Result<(Vec<UnitHeader<Reader>>, Option<gimli::Error>), DwarfError> {
    let abbreviations = sections.debug_abbrev.reader().clone();
    let abbreviations = abbreviations.to_slice()?;
    let (mut units, mut tables, mut headers) = (sections.units(), BTreeSet::new(), Vec::new());
    let fault = loop {
        match units.next() {
            Ok(Some(header)) => {
                let offset = header.debug_abbrev_offset().0;
                let table = abbreviations
                    .get(offset..)
                    .filter(|_| tables.insert(offset));
                steps.take(1 + table.map_or(0, table_length))?;
                headers.push(header);
            }
            end => break end.err(),
        }
    };
    sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
    Ok((headers, fault))
}

/// Units of types are never opened. They rightly share the lines of another unit.
pub(super) fn describes_code(header: &UnitHeader<Reader>) -> bool {
    !matches!(
        header.type_(),
        UnitType::Type { .. } | UnitType::SplitType { .. }
    )
}

/// Opens a unit, and charges for its table of files whether or not that succeeds.
pub(super) fn open(
    sections: &Sections,
    header: &UnitHeader<Reader>,
    steps: &mut Steps,
) -> Result<gimli::Unit<Reader>, DwarfError> {
    match sections.unit(header.clone()) {
        Ok(unit) => check_files(unit.unit_ref(sections), steps).map(|()| unit),
        Err(cause) => {
            steps.take(sections.debug_line.reader().len() / BYTES_PER_STEP)?;
            Err(cause.into())
        }
    }
}

/// How many bytes a table of abbreviations has, up to its end or its first fault.
fn table_length(bytes: &[u8]) -> usize {
    let mut rest = EndianSlice::new(bytes, LittleEndian);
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
fn check_files(unit: UnitRef<'_, Reader>, steps: &mut Steps) -> Result<(), DwarfError> {
    let base = unit.comp_dir.as_ref().map_or(0, |folder| folder.len());
    steps.take((base + unit.name.as_ref().map_or(0, |name| name.len())) / BYTES_PER_STEP)?;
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

/// Gives the alignment of the unit's functions, and adds the index and entry of each that is in
/// place to `placed`.
pub(super) fn check_entries(
    unit: UnitRef<'_, Reader>,
    bodies: &Bodies,
    steps: &mut Steps,
    placed: &mut Vec<(u32, gimli::UnitOffset)>,
) -> Result<Alignment, DwarfError> {
    let mut alignment = Alignment::default();
    let mut entries = unit.entries_raw(None)?;
    // How deep each inlined call lies that the current entry is in.
    let mut calls: Vec<isize> = Vec::new();
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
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
        let has = |name| attributes.iter().any(|it| it.name() == name);
        if has(gimli::DW_AT_ranges) {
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
        } else {
            entries.skip_attributes(attributes)?;
        }
        // A fault in the addresses of the unit itself would make addr2line refuse all units.
        let is_function = abbreviation.tag() == gimli::DW_TAG_subprogram;
        if (is_function || depth == 0)
            && (has(gimli::DW_AT_high_pc) || has(gimli::DW_AT_ranges))
            && let Some(addresses) = addresses(unit, &unit.entry(offset)?)?
            && is_function
        {
            let function = bodies.function(&addresses);
            alignment.count(function.is_some());
            placed.extend(function.map(|function| (function, offset)));
        }
    }
    Ok(alignment)
}

/// The alignment of a unit that has lines and no functions, as that of an assembly file does.
pub(super) fn check_lines(unit: UnitRef<'_, Reader>, bodies: &Bodies) -> gimli::Result<Alignment> {
    let mut alignment = Alignment::default();
    let Some(program) = unit.line_program.clone() else {
        return Ok(alignment);
    };
    let (mut rows, mut start) = (program.rows(), None);
    while let Some((_, row)) = rows.next_row()? {
        let sequence = *start.get_or_insert(row.address())..row.address();
        if row.end_sequence() {
            start = None;
            if is_live(&sequence) {
                alignment.count(bodies.holds_sequence(&sequence));
            }
        }
    }
    Ok(alignment)
}
