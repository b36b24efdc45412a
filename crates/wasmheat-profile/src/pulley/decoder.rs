//! Reading the records of Pulley's `.data` files.

use std::io::{self, Read};

use super::{BATCH, FUNCTION_RECORD, SAMPLES_RECORD};

/// One part of a `.data` file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// Bytecode that was loaded.
    Function {
        /// Where it lay.
        address: u64,
        /// The function's name.
        name: String,
        /// The bytecode.
        body: Vec<u8>,
    },
    /// The addresses of instructions that were being executed. A long run comes in several parts.
    Samples(Vec<u64>),
}

/// Why a [`Decoder`] has stopped early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The file ends within a record. Every whole sample before that has been given.
    #[error("it is cut off in the record at offset {offset}")]
    CutOff {
        /// Where the record starts.
        offset: u64,
    },
    /// A record is neither a function nor samples.
    #[error("the record at offset {offset} is of the unknown kind {kind}")]
    UnknownRecord {
        /// Where the record starts.
        offset: u64,
        /// Its first byte.
        kind: u8,
    },
    /// The reader failed.
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// Reads a `.data` file, record by record. It ends after its first error.
#[derive(Debug)]
pub struct Decoder<R> {
    reader: R,
    position: u64,
    record_start: u64,
    /// How many samples of the current record are still to come.
    samples_left: usize,
    has_ended: bool,
}

impl<R: Read> Decoder<R> {
    /// Reads in small pieces, so give a file a buffer.
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            position: 0,
            record_start: 0,
            samples_left: 0,
            has_ended: false,
        }
    }

    fn record(&mut self) -> Result<Option<Record>, DecodeError> {
        while self.samples_left == 0 {
            self.record_start = self.position;
            match self.array() {
                Err(DecodeError::CutOff { .. }) => return Ok(None),
                Err(cause) => return Err(cause),
                Ok([FUNCTION_RECORD]) => return self.function().map(Some),
                Ok([SAMPLES_RECORD]) => self.samples_left = self.length()?,
                Ok([kind]) => {
                    let offset = self.record_start;
                    return Err(DecodeError::UnknownRecord { offset, kind });
                }
            }
        }
        let bytes = self.up_to(8 * self.samples_left.min(BATCH))?;
        let samples = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        self.samples_left -= samples.len();
        match samples.len() {
            0 => Err(self.cut_off()),
            _ => Ok(Some(Record::Samples(samples.collect()))),
        }
    }

    fn function(&mut self) -> Result<Record, DecodeError> {
        Ok(Record::Function {
            address: u64::from_le_bytes(self.array()?),
            name: String::from_utf8_lossy(&self.counted()?).into_owned(),
            body: self.counted()?,
        })
    }

    fn counted(&mut self) -> Result<Vec<u8>, DecodeError> {
        let length = self.length()?;
        let bytes = self.up_to(length)?;
        (bytes.len() == length)
            .then_some(bytes)
            .ok_or_else(|| self.cut_off())
    }

    fn length(&mut self) -> Result<usize, DecodeError> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let mut bytes = [0; N];
        match self.reader.read_exact(&mut bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(self.cut_off()),
            Err(cause) => Err(cause.into()),
            Ok(()) => {
                self.position += N as u64;
                Ok(bytes)
            }
        }
    }

    /// Memory grows with what is there, and not with the length that the file claims.
    fn up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (self.reader.by_ref().take(length as u64)).read_to_end(&mut bytes)?;
        self.position += bytes.len() as u64;
        Ok(bytes)
    }

    fn cut_off(&self) -> DecodeError {
        let offset = self.record_start;
        DecodeError::CutOff { offset }
    }
}

impl<R: Read> Iterator for Decoder<R> {
    type Item = Result<Record, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let record = self.record().transpose();
        self.has_ended = !matches!(record, Some(Ok(_)));
        record
    }
}
