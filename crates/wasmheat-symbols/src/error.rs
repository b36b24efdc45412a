//! Why symbols could not be used.

use std::io;
use std::path::PathBuf;

/// Why a file of symbols could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of symbols could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// A file of symbols does not describe this module.
    #[error("{} does not hold this module's symbols: {reason}", path.display())]
    #[non_exhaustive]
    Mismatch {
        /// The file.
        path: PathBuf,
        /// How it differs.
        reason: String,
    },
}
