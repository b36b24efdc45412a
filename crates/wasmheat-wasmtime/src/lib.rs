//! The inside of the crate `wasmheat`, which documents its use.
//!
//! That crate turns on every feature of this one, and with them much of Wasmtime. A host that
//! wants less depends on this crate instead, and has the same API for the features that it names:
//!
//! | Feature | Adds | Needs of Wasmtime |
//! |---|---|---|
//! | none | The signal sampler, for modules that are already compiled | `runtime`, `std` |
//! | `component-model` | Components | `component-model` |
//! | `component-model-async` | Labels and waits for each task of an async component | `component-model-async`, `call-hook` |
//! | `cranelift` | `Profiler::compile_module` | `cranelift` |
//! | `epoch` | The epoch sampler, which is the only one outside Linux | `call-hook`, `async` |
//! | `exact` | Exact fuel and calls | `cranelift`, `call-hook`, `async`, `pooling-allocator` |
//! | `heap` | Heap profiles | `cranelift` |
//! | `pulley` | The signal sampler for Pulley | `cranelift`, `profile-pulley`, `async` |
//! | `http` | The module `http` | |
// The parts that a platform or a feature leaves out are the only users of some others.
#![cfg_attr(
    not(all(
        signal_sampler,
        feature = "component-model-async",
        feature = "epoch",
        feature = "exact",
        feature = "heap",
        feature = "http",
        feature = "pulley"
    )),
    allow(unused)
)]

// Each of these uses only the ones before it.
mod platform;

mod engine;

mod unwind;

mod collect;

mod session;

#[cfg(feature = "http")]
pub mod http;

pub use session::{Builder, Mode, Profiler, Sampler};
#[doc(inline)]
pub use wasmheat_core::{error::Error, event::Event, standalone, wasm::Wasm};
pub use wasmheat_profile::{self as profile, Profile};
#[doc(inline)]
pub use wasmheat_profile::{Allocations, HeapSummary};

/// Profile-guided optimization. All but `CounterMemories` needs no engine, and is also in the crate
/// `wasmheat-rewrite`.
pub mod pgo {
    pub use wasmheat_rewrite::pgo::*;

    #[cfg(feature = "exact")]
    pub use crate::collect::exact::CounterMemories;
}
