//! The one error of this crate.

/// Why a file could not be indexed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes are not WebAssembly.
    #[error("not valid WebAssembly: {0}")]
    Malformed(String),
    /// The file holds more than this.
    #[error("it has more than {0}")]
    TooLarge(&'static str),
}

impl From<wasmparser::BinaryReaderError> for Error {
    fn from(cause: wasmparser::BinaryReaderError) -> Self {
        Self::Malformed(cause.to_string())
    }
}
