//! Rewrites WebAssembly modules and components, with no dependency on an engine.
//!
//! The core validates a binary, lets a pass insert code into the functions of each core module and
//! append what that code needs, and returns the new bytes with an [`OffsetMap`] back to the old.
//! No index of the original changes. [`probes`] is the pass that counts fuel and times calls, and
//! [`heap`] the one that reports allocations.

mod binary;
mod body;
mod error;
mod features;
pub mod heap;
mod module;
mod offsets;
pub mod pgo;
pub mod probes;

pub use error::Error;
pub use offsets::{OffsetMap, Rewritten};
