//! The library as an embedder uses it. The signal sampler's tests need Linux.

#[cfg(target_os = "linux")]
mod asynchronous;
mod calls;
#[cfg(target_os = "linux")]
mod components;
mod control;
mod coverage;
mod differential;
mod epoch;
mod fuel;
#[cfg(target_os = "linux")]
mod handler;
mod heap;
#[cfg(target_os = "linux")]
mod history;
mod lean;
#[cfg(all(target_os = "linux", feature = "http"))]
mod live;
mod mistakes;
mod pgo;
#[cfg(target_os = "linux")]
mod pulley;
mod python;
mod removal;
#[cfg(target_os = "linux")]
mod soak;
#[cfg(target_os = "linux")]
mod stacks;
mod standalone;
mod support;
#[cfg(feature = "component-model-async")]
mod tasks;
mod timeline;
#[cfg(target_os = "linux")]
mod weights;
