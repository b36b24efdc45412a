//! A first pass over a pprof file, which counts and keeps next to nothing.
//!
//! A message can be many times as large decoded as it is in the file, so the large tables are
//! decoded later, an entry at a time.

use std::fmt::Display;
use std::ops::Range;

use prost::Message;

use super::fields::fields;
use super::schema::{self, tag};
use crate::Error;
use crate::limits::{ENTRIES, FIELD_BYTES, NOTES, SAMPLE_TYPES, SAMPLES, SLICES};

const TABLES: [u64; 6] = [
    tag::SAMPLES,
    tag::MAPPINGS,
    tag::LOCATIONS,
    tag::FUNCTIONS,
    tag::STRINGS,
    tag::CODES,
];

pub(super) struct Outline<'a> {
    bytes: &'a [u8],
    /// Without the tables.
    pub header: schema::Profile,
    /// For each table, from its first entry to its last, and how many there are.
    spans: [(Range<usize>, usize); TABLES.len()],
}

/// One entry of a table, not yet decoded.
pub(super) struct Entry<'a> {
    pub offset: usize,
    pub content: &'a [u8],
}

impl<'a> Outline<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut outline = Self {
            bytes,
            header: schema::Profile::default(),
            spans: Default::default(),
        };
        let (mut samples, mut others) = (0_u64, 0_u64);
        for field in fields(bytes, 0) {
            let field = field.map_err(|at| damaged(at, "the field is cut off or damaged"))?;
            *(if field.tag == tag::SAMPLES {
                &mut samples
            } else {
                &mut others
            }) += 1;
            SAMPLES.check(samples)?;
            ENTRIES.check(others)?;
            if field.tag != tag::CODES {
                FIELD_BYTES.check(field.content.map_or(0, <[u8]>::len))?;
            }
            if let Some(table) = table_of(field.tag).filter(|_| field.content.is_some()) {
                let (span, count) = &mut outline.spans[table];
                let start = if *count == 0 {
                    field.offset
                } else {
                    span.start
                };
                (*span, *count) = (start..field.offset + field.bytes.len(), *count + 1);
            } else {
                let header = &mut outline.header;
                (header.merge(field.bytes)).map_err(|cause| damaged(field.offset, cause))?;
                SAMPLE_TYPES.check(header.sample_types.len())?;
                NOTES.check(header.comments.len())?;
                SLICES.check(header.slices.len())?;
            }
        }
        Ok(outline)
    }

    pub fn count(&self, tag: u64) -> usize {
        self.span(tag).1
    }

    pub fn entries(&self, tag: u64) -> impl Iterator<Item = Entry<'a>> {
        let (span, _) = self.span(tag);
        let fields = fields(&self.bytes[..span.end], span.start).map_while(Result::ok);
        fields.filter_map(move |field| {
            Some(Entry {
                offset: field.offset,
                content: field.content.filter(|_| field.tag == tag)?,
            })
        })
    }

    fn span(&self, tag: u64) -> &(Range<usize>, usize) {
        &self.spans[table_of(tag).expect("the tag is that of a table")]
    }
}

impl Entry<'_> {
    pub fn decode<T: Message + Default>(&self) -> Result<T, Error> {
        let mut message = T::default();
        self.decode_into(&mut message).map(|()| message)
    }

    /// Keeps the room that `message` has.
    pub fn decode_into(&self, message: &mut impl Message) -> Result<(), Error> {
        message.clear();
        (message.merge(self.content)).map_err(|cause| damaged(self.offset, cause))
    }
}

fn table_of(tag: u64) -> Option<usize> {
    TABLES.iter().position(|table| *table == tag)
}

fn damaged(offset: usize, cause: impl Display) -> Error {
    Error::Malformed(format!(
        "it is not a whole pprof file: at offset {offset}: {cause}"
    ))
}
