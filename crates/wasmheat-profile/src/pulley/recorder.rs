//! Writing the records of Pulley's `.data` files.

use std::io::{self, Write};

use super::{BATCH, FUNCTION_RECORD, SAMPLES_RECORD};

/// Writes a `.data` file as functions and samples come in.
///
/// Samples are written in batches. End with [`finish`](Self::finish): dropping the recorder also
/// writes the last, but cannot tell of an error.
#[derive(Debug)]
pub struct Recorder<W: Write> {
    /// `None` once finished.
    out: Option<W>,
    samples: Vec<[u8; 8]>,
}

impl<W: Write> Recorder<W> {
    /// A recorder that has written nothing yet.
    pub fn new(out: W) -> Self {
        Self {
            out: Some(out),
            samples: Vec::new(),
        }
    }

    /// Notes that the bytecode `body` lies at `address` from now on.
    pub fn add_function(&mut self, address: u64, name: &str, body: &[u8]) -> io::Result<()> {
        let mut record = vec![FUNCTION_RECORD];
        record.extend(address.to_le_bytes());
        for part in [name.as_bytes(), body] {
            let length = u32::try_from(part.len()).map_err(io::Error::other)?;
            record.extend(length.to_le_bytes());
            record.extend_from_slice(part);
        }
        self.write_samples()?;
        self.out().write_all(&record)
    }

    /// Notes that the instruction at `address` was being executed.
    pub fn add_sample(&mut self, address: u64) -> io::Result<()> {
        self.samples.push(address.to_le_bytes());
        match self.samples.len() {
            BATCH.. => self.write_samples(),
            _ => Ok(()),
        }
    }

    /// Writes all that has been added, so that the file is whole.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_samples()?;
        self.out().flush()
    }

    /// Flushes, and gives the writer back.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.out.take().expect("only `finish` takes the writer"))
    }

    fn write_samples(&mut self) -> io::Result<()> {
        let samples = std::mem::take(&mut self.samples);
        if samples.is_empty() {
            return Ok(());
        }
        self.out().write_all(&[SAMPLES_RECORD])?;
        self.out()
            .write_all(&(samples.len() as u32).to_le_bytes())?;
        self.out().write_all(samples.as_flattened())
    }

    fn out(&mut self) -> &mut W {
        self.out.as_mut().expect("only `finish` takes the writer")
    }
}

impl<W: Write> Drop for Recorder<W> {
    fn drop(&mut self) {
        if self.out.is_some() {
            let _ = self.flush();
        }
    }
}
