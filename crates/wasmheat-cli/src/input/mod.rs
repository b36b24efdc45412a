//! What the user names: stored profiles, their sources and symbols, and the values of options.

pub mod amount;
pub mod budget;
pub mod ownership;
pub mod selection;
pub mod sources;
pub mod stored;
pub mod values;

/// Where a profile is written and read, if no file is named.
pub const DEFAULT_PROFILE: &str = "wasmheat.pb.gz";
