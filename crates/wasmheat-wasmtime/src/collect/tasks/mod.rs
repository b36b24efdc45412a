//! The tasks of async components, which take turns in one store.
//!
//! A call hook sees each turn begin. From that, [`labels`] knows whose labels a sample gets, and
//! [`waits`] where each of the other tasks is waiting.

mod imports;
mod labels;
mod operations;
mod waits;

pub use self::labels::TaskLabels;
pub use self::waits::TaskWaits;
