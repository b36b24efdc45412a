//! Searches through all of a module's DWARF entries. Damage ends the search of its unit.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry, DwTag, Reader as _, UnitRef};

use super::sections::Reader;
use super::{CodeOffset, Dwarf, MAX_REFERENCES};
use crate::text::{self, NameList};

pub(super) type Entry = DebuggingInformationEntry<Reader>;

impl Dwarf {
    /// Where each function starts, and its mangled name.
    pub fn functions(&self) -> Vec<(CodeOffset, String)> {
        let mut functions = NameList::new();
        self.for_each_entry(gimli::DW_TAG_subprogram, |unit, entry| {
            functions.add(|| Some((self.start(unit, entry)?, linkage_name(unit, entry)?)));
        });
        functions.names
    }

    /// Where each inlined call of a `wanted` function starts, and that function's mangled name.
    pub fn inlined_calls(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<(CodeOffset, String)> {
        let mut names = HashMap::new();
        let mut calls = NameList::new();
        self.for_each_entry(gimli::DW_TAG_inlined_subroutine, |unit, entry| {
            calls.add(|| {
                let AttributeValue::UnitRef(origin) = origin(entry)? else {
                    return None;
                };
                // Only wanted names are kept, and each of those counts in the list.
                let key = (unit.header.offset(), origin);
                let start = || self.start(unit, entry);
                if let Some(name) = names.get(&key) {
                    return Option::clone(name).and_then(|name| Some((start()?, name)));
                }
                let start = start()?;
                let name = linkage_name(unit, entry).filter(|name| wanted(name));
                names.insert(key, name.clone());
                Some((start, name?))
            });
        });
        calls.names
    }

    fn start(&self, unit: UnitRef<'_, Reader>, entry: &Entry) -> Option<CodeOffset> {
        let address = first_address(unit, entry).ok()??;
        Some(CodeOffset(address.saturating_add(self.shortfall)))
    }

    fn for_each_entry(&self, tag: DwTag, mut visit: impl FnMut(UnitRef<'_, Reader>, &Entry)) {
        for unit in self.units.open() {
            let unit = unit.unit_ref(&self.units.sections);
            let mut search = || {
                let mut entries = unit.entries_raw(None)?;
                while !entries.is_empty() {
                    let offset = entries.next_offset();
                    if let Some(abbreviation) = entries.read_abbreviation()? {
                        if abbreviation.tag() == tag {
                            visit(unit, &unit.entry(offset)?);
                        }
                        entries.skip_attributes(abbreviation.attributes())?;
                    }
                }
                gimli::Result::Ok(())
            };
            let _ = search();
        }
    }
}

/// gimli's `die_ranges` adds the length to it, which overflows for dead code.
pub(super) fn first_address(
    unit: UnitRef<'_, Reader>,
    entry: &Entry,
) -> gimli::Result<Option<u64>> {
    if let Some(value) = entry.attr_value(gimli::DW_AT_ranges)
        && let Some(mut ranges) = unit.attr_ranges(value)?
    {
        return Ok(ranges.next()?.map(|range| range.begin));
    }
    (entry.attr_value(gimli::DW_AT_low_pc)).map_or(Ok(None), |value| unit.attr_address(value))
}

pub(super) fn text(unit: UnitRef<'_, Reader>, entry: &Entry, name: gimli::DwAt) -> Option<String> {
    Some(string(&unit.attr_string(entry.attr_value(name)?).ok()?))
}

pub(super) fn string(bytes: &Reader) -> String {
    text::lossy(&bytes.to_slice().unwrap_or_default()).into_owned()
}

/// What an inlined call is a call of, or the declaration of a definition.
pub(super) fn origin(entry: &Entry) -> Option<AttributeValue<Reader>> {
    (entry.attr_value(gimli::DW_AT_abstract_origin))
        .or_else(|| entry.attr_value(gimli::DW_AT_specification))
}

fn linkage_name(unit: UnitRef<'_, Reader>, entry: &Entry) -> Option<String> {
    let next = |entry: &Entry| match origin(entry)? {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    };
    let entries = std::iter::successors(Some(entry.clone()), next);
    let entries: Vec<_> = entries.take(MAX_REFERENCES).collect();
    [gimli::DW_AT_linkage_name, gimli::DW_AT_name]
        .into_iter()
        .find_map(|name| entries.iter().find_map(|entry| text(unit, entry, name)))
}
