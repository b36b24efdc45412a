//! Which code lies where in one process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::binary::HostBinary;
use crate::originals::Loaded;

/// What a stretch of executable memory holds.
#[derive(Clone)]
pub enum Code {
    /// The text of an image, which starts at this address.
    Guest(Arc<Loaded>, usize),
    /// Most likely Wasmtime's, but it was refused, or gone before it could be read.
    Unread,
    /// Part of a binary, whose own addresses are less by so much.
    Host(Arc<HostBinary>, usize),
    /// Anything else, such as the code of another engine.
    Other,
}

impl Code {
    pub fn is_wasm(&self) -> bool {
        matches!(self, Self::Guest(..) | Self::Unread)
    }
}

#[derive(Clone)]
struct Region {
    end: usize,
    code: Code,
    /// When it was mapped.
    since: u64,
}

/// The kernel does not report what is unmapped. So a region stays until another takes its place, or
/// until it is [found missing](Self::retain).
#[derive(Clone, Default)]
pub struct AddressSpace {
    by_start: BTreeMap<usize, Region>,
    wasm_regions: usize,
}

impl AddressSpace {
    pub fn at(&self, address: usize) -> Option<&Code> {
        let (_, region) = self.by_start.range(..=address).next_back()?;
        (address < region.end).then_some(&region.code)
    }

    pub fn has_wasm(&self) -> bool {
        self.wasm_regions > 0
    }

    pub fn map(&mut self, range: Range<usize>, code: Code, since: u64) {
        while let Some((&start, region)) = self.by_start.range(..range.end).next_back()
            && region.end > range.start
        {
            let old = self.by_start.remove(&start).expect("it was just found");
            self.wasm_regions -= usize::from(old.code.is_wasm());
            // An image goes as a whole. Of other code, the parts on either side stay.
            if !old.code.is_wasm() {
                if old.end > range.end {
                    self.by_start.insert(range.end, old.clone());
                }
                if start < range.start {
                    self.by_start.insert(
                        start,
                        Region {
                            end: range.start,
                            ..old
                        },
                    );
                }
            }
        }
        self.wasm_regions += usize::from(code.is_wasm());
        let end = range.end;
        self.by_start
            .insert(range.start, Region { end, code, since });
    }

    /// Drops what was mapped before the time `listed`, and is not among the ascending ranges that
    /// were executable then.
    pub fn retain(&mut self, executable: &[Range<usize>], listed: u64) {
        self.by_start.retain(|start, region| {
            let position = executable.partition_point(|range| range.end <= *start);
            region.since >= listed
                || executable
                    .get(position)
                    .is_some_and(|it| it.contains(start))
        });
        self.wasm_regions = self
            .by_start
            .values()
            .filter(|it| it.code.is_wasm())
            .count();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(space: &AddressSpace) -> String {
        let kind = |address| {
            space
                .at(address)
                .map_or('.', |it| if it.is_wasm() { 'w' } else { 'o' })
        };
        (0..10).map(kind).collect()
    }

    #[test]
    fn new_code_splits_other_code_and_removes_an_image() {
        let mut space = AddressSpace::default();
        space.map(0..9, Code::Other, 1);
        space.map(3..6, Code::Unread, 2);
        assert_eq!(
            (kinds(&space).as_str(), space.has_wasm()),
            ("ooowwwooo.", true)
        );
        space.map(5..7, Code::Other, 3);
        assert_eq!(
            (kinds(&space).as_str(), space.has_wasm()),
            ("ooo..oooo.", false)
        );
        space.retain(&[7..8, 8..9], 3);
        assert_eq!(kinds(&space), ".....oooo.");
    }
}
