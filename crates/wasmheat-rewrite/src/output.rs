//! A file in the making. It is kept in pieces, so that each byte is copied only once.

use std::borrow::Cow;

use rayon::prelude::*;
use wasm_encoder::{Encode, SectionId};

use crate::OffsetMap;
use crate::offsets::Stretch;

/// Fewer pieces than this are not worth another thread.
const PIECES_PER_TASK: usize = 2048;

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
        self.push_code(bytes.into(), Vec::new());
    }

    /// Appends bytes of which `stretches` come from the original.
    pub fn push_code(&mut self, bytes: Cow<'a, [u8]>, stretches: Vec<Stretch>) {
        self.length += bytes.len();
        self.pieces.push(Piece { bytes, stretches });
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

    pub fn finish(mut self) -> Rewritten {
        let (mut bytes, mut offsets) = (vec![0; self.length], OffsetMap::default());
        let (mut start, mut rest, mut copies) = (0, bytes.as_mut_slice(), Vec::new());
        for piece in &mut self.pieces {
            offsets.push(start, std::mem::take(&mut piece.stretches));
            start += piece.bytes.len();
            let place;
            (place, rest) = rest.split_at_mut(piece.bytes.len());
            copies.push((place, &*piece.bytes));
        }
        // Most of the time goes into the first touch of each page.
        let copies = copies.into_par_iter().with_min_len(PIECES_PER_TASK);
        copies.for_each(|(place, piece)| place.copy_from_slice(piece));
        Rewritten { bytes, offsets }
    }
}
