//! The public API: choosing collectors, and recording with them.

#[cfg(all(test, signal_sampler, feature = "epoch", feature = "heap"))]
mod argument_root_tests;
mod backtrace;
mod builder;
mod mode;
mod profiler;
mod recording;
mod setup;
mod started;
mod subscription;
#[cfg(feature = "http")]
pub mod window;

pub use self::builder::Builder;
pub use self::mode::{Mode, Sampler};
pub use self::profiler::Profiler;
