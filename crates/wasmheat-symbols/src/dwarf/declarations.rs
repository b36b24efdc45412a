//! Where a function is declared, which may be written in another unit, and where it is inlined.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use gimli::{AttributeValue, UnitOffset};

use super::attributes::{MAX_REFERENCES, origin, string};
use super::sections::Reader;
use super::units::{OpenUnit, Units};
use crate::paths;

/// Empty text and 0 mean unknown.
#[derive(Default)]
pub(super) struct Declaration {
    pub file: String,
    pub line: u32,
}

/// Keeps the units that have been opened for that, by their positions.
#[derive(Default)]
pub(super) struct Declarations(HashMap<usize, Arc<OpenUnit>>);

impl Declarations {
    /// A definition gives only what differs from its declaration, so each part is taken from the
    /// first entry that has it.
    pub fn find(&mut self, units: &Units, position: usize, offset: UnitOffset) -> Declaration {
        let (mut file, mut line) = (None, None);
        let mut next = self.open(units, position).map(|unit| (unit, offset));
        for _ in 0..MAX_REFERENCES {
            let Some((unit, offset)) = next.filter(|_| file.is_none() || line.is_none()) else {
                break;
            };
            let Ok(entry) = unit.entries(units).entry(offset) else {
                break;
            };
            line = line.or_else(|| entry.attr_value(gimli::DW_AT_decl_line)?.udata_value());
            file =
                file.or_else(|| file_path(units, &unit, entry.attr_value(gimli::DW_AT_decl_file)?));
            next = match origin(&entry) {
                Some(AttributeValue::UnitRef(target)) => Some((unit, target)),
                Some(AttributeValue::DebugInfoRef(target)) if !unit.is_split() => {
                    self.follow(units, target)
                }
                _ => None,
            };
        }
        Declaration {
            file: file.unwrap_or_default(),
            line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        }
    }

    /// The file in which the inlined call at `offset` was made.
    pub fn call_file(
        &mut self,
        units: &Units,
        position: usize,
        offset: UnitOffset,
    ) -> Option<String> {
        let unit = self.open(units, position)?;
        let entry = unit.entries(units).entry(offset).ok()?;
        file_path(units, &unit, entry.attr_value(gimli::DW_AT_call_file)?)
    }

    fn follow(
        &mut self,
        units: &Units,
        target: gimli::DebugInfoOffset,
    ) -> Option<(Arc<OpenUnit>, UnitOffset)> {
        let after = (units.headers).partition_point(|header| header.offset().0 <= target.0);
        let unit = self.open(units, after.checked_sub(1)?)?;
        let offset = target.to_unit_offset(&unit.main.header)?;
        Some((unit, offset))
    }

    fn open(&mut self, units: &Units, position: usize) -> Option<Arc<OpenUnit>> {
        let unit = match self.0.entry(position) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Arc::new(units.open(position)?)),
        };
        Some(unit.clone())
    }
}

/// Spelled as addr2line spells the files of lines.
fn file_path(units: &Units, unit: &OpenUnit, file: AttributeValue<Reader>) -> Option<String> {
    let AttributeValue::FileIndex(index) = file else {
        return None;
    };
    let unit = unit.main.unit_ref(&units.sections);
    let header = unit.line_program.as_ref()?.header();
    // Before DWARF 5, 0 stands for no file.
    let file = header
        .file(index)
        .filter(|_| index > 0 || header.version() >= 5)?;
    // The first folder is the unit's own.
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let mut path = unit.comp_dir.as_ref().map(string).unwrap_or_default();
    for part in folder.into_iter().chain([file.path_name()]) {
        path = paths::join(&path, &string(&unit.attr_string(part).ok()?));
    }
    Some(path)
}
