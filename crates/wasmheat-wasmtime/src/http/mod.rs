//! Profiles of a running service: [`Pprof`] serves them, and [`Push`] sends them to Pyroscope.
//!
//! Both take in whatever runs inside [`Profiler::observe`](crate::Profiler::observe).

mod addresses;
mod export;
mod pprof;
mod push;
mod query;
mod render;
mod routes;
mod server;

pub use pprof::Pprof;
pub use push::{Push, PushCounts, Pusher};
