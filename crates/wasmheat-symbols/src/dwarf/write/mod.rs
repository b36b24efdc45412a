//! Writing DWARF 4 that has functions, inlined calls and lines, and no variables.

mod types;
mod unit;

use std::ops::Range;

use foldhash::fast::RandomState;
use gimli::write::{self, EndianVec, Sections};
use gimli::{Encoding, Format, LittleEndian};
use indexmap::IndexSet;

use self::unit::OpenUnit;
use crate::frame::Frame;

/// The file of an instruction that has none, since a row of lines must name one.
pub(super) const UNKNOWN_FILE: &str = "??";
/// A reader takes in all the lines of a unit at once, so a new one starts after this much code.
const UNIT_BYTES: u64 = 64 << 10;
const ENCODING: Encoding = Encoding {
    format: Format::Dwarf32,
    version: 4,
    address_size: 4,
};

/// A place in a source function. Texts are given by their numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    function: Function,
    file: u32,
    line: u32,
    column: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    system_name: u32,
    file: u32,
    line: u32,
}

type Texts = IndexSet<String, RandomState>;

pub(crate) struct Writer {
    texts: Texts,
    dwarf: write::Dwarf,
    open: Option<OpenUnit>,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            // So 0 is the number of a text that is not known.
            texts: Texts::from_iter([String::new()]),
            dwarf: write::Dwarf::new(),
            open: None,
        }
    }

    pub fn site(&mut self, frame: Frame) -> Site {
        let mut number = |mut text: String| {
            // DWARF ends each text with one.
            text.retain(|character| character != '\0');
            self.texts.insert_full(text).0 as u32
        };
        Site {
            function: Function {
                name: number(frame.name),
                system_name: number(frame.system_name),
                file: number(frame.declaring_file),
                line: frame.start_line,
            },
            file: number(frame.file),
            line: frame.line,
            column: frame.column,
        }
    }

    /// Functions come in order. `rows` has the frames from each offset in the body on, the outermost
    /// first, and starts at 0. A function that has neither lines nor inlined calls is left out.
    pub fn add_function(&mut self, addresses: Range<u64>, rows: &[(u32, Vec<Site>)]) {
        let says_something = |sites: &[Site]| !matches!(sites, [] | [Site { file: 0, .. }]);
        if !rows.iter().any(|(_, sites)| says_something(sites)) {
            return;
        }
        if let Some(full) = self.open.take_if(|unit| unit.code_bytes() > UNIT_BYTES) {
            self.dwarf.units.add(full.close());
        }
        let unit = self.open.get_or_insert_with(OpenUnit::new);
        unit.add_function(addresses, rows, &self.texts, &mut self.dwarf.strings);
    }

    /// The sections that are not empty.
    pub fn finish(mut self) -> write::Result<Vec<(&'static str, Vec<u8>)>> {
        if let Some(last) = self.open.take() {
            self.dwarf.units.add(last.close());
        }
        let (mut sections, mut written) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
        self.dwarf.write(&mut sections)?;
        sections.for_each_mut(|id, section| {
            written.push((id.name(), section.take()));
            write::Result::Ok(())
        })?;
        written.retain(|(_, data)| !data.is_empty());
        Ok(written)
    }
}
