/// Why a file could not be instrumented or optimized, or its counters not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The module or component is not valid, or cannot be rewritten.
    #[error(transparent)]
    Rewrite(#[from] crate::Error),
    /// The profile or the feedback counters come from other code.
    #[error("it is of another module: {0}")]
    OtherModule(String),
    /// Counters are missing, or contradict each other.
    #[error("the counters cannot be read: {0}")]
    Counters(String),
    /// A setting is out of range, or does not suit the file.
    #[error("{0}")]
    Setting(&'static str),
    /// The result failed validation, and is withheld.
    #[error("the result would not be valid: {0}")]
    Output(String),
}

impl From<wasmparser::BinaryReaderError> for Error {
    fn from(cause: wasmparser::BinaryReaderError) -> Self {
        Self::Rewrite(cause.into())
    }
}
