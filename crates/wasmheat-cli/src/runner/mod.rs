//! Running a guest under the profiler, for `run`, `serve` and `pgo`.

pub mod ending;
pub mod guest;
pub mod live;
pub mod misplaced;
pub mod options;
pub mod outcome;
pub mod session;
pub mod supervise;
