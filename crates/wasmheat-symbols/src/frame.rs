//! What is known of a function by its symbols.

/// One source function at one instruction. Empty text and 0 mean unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The demangled name. Never empty.
    pub name: String,
    /// The name as it was found.
    pub system_name: String,
    /// The source file.
    pub file: String,
    /// Counts from 1.
    pub line: u32,
    /// Counts from 1.
    pub column: u32,
    /// The file that declares the function, in one spelling for all who include it.
    pub declaring_file: String,
    /// The line that declares the function.
    pub start_line: u32,
}

/// One name of a function that has a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFunction {
    /// The function's index, with the imports counted.
    pub index: u32,
    /// The demangled name.
    pub name: String,
    /// Whether only exports have names in this module.
    pub is_export_alone: bool,
}
