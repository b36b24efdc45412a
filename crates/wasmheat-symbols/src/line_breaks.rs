//! Breaking the very long lines of the text format, and finding the original lines again.
//!
//! To write DWARF, the assembler looks for the end of the line at every instruction, which takes
//! quadratic time on a long one. So it is given short lines, and a custom section records where
//! they were broken.

use wasmheat_wasm::Binary;

const SECTION: &str = "wasmheat.line_breaks";

/// A line is broken at the first chance after this many bytes.
const LINE_BYTES: usize = 1024;
/// Text that needs fewer breaks than this is assembled as it is.
const MIN_BREAKS: usize = 64;

/// Text of the same meaning with no very long line of code.
pub struct ShortLines {
    /// What to assemble.
    pub text: String,
    breaks: Vec<Break>,
}

/// The lines that a break starts, ascending.
#[derive(Default)]
pub(crate) struct LineBreaks(Vec<Break>);

#[derive(Clone, Copy)]
struct Break {
    line: u32,
    /// How many bytes of the original line come before it.
    columns: u32,
}

impl ShortLines {
    /// `None` if the lines of `text` are short enough.
    pub fn of(text: &str) -> Option<Self> {
        let bytes = text.as_bytes();
        let (mut offsets, mut breaks) = (Vec::new(), Vec::new());
        let (mut line, mut line_start, mut piece_start, mut at) = (1, 0, 0, 0);
        while at < bytes.len() {
            if matches!(bytes[at], b'(' | b')' | b' ' | b'\t' | b'\r')
                && at - piece_start >= LINE_BYTES
            {
                (line, piece_start) = (line + 1, at);
                offsets.push(at);
                let columns = (at - line_start) as u32;
                breaks.push(Break { line, columns });
            }
            let end = at + unbreakable_length(&bytes[at..]);
            for position in (at..end).filter(|position| bytes[*position] == b'\n') {
                (line, line_start, piece_start) = (line + 1, position + 1, position + 1);
            }
            at = end;
        }
        (breaks.len() >= MIN_BREAKS).then(|| {
            let starts = std::iter::once(0).chain(offsets.iter().copied());
            let ends = offsets.iter().copied().chain([text.len()]);
            let pieces = Vec::from_iter(starts.zip(ends).map(|(start, end)| &text[start..end]));
            let text = pieces.join("\n");
            Self { text, breaks }
        })
    }

    /// Appends the record of the breaks to the module or component that the text has become.
    pub fn append_section(&self, binary: &mut Vec<u8>) {
        let size = 1 + SECTION.len() + 8 * self.breaks.len();
        binary.push(0);
        // The size is LEB128 in all of its five bytes.
        binary.extend((0..5).map(|at| (size >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7));
        binary.push(SECTION.len() as u8);
        binary.extend(SECTION.bytes());
        let numbers = self.breaks.iter().flat_map(|it| [it.line, it.columns]);
        binary.extend(numbers.flat_map(u32::to_le_bytes));
    }
}

impl LineBreaks {
    pub fn of(binary: &Binary) -> Self {
        let section = binary.trailing_section(SECTION).unwrap_or_default();
        let pairs = section.as_chunks::<4>().0.as_chunks::<2>().0.iter();
        let breaks = pairs.map(|pair| pair.map(u32::from_le_bytes));
        Self(
            breaks
                .map(|[line, columns]| Break { line, columns })
                .collect(),
        )
    }

    /// The line and column in the text as it was written. 0 stays unknown.
    pub fn original(&self, line: u32, column: u32) -> (u32, u32) {
        let before = &self.0[..self.0.partition_point(|it| it.line <= line)];
        let own = before.last().filter(|it| it.line == line && column != 0);
        (
            line.saturating_sub(before.len() as u32),
            column.saturating_add(own.map_or(0, |it| it.columns)),
        )
    }
}

/// The length of the string or comment that `text` starts with, or else 1.
fn unbreakable_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (1, 1);
    match text {
        [b';', b';', ..] => memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()),
        [b'"', ..] => {
            while at < text.len() && text[at] != b'"' {
                at += if text[at] == b'\\' { 2 } else { 1 };
            }
            text.len().min(at + 1)
        }
        [b'(', b';', ..] => {
            at = 2;
            while at < text.len() && depth > 0 {
                (depth, at) = match text[at..] {
                    [b'(', b';', ..] => (depth + 1, at + 2),
                    [b';', b')', ..] => (depth - 1, at + 2),
                    _ => (depth, at + 1),
                };
            }
            at
        }
        _ => 1,
    }
}
