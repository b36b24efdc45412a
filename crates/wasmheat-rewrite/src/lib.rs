//! Rewrites WebAssembly modules and components, with no dependency on an engine.
//!
//! A pass validates a file, changes the functions of each core module, and appends what the new
//! code needs. [`probes`] counts fuel and times calls, and [`heap`] reports allocations. Both change
//! no index, and return an [`OffsetMap`] back to the original. [`pgo`] is the optimizer.
//!
//! [`probes`] and [`heap`] need a host that knows them well, and change along with wasmheat's
//! collectors. [`pgo`] stands alone.

mod binary;
mod body;
mod bytes;
mod edition;
mod edits;
mod error;
mod features;
pub mod heap;
mod indexed;
mod limits;
mod module;
mod offsets;
mod output;
pub mod pgo;
pub mod probes;

pub use error::Error;
pub use offsets::OffsetMap;
pub use output::Rewritten;
