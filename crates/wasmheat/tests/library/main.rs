//! The library as an embedder uses it. The signal sampler's tests need Linux.

#[cfg(signal_sampler)]
mod asynchronous;
mod calls;
mod control;
mod differential;
mod epoch;
mod fuel;
#[cfg(signal_sampler)]
mod handler;
#[cfg(signal_sampler)]
mod heap;
#[cfg(signal_sampler)]
mod pulley;
#[cfg(target_os = "linux")]
mod python;
mod stacks;
mod support;
mod timeline;
#[cfg(signal_sampler)]
mod weights;
