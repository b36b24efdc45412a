//! Profiles of a running service: [`Pprof`] serves them, and [`Push`] sends them to Pyroscope.
//!
//! Both take in whatever runs inside [`Profiler::observe`](crate::Profiler::observe).

mod catalogue;
mod pprof;
mod push;
mod query;
mod server;

pub use pprof::Pprof;
pub use push::{Push, PushCounts, Pusher};
