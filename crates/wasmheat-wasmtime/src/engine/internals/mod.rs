//! All that wasmheat knows of Wasmtime beyond its public API.
//!
//! A release of Wasmtime may change any of it. So no layout is used before [`self_check`] has
//! tried it on the running engine, and a part that fails turns its feature off with a message. Only
//! the rules of `fuel` are left to tests, as nothing is read by them.

#[cfg(feature = "exact")]
pub mod clock;
pub mod context;
#[cfg(feature = "exact")]
pub mod fuel;
pub mod image;
pub mod instances;
#[cfg(feature = "cranelift")]
pub mod patch;
#[cfg(feature = "exact")]
pub mod probe_memory;
pub mod prologues;
#[cfg(feature = "pulley")]
pub mod pulley;
pub mod self_check;
#[cfg(feature = "heap")]
pub mod trampolines;
