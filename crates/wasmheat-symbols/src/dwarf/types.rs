//! The layout of a C program's structs, and the addresses of its variables.

use std::collections::HashMap;

use gimli::{AttributeValue, Operation, UnitOffset, UnitRef};

use super::Dwarf;
use super::attributes::{Entry, MAX_REFERENCES, string, text};
use super::sections::Reader;
use super::units::{OpenUnit, Units};

/// Of the types of one name, only so many are tried. A file has two at most.
const MAX_NAMESAKES: usize = 64;

/// What some source files declare at their top level.
pub(crate) struct Types<'a> {
    all: &'a Units,
    units: Vec<OpenUnit>,
    /// By the name of a struct or a typedef.
    types: HashMap<String, Vec<(usize, UnitOffset)>>,
    variables: HashMap<String, u64>,
}

impl Dwarf {
    /// Reads the units whose file names end in one of `files`.
    pub fn types(&self, files: &[&str]) -> Types<'_> {
        let mut types = Types {
            all: &self.units,
            units: Vec::new(),
            types: HashMap::new(),
            variables: HashMap::new(),
        };
        self.units_of(files).for_each(|unit| types.add(unit));
        types
    }

    pub(super) fn units_of(&self, files: &[&str]) -> impl Iterator<Item = OpenUnit> {
        let all = (!files.is_empty()).then(|| self.units.open_all());
        all.into_iter().flatten().filter(|unit| {
            let name = unit.entries(&self.units).unit.name.as_ref().map(string);
            name.is_some_and(|name| files.iter().any(|file| name.ends_with(file)))
        })
    }
}

impl Types<'_> {
    pub fn variable(&self, name: &str) -> Option<u64> {
        self.variables.get(name).copied()
    }

    pub fn size(&self, type_name: &str) -> Option<u64> {
        let size = |(_, entry): (_, Entry)| entry.attr_value(gimli::DW_AT_byte_size)?.udata_value();
        self.structs(type_name).find_map(size)
    }

    /// The offset of a member, or of a member's member.
    pub fn offset(&self, type_name: &str, path: &[&str]) -> Option<u64> {
        self.structs(type_name).find_map(|(unit, mut outer)| {
            let mut offset = 0_u64;
            for (position, name) in path.iter().enumerate() {
                let is_called =
                    |it: &Entry| text(unit, it, gimli::DW_AT_name).as_deref() == Some(name);
                let member = children(unit, Some(outer.offset()))
                    .into_iter()
                    .find(is_called)?;
                let location = member.attr_value(gimli::DW_AT_data_member_location)?;
                offset = offset.checked_add(location.udata_value()?)?;
                if position + 1 < path.len() {
                    outer = struct_behind(unit, member)?;
                }
            }
            Some(offset)
        })
    }

    fn structs(&self, name: &str) -> impl Iterator<Item = (UnitRef<'_, Reader>, Entry)> {
        let declared = self.types.get(name).into_iter().flatten();
        declared.take(MAX_NAMESAKES).filter_map(|(unit, offset)| {
            let unit = self.units[*unit].entries(self.all);
            Some((unit, struct_behind(unit, unit.entry(*offset).ok()?)?))
        })
    }

    fn add(&mut self, owned: OpenUnit) {
        let unit = owned.entries(self.all);
        for entry in children(unit, None) {
            let Some(name) = text(unit, &entry, gimli::DW_AT_name) else {
                continue;
            };
            match entry.tag() {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_typedef => {
                    (self.types.entry(name).or_default()).push((self.units.len(), entry.offset()));
                }
                gimli::DW_TAG_variable => {
                    self.variables
                        .extend(address(unit, &entry).map(|at| (name, at)));
                }
                _ => {}
            }
        }
        self.units.push(owned);
    }
}

/// Up to the first that cannot be read.
fn children(unit: UnitRef<'_, Reader>, parent: Option<UnitOffset>) -> Vec<Entry> {
    let mut entries = Vec::new();
    if let Ok(mut tree) = unit.entries_tree(parent)
        && let Ok(root) = tree.root()
    {
        let mut children = root.children();
        while let Ok(Some(child)) = children.next() {
            entries.push(child.entry().clone());
        }
    }
    entries
}

/// Follows members, typedefs and qualifiers to a struct.
fn struct_behind(unit: UnitRef<'_, Reader>, entry: Entry) -> Option<Entry> {
    let type_of = |entry: &Entry| match entry.attr_value(gimli::DW_AT_type)? {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    };
    (std::iter::successors(Some(entry), type_of).take(MAX_REFERENCES))
        .take_while(|entry| entry.tag() != gimli::DW_TAG_pointer_type)
        .find(|entry| entry.tag() == gimli::DW_TAG_structure_type)
}

/// `None` unless the address is all there is to the location. In a shared library it is not.
pub(super) fn address(unit: UnitRef<'_, Reader>, variable: &Entry) -> Option<u64> {
    let expression = variable
        .attr_value(gimli::DW_AT_location)?
        .exprloc_value()?;
    let mut operations = expression.operations(unit.encoding());
    match (operations.next().ok()??, operations.next().ok()?) {
        (Operation::Address { address }, None) => Some(address),
        (Operation::AddressIndex { index }, None) => unit.address(index).ok(),
        _ => None,
    }
}
