//! Reading the attributes of one entry.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, Reader as _, UnitRef};

use super::sections::Reader;
use crate::text;

/// An entry points at its origin, which points at its declaration. Longer chains are cycles.
pub(super) const MAX_REFERENCES: usize = 8;

pub(super) type Entry = DebuggingInformationEntry<Reader>;

/// From the entry's lowest address to its highest. `None` if it has no code, or that is dead.
///
/// gimli's `die_ranges` adds the length to the start, which overflows for dead code.
pub(super) fn addresses(
    unit: UnitRef<'_, Reader>,
    entry: &Entry,
) -> gimli::Result<Option<Range<u64>>> {
    if let Some(value) = entry.attr_value(gimli::DW_AT_ranges)
        && let Some(mut ranges) = unit.attr_ranges(value)?
    {
        let mut whole: Option<Range<u64>> = None;
        while let Some(gimli::Range { begin, end }) = ranges.next()? {
            if is_live(&(begin..end)) {
                let known = whole.unwrap_or(begin..end);
                whole = Some(known.start.min(begin)..known.end.max(end));
            }
        }
        return Ok(whole);
    }
    let address = |name| (entry.attr_value(name)).map_or(Ok(None), |it| unit.attr_address(it));
    let (start, end) = (
        address(gimli::DW_AT_low_pc)?,
        address(gimli::DW_AT_high_pc)?,
    );
    let length = (entry.attr_value(gimli::DW_AT_high_pc)).and_then(|value| value.udata_value());
    let end = end.or_else(|| start?.checked_add(length?));
    Ok(start
        .zip(end)
        .map(|(start, end)| start..end)
        .filter(is_live))
}

/// Linkers give dead code the address -1, -2 or 0.
pub(super) fn is_live(addresses: &Range<u64>) -> bool {
    (1..u64::from(u32::MAX - 1)).contains(&addresses.start) && !addresses.is_empty()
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

pub(super) fn linkage_name(unit: UnitRef<'_, Reader>, entry: &Entry) -> Option<String> {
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
