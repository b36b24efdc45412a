//! Go's `pclntab`: the names, frame sizes, lines and inlined calls of its functions.
//!
//! On wasm, a PC is a function's number and, in its low 16 bits, a count of the places in that
//! function where it can resume or where its tables change.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use memchr::memmem;

use crate::image::Read;
use crate::text;

/// The magic number of Go 1.20 and later, two zeros, and the sizes of an instruction and a pointer.
const HEADER: [u8; 8] = [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8];
/// The number of the first function that has a body.
const FIRST_FUNCTION: u64 = 0x1000;
/// A program's strings may hold the header too, but not many times.
const MAX_CANDIDATES: usize = 16;
/// About how many functions are looked at to check the tables.
const SAMPLED_FUNCTIONS: usize = 256;

/// Positions of 64-bit words in `runtime.moduledata`.
mod module_data {
    pub const MIN_PC: u64 = 20;
    /// Where `gofunc` is looked for. Go 1.26 has it at 40, and 1.27 at 43.
    pub const FUNCTION_DATA: std::ops::Range<u64> = 32..64;
}

/// Offsets in `runtime._func`.
mod record {
    pub const NAME: u64 = 4;
    pub const FRAME_SIZES: u64 = 16;
    pub const FILES: u64 = 20;
    pub const LINES: u64 = 24;
    pub const TABLE_COUNT: u64 = 28;
    pub const UNIT: u64 = 32;
    pub const START_LINE: u64 = 36;
    pub const ID: u64 = 40;
    pub const DATA_COUNT: u64 = 43;
    pub const BYTES: u64 = 44;
    pub const INLINE_INDEX_TABLE: u64 = 2;
    pub const INLINE_TREE_DATA: u64 = 3;
}

/// A table is read from its start. One with more runs than this is decoded once and kept, as a map's
/// literal can give a function tens of thousands of lines.
const RUNS_OF_A_SHORT_TABLE: usize = 256;
/// A later place most likely lies in such a table.
const EARLY_PLACES: u32 = 2048;
const MAX_DECODED_TABLES: usize = 64;

pub(super) struct Tables {
    image: Vec<u8>,
    header: u64,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    function_data: u64,
    /// The address of each function's record, by its position among the bodies. 0 is none.
    records: Vec<u32>,
    /// The id of the functions that the compiler has made up, which is always the last.
    wrapper_id: u8,
    /// The runs of some long tables, by where those start.
    decoded: Mutex<HashMap<u32, Vec<(i32, u32)>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Function<'a> {
    tables: &'a Tables,
    record: u64,
}

/// A function as its source has it, inlined or not.
pub(super) struct Source<'a> {
    pub name: Cow<'a, str>,
    pub start_line: u32,
    pub is_wrapper: bool,
}

/// The position among the bodies, and the place in that function.
pub(super) fn split(pc: u64) -> Option<(u32, u32)> {
    let position = (pc >> 16).checked_sub(FIRST_FUNCTION)?;
    Some((position.try_into().ok()?, pc as u16 as u32))
}

pub(super) fn join(position: u32, place: u32) -> u64 {
    (FIRST_FUNCTION + u64::from(position)) << 16 | u64::from(place)
}

/// Whether there is evidence, and nine tenths of it agree. Assembly functions are irregular.
pub(super) fn mostly(evidence: impl Iterator<Item = bool>) -> bool {
    let (agreed, all) = evidence.fold((0, 0), |(agreed, all), it| {
        (agreed + usize::from(it), all + 1)
    });
    all > 0 && 10 * agreed >= 9 * all
}

impl Tables {
    pub fn read(image: Vec<u8>, bodies: usize) -> Option<Self> {
        let headers = memmem::find_iter(&image, &HEADER).take(MAX_CANDIDATES);
        let (header, module) = headers.map(|at| at as u64).find_map(|header| {
            // The module's data starts with the addresses of the header and of the names.
            let names = header.checked_add(image.u64_at(header + 32)?)?;
            let start = [header.to_le_bytes(), names.to_le_bytes()].concat();
            Some((header, memmem::find(&image, &start)? as u64))
        })?;
        let part = |field: u64| Some(header + u64::from(image.u32_at(header + field)?));
        let (count, index) = (image.u64_at(header + 8)?, part(64)?);
        let (first, _) = split(image.u64_at(module + 8 * module_data::MIN_PC)?)?;
        let entry = |position: u64| image.u32_at(index + 8 * position);
        // Up to Go 1.24, entries were distances between PCs rather than between functions.
        let shift = if entry(1)?.wrapping_sub(entry(0)?) > 0xffff {
            16
        } else {
            0
        };
        let mut records = vec![0; bodies];
        for position in 0..count.min(bodies as u64 + 1) {
            let body = first.checked_add(entry(position)?.checked_sub(entry(0)?)? >> shift)?;
            let record = index + u64::from(image.u32_at(index + 8 * position + 4)?);
            image.bytes_at(record, record::BYTES)?;
            *records.get_mut(body as usize)? = record as u32;
        }
        let ids = records.iter().filter(|record| **record != 0);
        let ids = ids.filter_map(|record| image.u8_at(u64::from(*record) + record::ID));
        let mut tables = Self {
            header,
            names: part(32)?,
            units: part(40)?,
            files: part(48)?,
            values: part(56)?,
            function_data: 0,
            wrapper_id: ids.max()?,
            decoded: Mutex::default(),
            records,
            image,
        };
        tables.find_function_data(module).map(|()| tables)
    }

