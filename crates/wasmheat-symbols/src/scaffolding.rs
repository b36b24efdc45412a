//! Code that belongs to no statement of its function.

use std::ops::Range;

use wasmheat_wasm::FileOffset;

/// What a compiler has put around a function so that it can be left and resumed, as Go's does for
/// goroutines. It runs more often than the lines that the symbols give it.
#[derive(Clone, Debug)]
pub struct Scaffolding {
    /// The part of the body that has the function's own code.
    pub statements: Range<FileOffset>,
    /// The `br_table` that picks where to go on. Its first arm starts the function.
    pub dispatch: Option<FileOffset>,
    /// A call after which the function is started again.
    pub restart: Option<FileOffset>,
    /// In order, the branches among the statements that only test whether to leave.
    pub unwind_checks: Vec<FileOffset>,
    /// Whether the compiler has made the function up, so that only what it inlines is in the source.
    pub is_wrapper: bool,
}
