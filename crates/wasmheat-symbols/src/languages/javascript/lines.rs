//! A function's file, and its table of lines.

use crate::dwarf::Types;
use crate::image::Read;

/// Of a longer table, the rest is unknown. It is read while the guest stands still.
const MAX_TABLE_BYTES: u64 = 64 << 10;

/// What follows the file in a function's bytecode, and what the entries of its table hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// Bellard's until 2024: the first line. Entries have no columns.
    Lines,
    /// That of quickjs-ng: the first line and column. Entries have columns.
    Columns,
    /// Bellard's since 2025: the first line and column start the table. Entries have columns.
    Prefixed,
}

/// Where a function's bytecode has its debug information.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lines {
    /// The offset of the file's atom.
    pub file: u64,
    pub format: Format,
}

/// The entries of one table that have not been read.
pub(super) struct Table<'m> {
    rest: &'m [u8],
    has_columns: bool,
    is_whole: bool,
    /// The offset in the bytecode from which `line` holds.
    start: u64,
    pub line: u32,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Lines, Self::Columns, Self::Prefixed];

    /// How far the table's length lies from the file. Its address follows.
    fn table(self) -> u64 {
        match self {
            Self::Lines => 12,
            Self::Columns => 16,
            Self::Prefixed => 8,
        }
    }
}

impl Lines {
    pub fn from_dwarf(types: &Types<'_>) -> Option<Self> {
        let offset = |name| {
            let of = |path: &[&str]| types.offset("JSFunctionBytecode", path);
            of(&[name]).or_else(|| of(&["debug", name]))
        };
        let file = offset("filename").filter(|file| *file < 256)?;
        let distance = offset("pc2line_len")?.checked_sub(file)?;
        let format = Format::ALL.into_iter().find(|it| it.table() == distance)?;
        Some(Self { file, format })
    }

    /// The file's atom and the table of the function at `code`, whose flags are at `flags`. `None`
    /// if it is stripped.
    pub fn of<'m>(self, memory: &'m [u8], code: u64, flags: u64) -> Option<(u64, Table<'m>)> {
        // Without this flag, Bellard's releases end the struct before the file.
        const HAS_DEBUG: u64 = 1 << 18;
        let word = |offset| memory.field(code, self.file + offset);
        if self.format != Format::Columns && memory.field(code, flags)? & HAS_DEBUG == 0 {
            return None;
        }
        let (length, address) = (word(self.format.table())?, word(self.format.table() + 4)?);
        let mut table = Table {
            rest: memory.bytes_at(address, length.min(MAX_TABLE_BYTES))?,
            has_columns: self.format != Format::Lines,
            is_whole: length <= MAX_TABLE_BYTES,
            start: 0,
            line: word(4)? as u32,
        };
        if self.format == Format::Prefixed {
            table.line = table.unsigned()?.checked_add(1)?;
            table.unsigned()?;
        }
        Some((word(0).filter(|atom| *atom != 0)?, table))
    }
}

impl Table<'_> {
    /// The line of the byte at `offset` in the bytecode.
    pub fn line_at(mut self, offset: u64) -> Option<u32> {
        while !self.rest.is_empty() {
            let line = self.line;
            self.advance()?;
            if self.start > offset {
                return Some(line);
            }
        }
        self.is_whole.then_some(self.line)
    }

    /// Whether it can be the table of so many bytes of code.
    pub fn fits(mut self, length: u64) -> bool {
        let is_sound = |table: &Self| table.start <= length && (1..1 << 28).contains(&table.line);
        while is_sound(&self) && !self.rest.is_empty() {
            if self.advance().is_none() {
                return !self.is_whole;
            }
        }
        is_sound(&self)
    }

    /// One byte holds a small step of both the offset and the line. After a 0, two numbers do.
    #[inline]
    fn advance(&mut self) -> Option<()> {
        const LINE_STEPS: u8 = 5;
        let (bytes, lines) = match self.rest.split_off_first()?.checked_sub(1) {
            Some(both) => ((both / LINE_STEPS).into(), i32::from(both % LINE_STEPS) - 1),
            None => (self.unsigned()?, self.signed()?),
        };
        if self.has_columns {
            self.signed()?;
        }
        self.start += u64::from(bytes);
        self.line = self.line.wrapping_add_signed(lines);
        Some(())
    }

    #[inline]
    fn unsigned(&mut self) -> Option<u32> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// The sign is in the lowest bit.
    #[inline]
    fn signed(&mut self) -> Option<i32> {
        let value = self.unsigned()?;
        Some((value >> 1) as i32 ^ -((value & 1) as i32))
    }
}
