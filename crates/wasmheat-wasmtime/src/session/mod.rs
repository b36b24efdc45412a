//! The public API: choosing collectors, and recording with them.

mod builder;
mod mode;
mod profiler;
mod recording;
mod setup;
mod subscription;
#[cfg(feature = "http")]
pub mod window;

pub use self::builder::Builder;
pub use self::mode::{Mode, Sampler};
pub use self::profiler::Profiler;
