//! A file in the making. It is kept in pieces, so that each byte is copied only once.

use std::borrow::Cow;

use rayon::prelude::*;
use wasm_encoder::{Encode, SectionId};

use super::bytes::{append_unsigned, unsigned_size};
use super::offsets::{OffsetMap, Stretch};

/// Fewer pieces than this are not worth another thread.
const PIECES_PER_TASK: usize = 256;

/// A rewritten module or component.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new file.
    pub bytes: Vec<u8>,
    /// The way back to the old one.
    pub offsets: OffsetMap,
}

#[derive(Default)]
pub(crate) struct Output<'a> {
    pieces: Vec<Piece<'a>>,
    length: usize,
}

struct Piece<'a> {
    /// The bytes before it that hold its size. Only a body has any.
    prefix: usize,
    bytes: Cow<'a, [u8]>,
    stretches: Vec<Stretch>,
}

/// A section whose size is yet to be written.
#[must_use]
pub(crate) struct OpenSection {
    header: usize,
    start: usize,
}

impl<'a> Output<'a> {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn push(&mut self, bytes: impl Into<Cow<'a, [u8]>>) {
        self.push_piece(0, bytes.into(), Vec::new());
    }

    /// Appends a function's size and its body, of which `stretches` come from the original.
    pub fn push_body(&mut self, bytes: Cow<'a, [u8]>, stretches: Vec<Stretch>) {
        self.push_piece(unsigned_size(bytes.len()), bytes, stretches);
    }

    fn push_piece(&mut self, prefix: usize, bytes: Cow<'a, [u8]>, stretches: Vec<Stretch>) {
        self.length += prefix + bytes.len();
        self.pieces.push(Piece {
            prefix,
            bytes,
            stretches,
        });
    }

    pub fn push_encoded(&mut self, value: impl Encode) {
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        self.push(bytes);
    }

    pub fn push_section(&mut self, id: impl Into<u8>, content: &'a [u8]) {
        let section = self.open(id);
        self.push(content);
        self.close(section);
    }

    pub fn push_custom(&mut self, name: &str, data: impl Into<Cow<'a, [u8]>>) {
        let section = self.open(SectionId::Custom);
        self.push_encoded(name);
        self.push(data);
        self.close(section);
    }

    pub fn open(&mut self, id: impl Into<u8>) -> OpenSection {
        self.push(vec![id.into()]);
        OpenSection {
            header: self.pieces.len() - 1,
            start: self.length,
        }
    }

    pub fn close(&mut self, section: OpenSection) {
        let header = self.pieces[section.header].bytes.to_mut();
        ((self.length - section.start) as u64).encode(header);
        self.length += header.len() - 1;
    }

    pub fn finish(self) -> Rewritten {
        let (mut bytes, mut offsets) = (vec![0; self.length], OffsetMap::default());
        let (mut end, mut rest) = (0, bytes.as_mut_slice());
        let mut copies = Vec::with_capacity(self.pieces.len());
        for piece in self.pieces {
            let (prefix, place);
            (prefix, rest) = rest.split_at_mut(piece.prefix);
            (place, rest) = rest.split_at_mut(piece.bytes.len());
            offsets.push(end + prefix.len(), piece.stretches);
            end += prefix.len() + place.len();
            copies.push((prefix, place, piece.bytes));
        }
        // Most of the time goes into the first touch of each page.
        let copies = copies.into_par_iter().with_min_len(PIECES_PER_TASK);
        copies.for_each_init(Vec::new, |size, (prefix, place, piece)| {
            size.clear();
            append_unsigned(size, piece.len() as u32);
            prefix.copy_from_slice(&size[..prefix.len()]);
            place.copy_from_slice(&piece);
        });
        Rewritten { bytes, offsets }
    }
}