    /// Functions from all over the module, with their positions.
    pub fn sample(&self) -> impl Iterator<Item = (u32, Function<'_>)> {
        let step = self.records.len().div_ceil(SAMPLED_FUNCTIONS).max(1);
        let positions = (0..self.records.len() as u32).step_by(step);
        positions.filter_map(|position| Some((position, self.function(position)?)))
    }

    /// Takes the one address in the module's data from which the trees of inlined calls make sense.
    fn find_function_data(&mut self, module: u64) -> Option<()> {
        let has_calls = |position: &u32| {
            let table = self.function(*position).and_then(|it| it.inline_table());
            table.is_some_and(|table| table != 0)
        };
        let inlining = Vec::from_iter((0..self.records.len() as u32).filter(has_calls));
        if inlining.is_empty() {
            return Some(());
        }
        let step = inlining.len().div_ceil(SAMPLED_FUNCTIONS);
        let words =
            module_data::FUNCTION_DATA.filter_map(|word| self.image.u64_at(module + 8 * word));
        let mut candidates = BTreeSet::from_iter(words.filter(|at| *at < self.image.len() as u64));
        candidates.retain(|address| {
            self.function_data = *address;
            let functions = inlining
                .iter()
                .step_by(step)
                .filter_map(|position| self.function(*position));
            mostly(functions.map(|function| function.has_sound_first_call() == Some(true)))
        });
        self.function_data = candidates.pop_first().filter(|_| candidates.is_empty())?;
        Some(())
    }

    pub fn is_in(&self, memory: &[u8]) -> bool {
        const TELLING_BYTES: u64 = 72;
        let header = memory.bytes_at(self.header, TELLING_BYTES);
        header.is_some() && header == self.image.bytes_at(self.header, TELLING_BYTES)
    }

    pub fn function(&self, position: u32) -> Option<Function<'_>> {
        let record = *self.records.get(position as usize).filter(|at| **at != 0)?;
        Some(Function {
            tables: self,
            record: record.into(),
        })
    }

    /// By the address of a function's id.
    fn is_wrapper(&self, id: u64) -> bool {
        self.wrapper_id != 0 && self.image.u8_at(id) == Some(self.wrapper_id)
    }

    fn text(&self, address: u64) -> Cow<'_, str> {
        text::terminated(self.image.get(address as usize..).unwrap_or_default())
    }

    /// Each value of a table, and the place before which it holds.
    fn runs(&self, table: u32) -> impl Iterator<Item = (i32, u32)> {
        let start = (self.values + u64::from(table)) as usize;
        let mut bytes = self
            .image
            .get(start..)
            .filter(|_| table != 0)
            .unwrap_or_default();
        let (mut value, mut end) = (-1_i32, 0_u32);
        let runs = std::iter::from_fn(move || {
            let change = varint(&mut bytes).filter(|change| *change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(varint(&mut bytes)?)?;
            Some((value, end))
        });
        runs.take(1 << 16)
    }
}

