//! The library as an embedder uses it. The signal sampler's tests need Linux.

#[cfg(signal_sampler)]
mod asynchronous;
mod calls;
#[cfg(signal_sampler)]
mod components;
mod control;
mod differential;
mod epoch;
mod fuel;
#[cfg(signal_sampler)]
mod handler;
mod heap;
#[cfg(all(signal_sampler, feature = "http"))]
mod live;
mod pgo;
#[cfg(signal_sampler)]
mod pulley;
#[cfg(signal_sampler)]
mod python;
mod removal;
#[cfg(signal_sampler)]
mod soak;
#[cfg(signal_sampler)]
mod stacks;
mod support;
mod timeline;
#[cfg(signal_sampler)]
mod weights;
