//! Reading the stack of a QuickJS runtime. Nothing here allocates or locks.

use std::ops::Range;

use super::layout::Layout;
use super::lines::{Lines, Table};
use crate::image::Read;
use crate::languages::Cursor;
use crate::languages::spelled::{BUILT_IN, Encoding, MAX_TEXT_UNITS, Speller, Text};

/// A frame starts with its caller's address, and has its function here.
const FRAME_FUNCTION: u64 = 8;
pub(super) const OBJECT_TAG: i32 = -1;
const STRING_TAG: i32 = -7;
const INTEGER_TAG: i32 = 0;
/// The atoms from 1 on, in every release.
const FIRST_ATOMS: [&[u8]; 3] = [b"null", b"false", b"true"];
const ANONYMOUS: Text<'static> = Text::utf8(b"<anonymous>");

#[derive(Clone, Copy)]
pub(super) struct Runtime<'a, 'm> {
    pub layout: &'a Layout,
    pub memory: &'m [u8],
    pub address: u64,
}

/// A function's bytecode.
pub(super) struct Code {
    pub address: u64,
    pub instructions: Range<u64>,
}

impl<'a, 'm> Runtime<'a, 'm> {
    /// `root` is the address of a runtime, or of one of its contexts.
    pub fn behind(layout: &'a Layout, memory: &'m [u8], root: u64) -> Option<Self> {
        let at = |address| Self {
            layout,
            memory,
            address,
        };
        let of_context = || memory.field(root, layout.context_runtime).map(at);
        (Some(at(root)).filter(Self::has_atoms)).or_else(|| of_context().filter(Self::has_atoms))
    }

    pub fn has_atoms(&self) -> bool {
        ((1..).zip(FIRST_ATOMS))
            .all(|(atom, text)| self.atom(atom).is_some_and(|it| it.bytes == text))
    }

    /// Innermost first. It ends with `None` where a frame cannot be read. Damaged frames can
    /// form a cycle, so the caller must bound the walk.
    pub fn frames(&self) -> impl Iterator<Item = Option<u64>> + use<'m> {
        let (memory, first) = (
            self.memory,
            self.memory.field(self.address, self.layout.runtime_frame),
        );
        let frames = std::iter::successors(Some(first), move |it| it.map(|it| memory.field(it, 0)));
        frames.take_while(|frame| *frame != Some(0))
    }

    pub fn cursor(&self) -> Option<Cursor> {
        let frame = self.frames().next()??;
        let code = self.code(self.function(frame)?)?;
        Some(Cursor {
            // The interpreter has always read an opcode. The start may be a local of its own.
            range: code.instructions.start as u32 + 1
                ..u32::try_from(code.instructions.end + 1).ok()?,
            saved: self.saved_instruction(frame, &code).unwrap_or(0) as u32,
        })
    }

    /// `cursor` is the innermost frame's instruction pointer, or 0.
    pub fn spell(
        &self,
        lines: Option<&Lines>,
        mut cursor: u64,
        speller: &mut Speller<'_, 'm>,
    ) -> Option<()> {
        let mut landmark = 0;
        for (turn, frame) in (1_u64..).zip(self.frames()) {
            let frame = frame.filter(|frame| *frame != landmark)?;
            landmark = if turn.is_power_of_two() {
                frame
            } else {
                landmark
            };
            let function = self.function(frame)?;
            let (mut name, cursor) = (self.own_name(function), std::mem::take(&mut cursor));
            let (mut file, mut first_line, mut line) = (BUILT_IN, 0, None);
            if let Some(code) = self.code(function) {
                let atom = self
                    .memory
                    .field(code.address, self.layout.code_instructions + 8)?;
                (name, file) = (name.or_else(|| self.atom(atom)), Text::utf8(b""));
                if let Some((atom, table)) = lines.and_then(|lines| self.debug(*lines, &code)) {
                    (file, first_line) = (self.atom(atom)?, table.line);
                    let next = Some(cursor).filter(|it| code.is_after_an_opcode(*it));
                    let next = next.or_else(|| self.saved_instruction(frame, &code));
                    line = next.and_then(|it| table.line_at(it - code.instructions.start - 1));
                }
            }
            let name = name.filter(|it| !it.bytes.is_empty()).unwrap_or(ANONYMOUS);
            if !speller.add(&[name], file, first_line, line.unwrap_or(0)) {
                break;
            }
        }
        Some(())
    }

    pub fn function(&self, frame: u64) -> Option<u64> {
        self.value(frame + FRAME_FUNCTION, OBJECT_TAG)
    }

    /// `None` for a built-in function.
    pub fn code(&self, function: u64) -> Option<Code> {
        let (layout, memory) = (self.layout, self.memory);
        let address = memory.field(function, layout.object_code)?;
        let context = memory.field(address, layout.code_context)?;
        let start = memory.field(address, layout.code_instructions)?;
        let length = memory.field(address, layout.code_instructions + 4)?;
        let is_code = memory.field(context, layout.context_runtime)? == self.address
            && memory.field(address, layout.context_runtime)? != self.address
            && memory
                .bytes_at(start, length)
                .is_some_and(|it| !it.is_empty());
        is_code.then_some(Code {
            address,
            instructions: start..start + length,
        })
    }

    /// The atom of its file, and its lines.
    pub fn debug(&self, lines: Lines, code: &Code) -> Option<(u64, Table<'m>)> {
        lines.of(self.memory, code.address, self.layout.code_instructions - 4)
    }

    /// A function's first properties are its length and its name. Unlike the name in its bytecode,
    /// that one is also there for a method, and for a closure that is assigned to a variable.
    pub fn own_name(&self, function: u64) -> Option<Text<'m>> {
        let properties = self.memory.field(function, self.layout.object_properties)?;
        self.value(properties, INTEGER_TAG)?;
        self.text(self.value(properties + self.layout.value_bytes, STRING_TAG)?)
    }

    pub fn atom(&self, atom: u64) -> Option<Text<'m>> {
        let atoms = self.memory.field(self.address, self.layout.runtime_atoms)?;
        // An unused entry has its lowest bit set.
        self.text(
            self.memory
                .field(atoms, 4 * atom)
                .filter(|it| it % 4 == 0)?,
        )
    }

    /// The first half of the `JSValue` at `address`, if it has this tag.
    pub fn value(&self, address: u64, tag: i32) -> Option<u64> {
        let found = self.memory.field(address, self.layout.value_bytes / 2)?;
        self.memory
            .field(address, 0)
            .filter(|_| found as i32 == tag)
    }

    fn saved_instruction(&self, frame: u64, code: &Code) -> Option<u64> {
        let saved = self
            .layout
            .frame_instruction
            .map(|at| self.memory.field(frame, at));
        saved
            .into_iter()
            .flatten()
            .find(|it| code.is_after_an_opcode(*it))
    }

    fn text(&self, string: u64) -> Option<Text<'m>> {
        const IS_WIDE: u64 = 1 << 31;
        let word = self.memory.field(string, self.layout.text_length)?;
        let (encoding, width) = match word & IS_WIDE {
            0 => (Encoding::Latin1, 1),
            _ => (Encoding::Utf16, 2),
        };
        let length = (word % IS_WIDE).min(MAX_TEXT_UNITS) * width;
        let bytes = self
            .memory
            .bytes_at(string.checked_add(self.layout.text_content)?, length)?;
        Some(Text { bytes, encoding })
    }
}

impl Code {
    fn is_after_an_opcode(&self, address: u64) -> bool {
        self.instructions.contains(&address.wrapping_sub(1))
    }
}
