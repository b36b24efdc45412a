//! Symbols from each source, and what happens when a source is wrong.

mod dwarf;
mod external;
mod go;
mod limits;
mod names;
mod small_go;
mod support;
mod text;
