//! The line that declares a function, which may be written in another unit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use gimli::{AttributeValue, Unit, UnitOffset, UnitRef};

use super::MAX_REFERENCES;
use super::entries::origin;
use super::sections::{Reader, Units};

/// Keeps the units that have been opened for that, by their positions.
#[derive(Default)]
pub(super) struct Declarations(HashMap<usize, Arc<Unit<Reader>>>);

impl Declarations {
    pub fn line(
        &mut self,
        units: &Units,
        first_unit: UnitRef<'_, Reader>,
        mut offset: UnitOffset,
    ) -> Option<u32> {
        let mut other_unit: Option<Arc<Unit<Reader>>> = None;
        for _ in 0..MAX_REFERENCES {
            let unit = other_unit.as_deref().unwrap_or(first_unit.unit);
            let entry = unit.entry(offset).ok()?;
            if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
                return line.udata_value()?.try_into().ok();
            }
            match origin(&entry)? {
                AttributeValue::UnitRef(target) => offset = target,
                AttributeValue::DebugInfoRef(target) => {
                    let unit = self.unit_around(units, target)?;
                    offset = target.to_unit_offset(&unit.header)?;
                    other_unit = Some(unit);
                }
                _ => return None,
            }
        }
        None
    }

    fn unit_around(
        &mut self,
        units: &Units,
        offset: gimli::DebugInfoOffset,
    ) -> Option<Arc<Unit<Reader>>> {
        let after = (units.headers).partition_point(|header| header.offset().0 <= offset.0);
        let position = after.checked_sub(1)?;
        let unit = match self.0.entry(position) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let unit = units.sections.unit(units.headers[position].clone()).ok()?;
                entry.insert(Arc::new(unit))
            }
        };
        Some(unit.clone())
    }
}
