//! Reading the attributes of one entry.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, Reader as _, UnitRef};

use super::sections::Reader;
use crate::text;

/// An entry points at its origin, which points at its declaration. Longer chains are cycles.
pub(super) const MAX_REFERENCES: usize = 8;

pub(super) type Entry = DebuggingInformationEntry<Reader>;

/// From the entry's lowest address to its highest. `None` if it has no code, or that is dead.
pub(super) fn addresses(
    unit: UnitRef<'_, Reader>,
    entry: &Entry,
) -> gimli::Result<Option<Range<u64>>> {
    let mut whole: Option<Range<u64>> = None;
    for_each_range(unit, entry, |range| {
        let known = whole.take().unwrap_or(range.clone());
        whole = Some(known.start.min(range.start)..known.end.max(range.end));
    })?;
    Ok(whole)
}

/// Visits each stretch of the entry's code that is not dead.
///
/// gimli's `die_ranges` adds the length to the start, which overflows for dead code.
pub(super) fn for_each_range(
    unit: UnitRef<'_, Reader>,
    entry: &Entry,
    mut visit: impl FnMut(Range<u64>),
) -> gimli::Result<()> {
    let mut visit = |range: Range<u64>| {
        if is_live(&range) {
            visit(range);
        }
    };
    if let Some(value) = entry.attr_value(gimli::DW_AT_ranges)
        && let Some(mut ranges) = unit.attr_ranges(value)?
    {
        while let Some(gimli::Range { begin, end }) = ranges.next()? {
            visit(begin..end);
        }
        return Ok(());
    }
    let address = |name| (entry.attr_value(name)).map_or(Ok(None), |it| unit.attr_address(it));
    let (start, end) = (
        address(gimli::DW_AT_low_pc)?,
        address(gimli::DW_AT_high_pc)?,
    );
    let length = (entry.attr_value(gimli::DW_AT_high_pc)).and_then(|value| value.udata_value());
    let end = end.or_else(|| start?.checked_add(length?));
    if let Some((start, end)) = start.zip(end) {
        visit(start..end);
    }
    Ok(())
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
