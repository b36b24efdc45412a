//! Rewrites WebAssembly modules and components, with no dependency on an engine.
//!
//! [`pgo`] is the profile-guided optimizer. The passes that count fuel, time calls and report
//! allocations are here too. They change along with wasmheat's collectors, and are not public API.

mod binary;
mod body;
mod bytes;
mod edition;
mod edits;
mod error;
mod features;
#[doc(hidden)]
pub mod heap;
mod indexed;
mod limits;
mod module;
mod offsets;
mod output;
pub mod pgo;
#[doc(hidden)]
pub mod probes;

pub use error::Error;
#[doc(hidden)]
pub use {limits::check_limits, offsets::OffsetMap, output::Rewritten};
