//! How much of each limit a profile has used, and about how much memory.

use crate::Error;
use crate::limits::{ENTRIES, FRAMES, LINE_BYTES, TEXT_BYTES, VALUES, check_memory};

/// About what each takes, with its share of the tables that find it.
const ENTRY_MEMORY: u64 = 160;
const PAIR_MEMORY: u64 = 32;
const FIRST_MEMORY_CHECK: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Budget {
    columns: u64,
    entries: u64,
    text_bytes: u64,
    line_bytes: u64,
    frames: u64,
    samples: u64,
    memory: u64,
    next_memory_check: u64,
}

impl Budget {
    pub fn new(columns: usize) -> Self {
        Self {
            columns: columns as u64,
            next_memory_check: FIRST_MEMORY_CHECK,
            ..Self::default()
        }
    }

    pub fn add_entries(&mut self, count: usize) -> Result<(), Error> {
        self.entries += count as u64;
        ENTRIES.check(self.entries)?;
        self.add_memory(count as u64 * ENTRY_MEMORY)
    }

    pub fn add_text(&mut self, bytes: usize) -> Result<(), Error> {
        self.text_bytes += bytes as u64;
        TEXT_BYTES.check(self.text_bytes)?;
        self.add_memory(bytes as u64)
    }

    pub fn add_line_text(&mut self, bytes: u64) -> Result<(), Error> {
        self.line_bytes += bytes;
        LINE_BYTES.check(self.line_bytes)
    }

    #[inline]
    pub fn add_frames(&mut self, count: usize) -> Result<(), Error> {
        self.frames += count as u64;
        FRAMES.check(self.frames)?;
        self.add_rows(count)
    }

    #[inline]
    pub fn add_samples(&mut self, count: usize) -> Result<(), Error> {
        self.samples += count as u64;
        self.add_rows(count)
    }

    /// A frame has its values only in a view, but every use of a profile makes one.
    #[inline]
    fn add_rows(&mut self, count: usize) -> Result<(), Error> {
        VALUES.check((self.frames + self.samples) * self.columns)?;
        self.add_memory(count as u64 * (PAIR_MEMORY + 8 * self.columns))
    }

    /// Until the next check every table may double, which takes as much again as they have.
    #[inline]
    fn add_memory(&mut self, bytes: u64) -> Result<(), Error> {
        self.memory += bytes;
        if self.memory > self.next_memory_check {
            self.next_memory_check = self.memory + self.memory / 8;
            check_memory(usize::try_from(self.next_memory_check).unwrap_or(usize::MAX))?;
        }
        Ok(())
    }
}
