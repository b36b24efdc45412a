//! Searches through the entries of all units that were accepted.

use std::collections::HashMap;

use gimli::{AttributeValue, DwTag, UnitRef};

use super::Dwarf;
use super::attributes::{Entry, addresses, linkage_name, origin};
use super::sections::Reader;
use crate::FileOffset;
use crate::text::NameList;

impl Dwarf {
    /// The index of each function, and its mangled name.
    pub fn functions(&self) -> Vec<(u32, String)> {
        let mut functions = NameList::new();
        self.for_each_entry(&[gimli::DW_TAG_subprogram], |_, unit, entry| {
            functions.add(|| {
                let function = self.units.bodies.function(&addresses(unit, entry).ok()??)?;
                Some((function, linkage_name(unit, entry)?))
            });
        });
        functions.names
    }

    /// Where each inlined call of a `wanted` function starts, and that function's mangled name.
    pub fn inlined_calls(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<(FileOffset, String)> {
        let bodies = &self.units.bodies;
        let mut names = HashMap::new();
        let mut calls = NameList::new();
        let mut is_misplaced = false;
        let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine];
        self.for_each_entry(&tags, |position, unit, entry| {
            let addresses = || addresses(unit, entry).ok()?;
            if entry.tag() == gimli::DW_TAG_subprogram {
                is_misplaced = addresses().is_some_and(|it| bodies.function(&it).is_none());
                return;
            }
            calls.add(|| {
                let AttributeValue::UnitRef(origin) = origin(entry).filter(|_| !is_misplaced)?
                else {
                    return None;
                };
                // Only wanted names are kept, and each of those counts in the list.
                let key = (position, origin);
                let start = || bodies.offset(addresses()?.start);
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

    /// `visit` is also given the position of the entry's unit.
    fn for_each_entry(
        &self,
        tags: &[DwTag],
        mut visit: impl FnMut(usize, UnitRef<'_, Reader>, &Entry),
    ) {
        for (position, unit) in self.units.open_all().enumerate() {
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
