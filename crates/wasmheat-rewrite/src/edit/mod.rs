//! The rewriting core, which every pass is built on.
//!
//! [`file::ValidFile`] validates a file and gives a pass each core module. The pass inserts code
//! into bodies with [`edits::Edits`], and appends to sections with [`editor::ModuleEditor`]. No index
//! changes, unless the pass then calls [`renumber`]. Of a component only the core modules are replaced.

pub mod body;
pub mod bytes;
pub mod customs;
pub mod editor;
pub mod edits;
pub mod features;
pub mod file;
pub mod indexed;
pub mod limits;
pub mod link;
pub mod module;
pub mod offsets;
pub mod output;
pub mod renumber;
pub mod words;