impl<'a> Function<'a> {
    pub fn name(&self) -> Cow<'a, str> {
        (self.tables).text(self.tables.names + u64::from(self.field(record::NAME)))
    }

    pub fn has_name(&self, name: &str) -> bool {
        let start = self.tables.names + u64::from(self.field(record::NAME));
        let bytes = self.tables.image.bytes_at(start, name.len() as u64 + 1);
        bytes.and_then(|bytes| bytes.strip_suffix(&[0])) == Some(name.as_bytes())
    }

    pub fn source(&self) -> Source<'a> {
        Source {
            name: self.name(),
            start_line: self.field(record::START_LINE),
            is_wrapper: self.tables.is_wrapper(self.record + record::ID),
        }
    }

    /// The bytes between the stack pointer and the return address. `None` beyond the function.
    pub fn frame_bytes(&self, place: u32) -> Option<u32> {
        self.value(self.field(record::FRAME_SIZES), place)
    }

    /// The size of its frame once that is made, and how many places it has.
    pub fn extent(&self) -> (u32, u32) {
        let last = self.tables.runs(self.field(record::FRAME_SIZES)).last();
        last.map_or((0, 1), |(bytes, end)| {
            (bytes.max(0) as u32, end.clamp(1, 1 << 16))
        })
    }

    pub fn file(&self, place: u32) -> Cow<'a, str> {
        let tables = self.tables;
        let name = self
            .source_value(self.field(record::FILES), place)
            .and_then(|file| {
                let entry = u64::from(self.field(record::UNIT)) + u64::from(file);
                tables.image.u32_at(tables.units + 4 * entry)
            });
        (name.filter(|name| *name != u32::MAX)).map_or("".into(), |name| {
            tables.text(tables.files + u64::from(name))
        })
    }

    pub fn line(&self, place: u32) -> u32 {
        self.source_value(self.field(record::LINES), place)
            .unwrap_or(0)
    }

    /// The innermost inlined call that a place lies in.
    pub fn inline_index(&self, place: u32) -> Option<u32> {
        self.value(self.inline_table()?, place)
    }

    /// Each inline index, and the place before which it holds.
    pub fn inline_runs(&self) -> impl Iterator<Item = (Option<u32>, u32)> {
        let runs = self.tables.runs(self.inline_table().unwrap_or(0));
        runs.map(|(index, end)| (index.try_into().ok(), end))
    }

    pub fn inlined_call(&self, index: u32) -> Option<Source<'a>> {
        let entry = self.inline_entry(index)?;
        let image = &self.tables.image;
        Some(Source {
            name: (self.tables).text(self.tables.names + u64::from(image.u32_at(entry + 4)?)),
            start_line: image.u32_at(entry + 12)?,
            is_wrapper: self.tables.is_wrapper(entry),
        })
    }

    /// Where in the function an inlined call was.
    pub fn inline_parent(&self, index: u32) -> Option<u32> {
        self.tables.image.u32_at(self.inline_entry(index)? + 8)
    }

    /// Whether its first inlined call has its padding, the start of a name, a place and a line.
    fn has_sound_first_call(&self) -> Option<bool> {
        let (tables, entry) = (self.tables, self.inline_entry(0)?);
        let name = tables.names + u64::from(tables.image.u32_at(entry + 4)?);
        Some(
            tables.image.bytes_at(entry + 1, 3)? == [0; 3]
                && name < tables.units
                && (name == tables.names || tables.image.u8_at(name - 1)? == 0)
                && self.inline_parent(0)? < self.extent().1
                && tables.image.u32_at(entry + 12)? > 0,
        )
    }

    fn inline_entry(&self, index: u32) -> Option<u64> {
        let image = &self.tables.image;
        let count = image.u8_at(self.record + record::DATA_COUNT)?;
        let position = u64::from(self.field(record::TABLE_COUNT)) + record::INLINE_TREE_DATA;
        let tree = image.u32_at(self.record + record::BYTES + 4 * position)?;
        (u64::from(count) > record::INLINE_TREE_DATA && tree != u32::MAX)
            .then(|| self.tables.function_data + u64::from(tree) + 16 * u64::from(index))
    }

    fn inline_table(&self) -> Option<u32> {
        (u64::from(self.field(record::TABLE_COUNT)) > record::INLINE_INDEX_TABLE)
            .then(|| self.field(record::BYTES + 4 * record::INLINE_INDEX_TABLE))
    }

    fn value(&self, table: u32, place: u32) -> Option<u32> {
        let (value, _) = self.tables.runs(table).find(|(_, end)| place < *end)?;
        value.try_into().ok()
    }

    /// The same for naming frames, which unlike a walk of the stack may lock and allocate.
    fn source_value(&self, table: u32, place: u32) -> Option<u32> {
        let holds = |(_, end): &(i32, u32)| place < *end;
        let tried = if place < EARLY_PLACES {
            RUNS_OF_A_SHORT_TABLE
        } else {
            0
        };
        let early = self.tables.runs(table).take(tried).find(holds);
        let (value, _) = early.or_else(|| {
            let decoded = self.tables.decoded.lock();
            let mut decoded = decoded.unwrap_or_else(PoisonError::into_inner);
            if decoded.len() == MAX_DECODED_TABLES && !decoded.contains_key(&table) {
                decoded.clear();
            }
            let runs = (decoded.entry(table)).or_insert_with(|| self.tables.runs(table).collect());
            runs.get(runs.partition_point(|run| !holds(run))).copied()
        })?;
        value.try_into().ok()
    }

    fn field(&self, offset: u64) -> u32 {
        self.tables.image.u32_at(self.record + offset).unwrap_or(0)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
