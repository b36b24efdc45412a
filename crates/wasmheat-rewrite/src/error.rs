/// Why a module or component could not be rewritten.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It is not valid WebAssembly.
    #[error("it is not valid: {0}")]
    Invalid(#[from] wasmparser::BinaryReaderError),
    /// It is valid, but only with this proposal, under which probes would go wrong.
    #[error("it uses {0}, which cannot be rewritten")]
    Unsupported(&'static str),
}
