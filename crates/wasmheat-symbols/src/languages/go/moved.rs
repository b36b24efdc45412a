//! What [`Code`](super::code::Code) finds in Go's own wasm, for a function that has been written anew.
//!
//! It is kept in a custom section: a version, a hash of the code section, and then, deflated, a
//! record for each body. A body that has not changed has an empty one. All else in a record is signed
//! LEB128, each number as its change since the last of its kind.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use gimli::leb128;
use wasmheat_wasm::{Binary, FileOffset};
use wasmparser::BinaryReader;

use super::Go;
use super::code::{Role, Spot, last_at};
use super::unwind::Kind;
use crate::origin::Origins;

pub(super) const SECTION: &str = "wasmheat.code.go";
const VERSION: u8 = 1;
/// An instruction takes a byte or more, and can have a spot of its own.
const MAX_BYTES_PER_CODE_BYTE: u64 = 16;
const MAX_INLINE_DEPTH: usize = 200;
const UNKNOWN_DEPTH: i64 = -1;

/// The records of all bodies.
pub(super) struct Records {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

/// A spot, and the call in [`Moved::callers`] that it is inlined at, counting from 1.
type Link = (Spot, u32);
/// An offset in the body, and the fields of a link.
type Row = [i64; 7];

#[derive(Default)]
pub(super) struct Moved {
    /// From each offset on.
    spots: Vec<(u32, Link)>,
    callers: Vec<Link>,
}

fn header(binary: &Binary, module: usize) -> Vec<u8> {
    let hash = xxhash_rust::xxh3::xxh3_64(&binary.bytes()[binary.modules()[module].code.clone()]);
    [VERSION].into_iter().chain(hash.to_le_bytes()).collect()
}

impl Records {
    /// `None` if the section is damaged, or is of other code.
    pub fn read(section: &[u8], binary: &Binary, module: usize) -> Option<Self> {
        let core = &binary.modules()[module];
        let deflated = section.strip_prefix(header(binary, module).as_slice())?;
        let (limit, mut bytes) = (MAX_BYTES_PER_CODE_BYTE * core.code.len() as u64, Vec::new());
        (DeflateDecoder::new(deflated)
            .take(limit)
            .read_to_end(&mut bytes))
        .ok()?;
        let mut reader = BinaryReader::new(&bytes, 0);
        let ranges = core
            .bodies
            .iter()
            .map(|_| Some(reader.read_reader().ok()?.range()));
        let ranges = ranges.collect::<Option<_>>()?;
        Some(Self { bytes, ranges })
    }

    /// `None` if the body, which starts at `start`, has not changed. A damaged record tells nothing.
    pub fn of(&self, position: u32, start: u32) -> Option<Moved> {
        let record = &self.bytes[self.ranges[position as usize].clone()];
        (!record.is_empty()).then(|| Moved::decode(record, start).unwrap_or_default())
    }
}

impl Moved {
    /// The innermost first.
    pub fn spots(&self, offset: FileOffset) -> impl Iterator<Item = Spot> {
        let caller = |(_, caller): &&Link| self.callers.get(caller.checked_sub(1)? as usize);
        let links = std::iter::successors(last_at(&self.spots, offset), caller);
        links.take(MAX_INLINE_DEPTH).map(|(spot, _)| spot.clone())
    }

    /// Where the body itself makes the call that returns to `place`. If that call has been inlined,
    /// it is where the body pushes the return address.
    pub fn call_before(&self, place: u32) -> Option<FileOffset> {
        let find = |role: Role| {
            let is_it = |(spot, caller): &Link| {
                *caller == 0 && spot.role == role && spot.places.end == place
            };
            self.spots.iter().find(|(_, link)| is_it(link))
        };
        let (offset, _) = find(Role::Call).or_else(|| find(Role::Push))?;
        Some(FileOffset(*offset))
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let row = |offset: u32, (spot, caller): &Link| {
            let depth = spot.depth.map_or(UNKNOWN_DEPTH, i64::from);
            let Range { start, end } = spot.places;
            let [a, b, c, d, e] = [offset, *caller, spot.position, start, end].map(i64::from);
            [a, b, c, d, e, depth, spot.role as i64]
        };
        write_rows(&mut bytes, self.callers.iter().map(|link| row(0, link)));
        write_rows(
            &mut bytes,
            self.spots.iter().map(|(offset, link)| row(*offset, link)),
        );
        bytes
    }

