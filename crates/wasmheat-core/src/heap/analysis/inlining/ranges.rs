//! A set of offsets.

use std::ops::Range;

/// Offsets in a file, as ascending ranges that do not overlap.
pub(super) struct Ranges(Vec<Range<u32>>);

impl Ranges {
    pub fn of(ranges: impl Iterator<Item = Range<u32>>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        Self(ranges)
    }

    pub fn contains(&self, offset: u32) -> bool {
        let position = self.0.partition_point(|range| range.end <= offset);
        (self.0.get(position)).is_some_and(|range| range.contains(&offset))
    }
}
