//! How a profile holds coverage.
//!
//! A stack is one frame: a line of a function, with all inlined copies of it added up. Every line
//! that has code has a sample, even if its values are all 0.

use crate::{Profile, ValueType};

/// The sample types, in their order: how often a function was entered, a branch went one way, and a
/// line ran.
pub const TYPES: [&str; 3] = ["calls", "branches", "runs"];
/// The label that marks the sample of a function's entry.
pub const ENTRY_LABEL: &str = "entry";
/// The labels that mark the sample of a branch: which of its line's branches it is, and which way
/// it went. Both count from 1, as pprof drops a label of 0.
pub const BRANCH_LABELS: [&str; 2] = ["branch", "arm"];

/// The sample types of a new profile.
pub fn sample_types() -> Vec<ValueType> {
    Vec::from(TYPES.map(|name| ValueType::new(name, "count")))
}

/// Where each of [`TYPES`] is. `None` unless the profile is one of coverage.
pub fn columns(profile: &Profile) -> Option<[usize; 3]> {
    let [calls, branches, runs] = TYPES.map(|name| profile.sample_type(name));
    Some([calls?, branches?, runs?])
}
