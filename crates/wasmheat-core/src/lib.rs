//! What collectors record, and how that becomes a profile. Nothing here needs an engine.
//!
//! This crate serves wasmheat's others, and changes along with them. It is not public API, but for
//! the types that the crate `wasmheat` exports, and for [`standalone`]. A host on another engine uses
//! those from here, and so needs no Wasmtime.
//!
//! A collector fills a [`raw::RawProfile`], a tree of stacks whose frames are only numbers, or
//! books allocations in a [`heap::HeapState`]. [`resolve::resolve`] then names each distinct frame
//! once, by the [`guest::Guest`] that it belongs to.

pub mod code_map;
pub mod coverage;
pub mod error;
pub mod event;
pub mod exact;
pub mod fuel;
pub mod guest;
pub mod heap;
pub mod history;
pub mod language_stack;
pub mod live;
pub mod raw;
pub mod resolve;
pub mod size;
pub mod standalone;
pub mod sync;
pub mod unwind;
pub mod wasm;
