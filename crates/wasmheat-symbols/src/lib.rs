//! From an offset in a WebAssembly file to functions, files and lines.
//!
//! This crate serves wasmheat's others, and changes along with them. It is not public API.
//!
//! A [`Symbolizer`] describes any instruction of a module or component, from the best source that
//! knows that instruction: DWARF, the tables of the guest's language, a source map, a symbol map or
//! the name section, export names, and last the function's index.
//!
//! ```
//! use wasmheat_symbols::Symbolizer;
//! use wasmheat_wasm::Binary;
//!
//! let binary = Binary::parse(wat::parse_str("(module (func $answer nop))")?)?;
//! let entry = binary.function_start(0, 0).unwrap();
//! let mut symbolizer = Symbolizer::new(binary, None);
//! assert_eq!(symbolizer.frames(entry)[0].name, "answer");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`languages`] has all that is particular to a guest's language, such as the stacks that it keeps
//! in its own memory.
//!
//! Modules and their debug information are untrusted. What is broken in them yields a warning
//! and the next source.

mod demangle;
mod dwarf;
mod error;
mod external;
mod frame;
mod image;
pub mod languages;
mod line_breaks;
mod links;
mod origin;
mod paths;
mod scaffolding;
mod source_map;
mod sources;
mod symbol_map;
mod symbolizer;
mod text;
mod warnings;

pub use demangle::demangle;
pub use error::Error;
pub use frame::{Frame, NamedFunction};
pub use line_breaks::ShortLines;
pub use origin::{Origin, Origins};
#[doc(hidden)]
pub use paths::normalize as normalize_path;
pub use scaffolding::Scaffolding;
pub use symbolizer::{Carried, LineKey, NewSourceMap, Symbolizer};
pub use warnings::{is_about_names, without_language};
