//! Picking out a Python stack, with all that names it. A code object may be freed a moment later.

use super::layout::Layout;
use crate::image::Read;
use crate::languages::Piece;

/// A longer name is cut.
const MAX_TEXT_CHARACTERS: u64 = 1024;
/// Of a longer table of lines, the rest is unknown.
const MAX_TABLE_BYTES: u64 = 64 << 10;
/// More interpreters or threads than this are a cycle.
const MAX_LIST_LENGTH: usize = 256;
/// Owners from this one on are not Python code, but mark where the interpreter was entered.
const FIRST_MARKING_OWNER: u8 = 3;
/// How many of the last code objects are remembered, so that recursion needs no more room.
const RECENT: usize = 8;

/// What the pieces say, in the order in which they come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item {
    /// With the code's name, in characters of this many bytes. `File` and `Lines` follow.
    Name {
        width: u8,
        address: u32,
    },
    File {
        width: u8,
    },
    Lines {
        first: u32,
    },
    /// A frame of the code whose `Name` is this piece, at this instruction counted from 1.
    Frame {
        name: u32,
        instruction: u32,
    },
    /// The frames so far ran in one call of the interpreter's loop.
    Entry,
    Root,
    Broken,
}

impl Item {
    fn encode(self) -> u64 {
        let (tag, small, large) = match self {
            Self::Name { width, address } => (0, width.into(), address),
            Self::File { width } => (1, width.into(), 0),
            Self::Lines { first } => (2, 0, first),
            Self::Frame { name, instruction } => (3, name, instruction),
            Self::Entry => (4, 0, 0),
            Self::Root => (5, 0, 0),
            Self::Broken => (6, 0, 0),
        };
        u64::from(large) << 32 | u64::from(small << 3 | tag)
    }

    #[inline]
    pub fn decode(number: u64) -> Self {
        let (small, large) = (number as u32 >> 3, (number >> 32) as u32);
        match number & 7 {
            0 => Self::Name {
                width: small as u8,
                address: large,
            },
            1 => Self::File { width: small as u8 },
            2 => Self::Lines { first: large },
            3 => Self::Frame {
                name: small,
                instruction: large,
            },
            4 => Self::Entry,
            5 => Self::Root,
            _ => Self::Broken,
        }
    }
}

pub(super) struct Capture<'a, 'm> {
    pub layout: &'a Layout,
    pub memory: &'m [u8],
    pub keep: &'a mut dyn FnMut(Piece<'m>) -> bool,
    pub pieces: u32,
    pub is_full: bool,
}

