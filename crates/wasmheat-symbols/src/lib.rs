//! From an offset in a WebAssembly file to functions, files and lines.
//!
//! This crate serves wasmheat's others, and changes along with them. It is not public API.
//!
//! [`Binary`] indexes a module, or each core module of a component. A [`Symbolizer`] then
//! describes any instruction in it, from the best source that knows that instruction: DWARF, Go's
//! own tables, a source map, a symbol map or the name section, export names, and last the
//! function's index.
//!
//! ```
//! use wasmheat_symbols::{Binary, Symbolizer};
//!
//! let binary = Binary::parse(wat::parse_str("(module (func $answer nop))")?)?;
//! let entry = binary.function_start(0, 0).unwrap();
//! let mut symbolizer = Symbolizer::new(binary, None);
//! assert_eq!(symbolizer.frames(entry)[0].name, "answer");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`languages`] follows the stacks that Go and CPython keep in their own memory.
//!
//! Modules and their debug information are untrusted. What is broken in them yields a warning
//! and the next source.

mod binary;
mod calls;
mod demangle;
mod dwarf;
mod error;
mod external;
mod image;
pub mod languages;
mod line_breaks;
mod links;
mod module;
mod paths;
mod search;
mod source_map;
mod sources;
mod strip;
mod symbol_map;
mod symbolizer;
mod text;
mod warnings;

pub use binary::{Binary, FileOffset};
pub use calls::Callee;
pub use demangle::demangle;
pub use error::Error;
pub use line_breaks::ShortLines;
pub use search::NamedFunction;
pub use symbolizer::{Frame, LineKey, Symbolizer};
pub use warnings::is_about_names;