    fn decode(record: &[u8], start: u32) -> Option<Self> {
        let reader = &mut BinaryReader::new(record, 0);
        let link = |[offset, caller, position, first, end, depth, role]: Row| {
            let first = (first as u16).into();
            let spot = Spot {
                position: position as u32,
                places: first..(end as u32).max(first + 1),
                depth: (depth != UNKNOWN_DEPTH).then_some(depth as i32),
                role: *[Role::Other, Role::Push, Role::Call].get(role as usize)?,
            };
            Some((start.wrapping_add(offset as u32), (spot, caller as u32)))
        };
        Some(Self {
            callers: read_rows(reader, |row| Some(link(row)?.1))?,
            spots: read_rows(reader, link)?,
        })
    }
}

fn write_rows(bytes: &mut Vec<u8>, rows: impl ExactSizeIterator<Item = Row>) {
    let mut write = |number| _ = leb128::write::signed(bytes, number);
    write(rows.len() as i64);
    let mut last = Row::default();
    for row in rows {
        (row.iter().zip(last)).for_each(|(number, last)| write(number.wrapping_sub(last)));
        last = row;
    }
}

fn read_rows<T>(reader: &mut BinaryReader<'_>, make: impl Fn(Row) -> Option<T>) -> Option<Vec<T>> {
    let mut row = Row::default();
    let rows = (0..reader.read_var_i64().ok()?).map(|_| {
        for number in &mut row {
            *number = number.wrapping_add(reader.read_var_i64().ok()?);
        }
        make(row)
    });
    rows.collect()
}

impl Go {
    /// The section for `new`, whose functions in `origins` have new bodies.
    pub(super) fn moved_section(&self, new: &Binary, origins: &BTreeMap<u32, &Origins>) -> Vec<u8> {
        let core = &self.binary.modules()[self.module];
        let mut records = Vec::new();
        for position in 0..core.bodies.len() as u32 {
            let record = match origins.get(&(core.imports.len() as u32 + position)) {
                Some(origins) => self.move_spots(origins).encode(),
                None => (self.records.iter())
                    .flat_map(|old| old.bytes[old.ranges[position as usize].clone()].to_vec())
                    .collect(),
            };
            _ = leb128::write::unsigned(&mut records, record.len() as u64);
            records.extend(record);
        }
        let mut encoder = DeflateEncoder::new(header(new, 0), Compression::default());
        (encoder.write_all(&records).and_then(|()| encoder.finish()))
            .expect("writing to memory does not fail")
    }

    fn move_spots(&self, origins: &Origins) -> Moved {
        let (mut moved, mut numbers) = (Moved::default(), HashMap::new());
        for &(offset, origin) in &origins.instructions {
            let chain = origins.chain(origin);
            let spots = chain
                .filter_map(|at| Some(self.body_at(at)?.spots(at)))
                .flatten();
            let mut spots = Vec::from_iter(spots);
            // Go's own stack tells who has called one of these, and whom it has called.
            let is_special = |spot: &Spot| {
                let kind = self.body(spot.position).map(|body| body.kind);
                !matches!(
                    kind,
                    Some(Kind::Ordinary | Kind::Allocator | Kind::Frameless)
                )
            };
            spots.truncate(
                spots
                    .iter()
                    .position(is_special)
                    .unwrap_or(usize::MAX)
                    .max(1),
            );
            let Some((innermost, callers)) = spots.split_first() else {
                continue;
            };
            let caller = callers.iter().rev().fold(0, |caller, spot| {
                *numbers.entry((spot.clone(), caller)).or_insert_with(|| {
                    moved.callers.push((spot.clone(), caller));
                    moved.callers.len() as u32
                })
            });
            let link = (innermost.clone(), caller);
            if moved.spots.last().is_none_or(|(_, last)| *last != link) {
                moved.spots.push((offset, link));
            }
        }
        moved
    }
}
