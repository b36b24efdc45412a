//! The boundary with Wasmtime: its engines, its stores, and the code that it has compiled.
//!
//! These files keep to Wasmtime's public API. All else that wasmheat assumes is in [`internals`].

#[cfg(feature = "store-hooks")]
pub mod calls;
pub mod compiled;
pub mod cursor;
pub mod engines;
pub mod guests;
pub mod internals;
pub mod runtime;
pub mod store;
