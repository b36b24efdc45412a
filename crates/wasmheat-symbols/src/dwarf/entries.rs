//! Searches through the entries of all units that were accepted.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use gimli::{AttributeValue, DwTag, UnitRef};
use wasmheat_wasm::FileOffset;

use super::Dwarf;
use super::attributes::{Entry, addresses, for_each_range, origin};
use super::declarations::Declarations;
use super::sections::Reader;
use crate::text::NameList;

impl Dwarf {
    /// The index of each function, and its mangled name.
    pub fn functions(&self) -> Vec<(u32, String)> {
        let (units, mut declarations) = (&self.units, Declarations::default());
        let mut functions = NameList::new();
        self.for_each_entry(&[gimli::DW_TAG_subprogram], |position, unit, entry| {
            functions.add(|| {
                let function = units.bodies.function(&addresses(unit, entry).ok()??)?;
                let name = declarations.linkage_name(units, position, entry.offset())?;
                Some((function, name))
            });
        });
        functions.names
    }

    /// Each stretch of the code of an inlined call of a `wanted` function, and its mangled name.
    pub fn inlined_calls(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<(Range<FileOffset>, String)> {
        let (units, mut declarations) = (&self.units, Declarations::default());
        let mut is_wanted = HashMap::with_hasher(RandomState::default());
        let mut calls = NameList::new();
        let mut is_misplaced = false;
        let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine];
        self.for_each_entry(&tags, |position, unit, entry| {
            if entry.tag() == gimli::DW_TAG_subprogram {
                let addresses = addresses(unit, entry).unwrap_or_default();
                is_misplaced = addresses.is_some_and(|it| units.bodies.function(&it).is_none());
                return;
            }
            let origin = match origin(entry).filter(|_| !is_misplaced) {
                Some(AttributeValue::UnitRef(offset)) => (Some(position), offset.0),
                Some(AttributeValue::DebugInfoRef(offset)) => (None, offset.0),
                _ => return,
            };
            let mut name = || declarations.linkage_name(units, position, entry.offset());
            if !*(is_wanted.entry(origin)).or_insert_with(|| name().is_some_and(|it| wanted(&it))) {
                return;
            }
            let name = name().unwrap_or_default();
            let offset = |address| units.bodies.offset(address);
            let _ = for_each_range(unit, entry, |range| {
                let code = offset(range.start).zip(offset(range.end - 1));
                calls.add(|| {
                    code.map(|(first, last)| (first..FileOffset(last.0 + 1), name.clone()))
                });
            });
        });
        calls.names
    }

    /// `visit` is also given the position of the entry's unit.
    fn for_each_entry(
        &self,
        tags: &[DwTag],
        mut visit: impl FnMut(usize, UnitRef<'_, Reader>, &Entry),
    ) {
        for position in 0..self.units.headers.len() {
            let Some(unit) = self.units.open(position) else {
                continue;
            };
            let unit = unit.entries(&self.units);
            let mut search = || {
                let mut entries = unit.entries_raw(None)?;
                while !entries.is_empty() {
                    let offset = entries.next_offset();
                    if let Some(abbreviation) = entries.read_abbreviation()? {
                        if tags.contains(&abbreviation.tag()) {
                            visit(position, unit, &unit.entry(offset)?);
                        }
                        entries.skip_attributes(abbreviation.attributes())?;
                    }
                }
                gimli::Result::Ok(())
            };
            // Damage ends the search of its unit.
            let _ = search();
        }
    }
}
