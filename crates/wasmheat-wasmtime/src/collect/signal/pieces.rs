//! Copies of the guest memory that a language's stack is made from.

use wasmheat_symbols::languages::Piece;

/// Pieces in the order taken. Its vectors never grow in the handler.
#[derive(Default)]
pub(super) struct Pieces {
    /// The number of each, and how many bytes it has.
    entries: Vec<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Pieces {
    pub fn with_room(pieces: usize, bytes: usize) -> Self {
        Self {
            entries: Vec::with_capacity(pieces),
            bytes: Vec::with_capacity(bytes),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes.clear();
    }

    /// Returns whether there was room. Never allocates.
    pub fn push(&mut self, (number, bytes): Piece<'_>) -> bool {
        let has_room = self.has_room(1, bytes.len());
        if has_room {
            self.entries.push((number, bytes.len()));
            self.bytes.extend_from_slice(bytes);
        }
        has_room
    }

    /// Adds all of `other` or nothing, and returns which. Never allocates.
    pub fn extend(&mut self, other: &Self) -> bool {
        let has_room = self.has_room(other.entries.len(), other.bytes.len());
        if has_room {
            self.entries.extend_from_slice(&other.entries);
            self.bytes.extend_from_slice(&other.bytes);
        }
        has_room
    }

    /// Empties this into `empty`, and keeps its room.
    pub fn move_to(&mut self, empty: &mut Self) {
        empty.entries.append(&mut self.entries);
        empty.bytes.append(&mut self.bytes);
    }

    pub fn iter(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.bytes.as_slice();
        self.entries.iter().map(move |(number, length)| {
            let bytes;
            (bytes, rest) = rest.split_at(*length);
            (*number, bytes)
        })
    }

    fn has_room(&self, pieces: usize, bytes: usize) -> bool {
        pieces <= self.entries.capacity() - self.entries.len()
            && bytes <= self.bytes.capacity() - self.bytes.len()
    }
}
