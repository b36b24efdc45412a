//! Why a file could not be rewritten.

use wasmparser::BinaryReaderError;

/// Why a file could not be rewritten, or its counters not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It is not valid WebAssembly.
    #[error("it is not valid: {0}")]
    Invalid(String),
    /// It is valid, but uses this, under which a pass would go wrong.
    #[error("it uses {0}, which cannot be rewritten")]
    Unsupported(String),
    /// The file is past a limit, or the result would be.
    #[error("it is too large to rewrite: {0}")]
    TooLarge(String),
    /// The profile or the feedback counters come from other code.
    #[error("it is of another module: {0}")]
    OtherModule(String),
    /// Counters are missing, or contradict each other.
    #[error("the counters cannot be read: {0}")]
    Counters(String),
    /// A setting is out of range, or does not suit the file.
    #[error("{0}")]
    Setting(String),
    /// The result failed validation, and is withheld.
    #[error("the result would not be valid: {0}")]
    Output(String),
}

impl Error {
    /// Not a `From`, which would make the parser's version part of our interface.
    pub(crate) fn invalid(cause: BinaryReaderError) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn unindexed(cause: wasmheat_wasm::Error) -> Self {
        match cause {
            wasmheat_wasm::Error::Malformed(cause) => Self::Invalid(cause),
            wasmheat_wasm::Error::TooLarge(_) => Self::TooLarge(cause.to_string()),
        }
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::Unsupported(what.to_owned())
    }

    pub(crate) fn setting(problem: &str) -> Self {
        Self::Setting(problem.to_owned())
    }
}
