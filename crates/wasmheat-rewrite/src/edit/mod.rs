//! The rewriting core, which every pass is built on.
//!
//! [`file::ValidFile`] validates a file and gives a pass each core module. The pass inserts code
//! into bodies with [`edits::Edits`], and appends to sections with [`editor::ModuleEditor`]. No index
//! changes, and of a component only the core modules are replaced.

pub mod body;
pub mod bytes;
pub mod editor;
pub mod edits;
mod features;
pub mod file;
pub mod indexed;
pub mod limits;
pub mod module;
pub mod offsets;
pub mod output;
