//! Naming a Python frame from the copy of its code.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::capture::Item;
use crate::languages::Piece;
use crate::languages::known_frames::KnownFrames;

/// The cache starts afresh when it has held this many bytes.
const MAX_CACHED_BYTES: usize = 32 << 20;

/// Every frame that has been seen.
#[derive(Default)]
pub(super) struct Frames {
    pub known: KnownFrames,
    /// By the code's address and the instruction.
    cache: HashMap<(u32, u32), Cached, RandomState>,
    cached_bytes: usize,
}

/// Another code object can take a freed one's address, so all that the answer came from is kept.
struct Cached {
    numbers: [u64; 3],
    /// Of the table of lines, only as much as was read.
    bytes: [Box<[u8]>; 3],
    /// `None` for a frame that Python itself hides.
    id: Option<u32>,
}

impl Frames {
    /// The id of the frame at `instruction` in the code whose pieces start `code`.
    #[inline]
    pub fn id(&mut self, code: &[Piece<'_>], instruction: u32) -> Option<u32> {
        let pieces @ [name, file, lines] = code.first_chunk()?;
        let numbers = pieces.map(|(number, _)| number);
        let [
            Item::Name { width, address },
            Item::File { width: file_width },
            Item::Lines { first },
        ] = numbers.map(Item::decode)
        else {
            return None;
        };
        if let Some(cached) = self.cache.get(&(address, instruction))
            && cached.numbers == numbers
            && (&*cached.bytes[0], &*cached.bytes[1]) == (name.1, file.1)
            && lines.1.starts_with(&cached.bytes[2])
        {
            return cached.id;
        }

        let (line, read) = line_at(lines.1, first, instruction);
        let (name_text, file_text) = (decode(name.1, width), decode(file.1, file_width));
        // The interpreter calls `__init__` through a made-up frame.
        let is_hidden = name_text == "__init__" && file_text == "__init__";
        let frame = (name_text, file_text, first, line.unwrap_or(0));
        let id = (!is_hidden).then(|| self.known.intern(frame));
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        if line.is_some() {
            let bytes = [name.1, file.1, &lines.1[..read]].map(Box::<[u8]>::from);
            self.cached_bytes +=
                size_of::<Cached>() + bytes.iter().map(|it| it.len()).sum::<usize>();
            self.cache
                .insert((address, instruction), Cached { numbers, bytes, id });
        }
        id
    }
}

fn decode(characters: &[u8], width: u8) -> String {
    let character = |bytes: &[u8]| {
        let point = bytes
            .iter()
            .rev()
            .fold(0, |point, byte| point << 8 | u32::from(*byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    characters
        .chunks(width.max(1).into())
        .map(character)
        .collect()
}

/// The line of an instruction counted from 1, and how much of the table tells that. An instruction
/// that has no line of its own gets the one before.
fn line_at(table: &[u8], first: u32, instruction: u32) -> (Option<u32>, usize) {
    const STARTS_AN_ENTRY: u8 = 0x80;
    let (mut line, mut end, mut read) = (first, 0_u32, 0);
    let mut entries = table.chunk_by(|_, next| next & STARTS_AN_ENTRY == 0);
    while end < instruction {
        let Some(entry @ [head, rest @ ..]) = entries.next() else {
            return (None, read);
        };
        line = line.wrapping_add_signed(match head >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => signed_varint(rest),
            _ => 0,
        });
        end += u32::from(head & 7) + 1;
        read += entry.len();
    }
    (Some(line), read)
}

/// Six bits a byte, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i32 {
    const CONTINUES: u8 = 0x40;
    let mut value = 0_u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & !CONTINUES) << shift;
        if byte & CONTINUES == 0 {
            break;
        }
    }
    let size = (value >> 1) as i32;
    if value & 1 == 0 { size } else { -size }
}
