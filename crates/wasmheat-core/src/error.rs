//! The one error of the library.

use std::io;
use std::path::PathBuf;

/// Why profiling could not be set up or controlled. The guest's own errors never appear here.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings of the profiler or the engine do not allow what was asked.
    #[error("{0}")]
    Settings(String),
    /// A module's file could not be read.
    #[error("cannot read {}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        source: io::Error,
    },
    /// A module, or the file of its symbols, cannot be used.
    #[error("cannot use {name}: {reason}")]
    Wasm {
        /// The module's name or path.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A dump of a standalone module cannot be used.
    #[error("{0}")]
    Dump(String),
    /// `Profiler::start` was called during a recording.
    #[error("the profiler is already recording; stop it first, or take a snapshot")]
    AlreadyStarted,
    /// There is no recording to stop or to take a snapshot of.
    #[error("the profiler is not recording; start it first")]
    NotStarted,
    /// The profiler was not set up for the kind of profile that was asked of it.
    #[error("{0}")]
    Unavailable(String),
    /// The system refused a timer, a thread or a signal handler.
    #[error("cannot {action}")]
    System {
        /// What was tried.
        action: &'static str,
        /// What the system reported.
        source: io::Error,
    },
}
