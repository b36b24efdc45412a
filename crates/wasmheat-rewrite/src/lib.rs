//! Rewrites WebAssembly modules and components, with no dependency on an engine.
//!
//! [`pgo`] is the profile-guided optimizer. The passes that count fuel, time calls and report
//! allocations are here too. They change along with wasmheat's collectors, and are not public API.

mod edit;
mod error;
#[doc(hidden)]
pub mod heap;
pub mod pgo;
#[doc(hidden)]
pub mod probes;
#[doc(hidden)]
pub mod standalone;

#[doc(hidden)]
pub use edit::{file::fingerprint, offsets::OffsetMap, output::Rewritten};
pub use error::Error;
