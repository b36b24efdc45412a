//! Searches through all of a module's DWARF entries. Damage ends the search of its unit.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry, DwTag, Reader as _, UnitRef};

use super::sections::Reader;
use super::{CodeOffset, Dwarf, MAX_REFERENCES};

pub(super) type Entry = DebuggingInformationEntry<Reader>;

impl Dwarf {
    /// Where each function starts, and its mangled name.
    pub fn functions(&self) -> Vec<(CodeOffset, String)> {
        let mut functions = Vec::new();
        self.for_each_entry(gimli::DW_TAG_subprogram, |unit, entry| {
            if let Some(start) = self.start(unit, entry) {
                functions.extend(linkage_name(unit, entry).map(|name| (start, name)));
            }
        });
        functions
    }

    /// Where each inlined call of a `wanted` function starts, and that function's mangled name.
    pub fn inlined_calls(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<(CodeOffset, String)> {
        let mut names = HashMap::new();
        let mut calls = Vec::new();
        self.for_each_entry(gimli::DW_TAG_inlined_subroutine, |unit, entry| {
            let Some(AttributeValue::UnitRef(origin)) =
                entry.attr_value(gimli::DW_AT_abstract_origin)
            else {
                return;
            };
            let name = (names.entry((unit.header.offset(), origin)))
                .or_insert_with(|| linkage_name(unit, entry).filter(|name| wanted(name)));
            if let Some(name) = name {
                calls.extend(self.start(unit, entry).map(|start| (start, name.clone())));
            }
        });
        calls
    }

    fn start(&self, unit: UnitRef<'_, Reader>, entry: &Entry) -> Option<CodeOffset> {
        let first = unit.die_ranges(entry).ok()?.next().ok()??;
        Some(CodeOffset(first.begin.saturating_add(self.shortfall)))
    }

    fn for_each_entry(&self, tag: DwTag, mut visit: impl FnMut(UnitRef<'_, Reader>, &Entry)) {
        let sections = &self.declarations.sections;
        let headers = self.declarations.headers.iter();
        for unit in headers.filter_map(|header| sections.unit(header.clone()).ok()) {
            let unit = unit.unit_ref(sections);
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

pub(super) fn text(unit: UnitRef<'_, Reader>, entry: &Entry, name: gimli::DwAt) -> Option<String> {
    let text = unit.attr_string(entry.attr_value(name)?).ok()?;
    Some(text.to_string_lossy().ok()?.into_owned())
}

fn linkage_name(unit: UnitRef<'_, Reader>, entry: &Entry) -> Option<String> {
    let origin = |entry: &Entry| {
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
            _ => None,
        }
    };
    let entries = std::iter::successors(Some(entry.clone()), origin);
    let entries: Vec<_> = entries.take(MAX_REFERENCES).collect();
    [gimli::DW_AT_linkage_name, gimli::DW_AT_name]
        .into_iter()
        .find_map(|name| entries.iter().find_map(|entry| text(unit, entry, name)))
}
