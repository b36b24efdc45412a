//! The collectors, which turn a running guest into raw stacks. Each has a folder, and none uses
//! another.
//!
//! A collector has three parts, one for each length of life:
//!
//! - A [`CollectorFactory`] lives as long as its profiler, and prepares engines and code.
//! - A [`Collector`] belongs to one recording, and holds what has been collected.
//! - An [`Observation`] lasts for one call of `observe`, and is wrapped around the guest.
//!
//! Of the collectors that a mode has, at most one puts probes in guests, one yields the stacks of the
//! profiler's own event, and one the heap. Any other stands by, for clients that ask for its event.

#[cfg(feature = "epoch")]
pub mod epoch;
#[cfg(feature = "exact")]
pub mod exact;
#[cfg(feature = "heap")]
pub mod heap;
mod labels;
mod schedule;
mod scope;
pub mod settings;
#[cfg(signal_sampler)]
pub mod signal;
#[cfg_attr(not(feature = "component-model-async"), path = "tasks/absent.rs")]
pub mod tasks;
mod waits;
mod worker;

use std::sync::Arc;
use std::task::{Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::heap::Levels;
use wasmheat_core::resolve::Recorded;
use wasmheat_core::wasm::Wasm;
use wasmtime::{Config, Engine};

pub use self::labels::Labelling;
pub use self::worker::Worker;
use crate::engine::compiled::Compiled;
use crate::engine::store::AnyStore;
#[cfg(feature = "store-hooks")]
use crate::engine::store::CallHook;

pub trait CollectorFactory: Send + Sync {
    /// Turns on what the collectors need of an engine.
    fn configure(&self, _config: &mut Config) {}

    /// Compiles `wasm` with probes and adds it to the guests. `None` if it needs no probes.
    fn compile(&self, _engine: &Engine, _wasm: &Wasm) -> Option<Result<Compiled, Error>> {
        None
    }

    /// Drops what it knows of the guests that have been let go.
    fn forget_removed(&self) {}

    fn collector(self: Arc<Self>, extent: Extent) -> Arc<dyn Collector>;
}

/// What a recording takes in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// One call of `profile`, from its start to its end.
    Closure,
    /// All calls of `observe`. It may start or stop in the middle of one.
    Profiler,
}

/// `start` and `stop` are called strictly in turn, on any thread, during observations too.
pub trait Collector: Send + Sync {
    fn observe(
        self: Arc<Self>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Box<dyn Observation>, Error>;

    /// Begins with nothing recorded. The worker, if any, is dropped before `stop`.
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error>;

    fn snapshot(&self) -> Recorded;

    fn stop(&self) -> Recorded;

    /// How full the heap has been since these were last taken. They start afresh if `is_taken`.
    fn levels(&self, _is_taken: bool) -> Option<Levels> {
        None
    }

    /// Tells a collector that stands by that something now exists which can start it.
    fn expect_start(&self) {}
}

/// Runs the host's closure, with no waker, or polls its future once.
pub type Work<'a> = &'a mut dyn FnMut(Option<&Waker>) -> Poll<()>;

pub trait Observation: Send + Sync {
    /// Calls `work` once, on this thread, and passes it `waker` or one that wraps it.
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()>;

    /// What it needs of the store's call hook. It is asked once, before the first `run`.
    #[cfg(feature = "store-hooks")]
    fn call_hooks(&self) -> Vec<CallHook> {
        Vec::new()
    }

    /// Undoes what `observe` did to the store. It is called however the work has ended.
    fn finish(&mut self, _store: &mut dyn AnyStore) {}
}
