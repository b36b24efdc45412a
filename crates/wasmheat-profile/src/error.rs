//! Why a profile could not be read, written or merged.

use std::io;
use std::path::PathBuf;

/// Why a profile could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a whole, consistent profile.
    #[error("{0}")]
    Malformed(String),
    /// A file could not be read, or does not hold a profile.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system reported or, as [`io::ErrorKind::InvalidData`], what is wrong with it.
        cause: io::Error,
    },
    /// The bytes hold more than this limit allows.
    #[error("it holds more than the limit of {0}")]
    TooLarge(&'static str),
    /// The profile is within the limits, but not within the memory that the process may have.
    #[error("there is not enough memory for it")]
    OutOfMemory,
    /// A file could not be written.
    #[error("cannot write {}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        source: io::Error,
    },
    /// Two profiles do not measure the same things.
    #[error("it has the sample types {found}, and not {expected}")]
    #[non_exhaustive]
    DifferentSampleTypes {
        /// Those of the profile that is added to.
        expected: String,
        /// Those of the other.
        found: String,
    },
    /// A sum does not fit in 64 bits.
    #[error("the sum of {0} is too large for a profile")]
    Overflow(String),
    /// The ending of an output's name is not that of a known format.
    #[error(
        "cannot tell the format of {} from its name: end it with .pb.gz, .pprof, .folded, \
         .speedscope.json, .json, .svg, .callgrind, .cpuprofile, .data or, for the `wasmheat` command, .html or .lcov",
        .0.display()
    )]
    UnknownFormat(PathBuf),
}
