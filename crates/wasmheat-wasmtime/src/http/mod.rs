//! Profiles of a running service: [`Pprof`] serves them, and [`Push`] sends them to Pyroscope.
//!
//! Both take in whatever runs inside [`Profiler::observe`](crate::Profiler::observe).

mod addresses;
mod client;
mod export;
mod fetch;
mod pprof;
mod push;
mod query;
mod quote;
mod render;
mod routes;
mod server;

pub use fetch::fetch;
pub use pprof::Pprof;
pub use push::{Push, PushCounts, Pusher};
