//! Copying the types and global variables by which a language's stacks are followed.

use std::collections::HashMap;

use gimli::write::{Address, AttributeValue as Value, Expression, LineProgram, Unit, UnitEntryId};
use gimli::{AttributeValue, DwAt, DwTag, UnitOffset, UnitRef};

use super::{ENCODING, Writer};
use crate::dwarf::Dwarf;
use crate::dwarf::attributes::text;
use crate::dwarf::sections::Reader;
use crate::dwarf::types::address;

/// Writing recurses into an entry's children.
const MAX_DEPTH: usize = 32;
const NUMBERS: [DwAt; 7] = [
    gimli::DW_AT_byte_size,
    gimli::DW_AT_bit_size,
    gimli::DW_AT_data_bit_offset,
    gimli::DW_AT_data_member_location,
    gimli::DW_AT_encoding,
    gimli::DW_AT_count,
    gimli::DW_AT_const_value,
];

impl Dwarf {
    /// From the units whose file names end in one of `files`.
    pub fn copy_types(&self, files: &[&str], writer: &mut Writer) {
        for unit in self.units_of(files) {
            writer
                .dwarf
                .units
                .add(copy(unit.entries(&self.units), &mut writer.dwarf.strings));
        }
    }
}

/// Up to the first entry that cannot be read.
fn copy(old: UnitRef<'_, Reader>, strings: &mut gimli::write::StringTable) -> Unit {
    let mut new = Unit::new(ENCODING, LineProgram::none());
    let mut copies: HashMap<UnitOffset, UnitEntryId> = HashMap::new();
    // The copies of the current entry's ancestors, up to the first that has none.
    let (mut path, mut typed) = (Vec::new(), Vec::new());
    let mut entries = old.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        let depth = entry.depth() as usize;
        path.truncate(depth);
        let location = address(old, entry);
        let is_wanted = match entry.tag() {
            gimli::DW_TAG_variable => location.is_some(),
            tag => !describes_code(tag),
        };
        if path.len() < depth || depth > MAX_DEPTH || !is_wanted {
            continue;
        }
        let id = path
            .last()
            .map_or(new.root(), |&parent| new.add(parent, entry.tag()));
        path.push(id);
        copies.insert(entry.offset(), id);
        let copy = new.get_mut(id);
        if let Some(name) = text(old, entry, gimli::DW_AT_name) {
            copy.set(gimli::DW_AT_name, Value::StringRef(strings.add(name)));
        }
        for name in NUMBERS {
            let number = entry
                .attr_value_raw(name)
                .and_then(|value| value.udata_value());
            (number.into_iter()).for_each(|number| copy.set(name, Value::Udata(number)));
        }
        if let Some(location) = location {
            let mut expression = Expression::new();
            expression.op_addr(Address::Constant(location));
            copy.set(gimli::DW_AT_location, Value::Exprloc(expression));
        }
        if let Some(AttributeValue::UnitRef(ty)) = entry.attr_value(gimli::DW_AT_type) {
            typed.push((id, ty));
        }
    }
    for (id, ty) in typed {
        if let Some(&ty) = copies.get(&ty) {
            new.get_mut(id).set(gimli::DW_AT_type, Value::UnitRef(ty));
        }
    }
    new
}

/// An entry of the null tag cannot be written, and is taken for one.
fn describes_code(tag: DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_null | gimli::DW_TAG_subprogram | gimli::DW_TAG_label
    )
}
