//! What a function is called and where it is declared, which may be written in another unit, and
//! where it is inlined.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::fast::RandomState;
use gimli::{AttributeValue, UnitOffset};

use super::attributes::{self, MAX_REFERENCES, origin, string, text};
use super::sections::Reader;
use super::units::{OpenUnit, Units};
use crate::paths;

/// Empty text and 0 mean unknown.
#[derive(Clone, Default)]
pub(super) struct Declaration {
    pub file: String,
    /// The file, in one spelling for all who include it.
    pub normal_file: String,
    pub line: u32,
}

#[derive(Default)]
pub(super) struct Declarations {
    /// The units that have been opened, by their positions.
    units: HashMap<usize, Arc<OpenUnit>>,
    /// By a unit's position and an entry in it. Many instructions lie in one inlined call.
    found: HashMap<(usize, UnitOffset), Declaration, RandomState>,
}

impl Declarations {
    /// A definition gives only what differs from its declaration, so each part is taken from the
    /// first entry that has it.
    pub fn find(&mut self, units: &Units, position: usize, offset: UnitOffset) -> Declaration {
        if let Some(known) = self.found.get(&(position, offset)) {
            return known.clone();
        }
        let (mut file, mut line) = (None, None);
        for (unit, entry) in self.origins(units, position, offset) {
            line = line.or_else(|| entry.attr_value(gimli::DW_AT_decl_line)?.udata_value());
            file =
                file.or_else(|| file_path(units, &unit, entry.attr_value(gimli::DW_AT_decl_file)?));
            if file.is_some() && line.is_some() {
                break;
            }
        }
        let file = file.unwrap_or_default();
        let declaration = Declaration {
            normal_file: paths::normalize(&file),
            file,
            line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        };
        self.found.insert((position, offset), declaration.clone());
        declaration
    }

    /// The mangled name of the function at `offset`, or else its plain one.
    pub fn linkage_name(
        &mut self,
        units: &Units,
        position: usize,
        offset: UnitOffset,
    ) -> Option<String> {
        let entries = Vec::from_iter(self.origins(units, position, offset));
        let find =
            |name| (entries.iter()).find_map(|(unit, it)| text(unit.entries(units), it, name));
        find(gimli::DW_AT_linkage_name).or_else(|| find(gimli::DW_AT_name))
    }

    /// The entry at `offset`, the one that it is a copy or a definition of, and so on. After
    /// link-time optimization, those lie in other units.
    fn origins(
        &mut self,
        units: &Units,
        position: usize,
        offset: UnitOffset,
    ) -> impl Iterator<Item = (Arc<OpenUnit>, attributes::Entry)> {
        let mut next = self.open(units, position).map(|unit| (unit, offset));
        let entries = std::iter::from_fn(move || {
            let (unit, offset) = next.take()?;
            let entry = unit.entries(units).entry(offset).ok()?;
            next = match origin(&entry) {
                Some(AttributeValue::UnitRef(target)) => Some((unit.clone(), target)),
                Some(AttributeValue::DebugInfoRef(target)) if !unit.is_split() => {
                    self.follow(units, target)
                }
                _ => None,
            };
            Some((unit, entry))
        });
        entries.take(MAX_REFERENCES)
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
        let unit = match self.units.entry(position) {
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