impl<'m> Capture<'_, 'm> {
    pub fn run(&mut self, runtime: u64, max_depth: usize) {
        let end = self
            .innermost_frame(runtime)
            .and_then(|frame| self.frames(frame, max_depth));
        match end {
            Some(true) => self.add(Item::Root, &[]),
            Some(false) => {}
            None => self.add(Item::Broken, &[]),
        }
    }

    /// WASI has one thread, so the newest interpreter that has a frame is the one that runs.
    fn innermost_frame(&self, runtime: u64) -> Option<u64> {
        let layout = self.layout;
        let mut interpreter = self.memory.field(runtime, layout.runtime_interpreters)?;
        let mut thread = 0;
        for _ in 0..MAX_LIST_LENGTH {
            if thread != 0 {
                let holder = layout
                    .thread_c_frame
                    .map_or(Some(thread), |at| self.memory.field(thread, at))?;
                match self.memory.field(holder, layout.current_frame)? {
                    0 => thread = self.memory.field(thread, layout.thread_next)?,
                    frame => return Some(frame),
                }
            } else if interpreter != 0 {
                thread = self.memory.field(interpreter, layout.interpreter_threads)?;
                interpreter = self.memory.field(interpreter, layout.interpreter_next)?;
            } else {
                return Some(0);
            }
        }
        None
    }

    /// Returns whether it has reached the root.
    fn frames(&mut self, mut frame: u64, max_depth: usize) -> Option<bool> {
        let layout = self.layout;
        let mut recent = [(0, 0); RECENT];
        let (mut depth, mut landmark) = (0, 0);
        // Each frame can have one beside it that marks an entry.
        for turn in 1..=max_depth.saturating_add(1).saturating_mul(2) {
            if frame == 0 || self.is_full {
                return Some(!self.is_full);
            }
            if frame == landmark {
                return None;
            }
            landmark = if turn.is_power_of_two() {
                frame
            } else {
                landmark
            };
            let flag = |offset: u64| self.memory.u8_at(frame.checked_add(offset)?);
            let is_entry = layout.frame_is_entry.map_or(Some(0), flag)? != 0;
            let is_marker = flag(layout.frame_owner)? >= FIRST_MARKING_OWNER;
            if !is_marker {
                if depth == max_depth {
                    break;
                }
                // A reference on the interpreter's stack has flags in its low bits.
                let code = self.memory.field(frame, layout.frame_code)? & !3;
                let name = match recent.iter().find(|(known, _)| *known == code && code != 0) {
                    Some((_, name)) => *name,
                    None => self.code(code)?,
                };
                recent[depth % RECENT] = (code, name);
                // A frame that has not started points just before its code.
                let before = code.checked_add(layout.code_instructions)?.checked_sub(2)?;
                let bytes = self
                    .memory
                    .field(frame, layout.frame_instruction)?
                    .checked_sub(before)?;
                let instruction = (bytes / 2) as u32;
                self.add(Item::Frame { name, instruction }, &[]);
                depth += 1;
            }
            if is_entry || is_marker {
                self.add(Item::Entry, &[]);
            }
            frame = self.memory.field(frame, layout.frame_previous)?;
        }
        Some(false)
    }

    /// Returns the position of its first piece.
    fn code(&mut self, code: u64) -> Option<u32> {
        let layout = self.layout;
        let (name_width, name) = self.text(self.memory.field(code, layout.code_name)?)?;
        let (file_width, file) = self.text(self.memory.field(code, layout.code_file)?)?;
        let table = self.memory.field(code, layout.code_lines)?;
        let length = self
            .memory
            .field(table, layout.bytes_length)?
            .min(MAX_TABLE_BYTES);
        let lines = self
            .memory
            .bytes_at(table.checked_add(layout.bytes_content)?, length)?;
        let first = self.memory.field(code, layout.code_first_line)? as u32;
        let position = self.pieces;
        self.add(
            Item::Name {
                width: name_width,
                address: code as u32,
            },
            name,
        );
        self.add(Item::File { width: file_width }, file);
        self.add(Item::Lines { first }, lines);
        Some(position)
    }

    /// The bytes in each character of a string, and its characters.
    fn text(&self, object: u64) -> Option<(u8, &'m [u8])> {
        const IS_COMPACT: u64 = 1 << 5;
        const IS_ASCII: u64 = 1 << 6;
        let layout = self.layout;
        let state = self.memory.field(object, layout.text_state)?;
        let width = Some(state >> 2 & 7).filter(|width| width.is_power_of_two())?;
        let content = match (state & IS_COMPACT != 0, state & IS_ASCII != 0) {
            (true, true) => object.checked_add(layout.ascii_content)?,
            (true, false) => object.checked_add(layout.compact_content)?,
            (false, _) => self.memory.field(object, layout.compact_content)?,
        };
        let length = self
            .memory
            .field(object, layout.text_length)?
            .min(MAX_TEXT_CHARACTERS);
        Some((width as u8, self.memory.bytes_at(content, length * width)?))
    }

    #[inline]
    fn add(&mut self, item: Item, bytes: &'m [u8]) {
        self.is_full = self.is_full || !(self.keep)((item.encode(), bytes));
        self.pieces += 1;
    }
}
