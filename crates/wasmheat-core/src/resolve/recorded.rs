//! What is handed in to be resolved.

use std::time::Duration;

use crate::coverage::RawCoverage;
use crate::heap::{self, Levels, RawHeap};
use crate::raw::{NodeId, RawProfile};

/// A stack, and for allocations the limit of their size.
pub(crate) type Key = (NodeId, Option<u64>);

/// What the collectors of one recording yield.
#[derive(Default)]
pub struct Recorded {
    /// The stacks of [`Options::event`](super::Options::event).
    pub stacks: Option<RawProfile>,
    /// The heap, alone or beside those.
    pub heap: Option<RawHeap>,
    /// The counters of coverage, which comes alone.
    pub coverage: Option<RawCoverage>,
    /// How those came about over time. It may be empty.
    pub history: Vec<RawSlice>,
    /// What the host frames of the stacks stand for.
    pub host_functions: Vec<HostFunction>,
}

/// A native function of the host.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HostFunction {
    /// Demangled.
    pub name: String,
    /// The file name of its executable or library.
    pub binary: String,
}

/// One slice, in terms of the last reading.
pub struct RawSlice {
    pub(crate) end: Duration,
    pub(crate) levels: Option<Levels>,
    pub(crate) stacks: Vec<(Key, [i64; 2])>,
    pub(crate) heap: Vec<(Key, [i64; heap::COLUMNS])>,
}

impl From<RawProfile> for Recorded {
    fn from(stacks: RawProfile) -> Self {
        Self {
            stacks: Some(stacks),
            ..Self::default()
        }
    }
}
