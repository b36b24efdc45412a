//! The `.data` files of Wasmtime's profiler for Pulley, as a stream of records.
//!
//! [`Profile`](crate::Profile) reads and writes whole files. These types are for files that are
//! still growing, or too large for that.
//!
//! ```
//! use wasmheat_profile::pulley::{Decoder, Record, Recorder};
//!
//! let mut recorder = Recorder::new(Vec::new());
//! recorder.add_function(0x1000, "idle", &[0, 1])?;
//! recorder.add_sample(0x1001)?;
//! let file = recorder.finish()?;
//!
//! let records: Vec<Record> = Decoder::new(file.as_slice()).collect::<Result<_, _>>()?;
//! assert_eq!(records[1], Record::Samples(vec![0x1001]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod convert;
mod decoder;
mod recorder;

pub(crate) use convert::{read, write};
pub use decoder::{DecodeError, Decoder, Record};
pub use recorder::Recorder;

pub(crate) const FUNCTION_RECORD: u8 = 1;
pub(crate) const SAMPLES_RECORD: u8 = 2;
/// The most samples that are held in memory.
const BATCH: usize = 1 << 16;
