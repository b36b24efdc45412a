//! pprof, the format in which profiles are stored.

mod fields;
mod history;
pub(crate) mod legacy;
mod outline;
mod prune;
mod read;
mod schema;
mod write;

pub(crate) use read::read;
pub(crate) use write::write;

/// The comment that marks our own files. What follows it is [`FORMAT_VERSION`].
const VERSION_COMMENT: &str = "wasmheat format ";
const FORMAT_VERSION: u32 = 1;
