//! An accurate, nearly free profiler for WebAssembly on [Wasmtime](wasmtime).
//!
//! Keep your own `Engine`, `Linker` and imports. Let a [`Builder`] configure the engine, tell the
//! [`Profiler`] which wasm your module came from, and run the guest inside [`Profiler::profile`]:
//!
//! ```
//! use wasmheat::{Profiler, Wasm};
//! use wasmtime::{Config, Engine, Instance, Module, Store};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (path, output) = (&folder.path().join("plugin.wat"), &folder.path().join("cpu.pb.gz"));
//! # std::fs::write(path, r#"(module (func $start) (start $start)
//! #     (func (export "run") (result i32) (i32.const 42)))"#)?;
//! # // The epoch sampler is the default outside Linux.
//! # for sampler in [None, Some(wasmheat::Sampler::Epoch)] {
//! let (builder, mut config) = (Profiler::builder().frequency(1000), Config::new());
//! # let builder = sampler.into_iter().fold(builder, wasmheat::Builder::sampler);
//! builder.configure(&mut config);
//! let (engine, profiler) = (Engine::new(&config)?, builder.build()?);
//!
//! let wasm = Wasm::from_file(path)?;
//! let module = Module::new(&engine, wasm.bytes())?;
//! profiler.add_module(&module, &wasm)?;
//!
//! let (answer, profile) = profiler.profile(&mut Store::new(&engine, ()), |store| {
//!     let instance = Instance::new(&mut *store, &module, &[])?;
//!     instance.get_typed_func::<(), i32>(&mut *store, "run")?.call(store, ())
//! })?;
//! profile.save(output)?;
//! # assert_eq!(answer?, 42);
//! # }
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! A long-running host wraps its calls in [`Profiler::observe`] instead, and records when it
//! likes, from any thread, with [`Profiler::start`], [`Profiler::snapshot`] and
//! [`Profiler::stop`]. Both ways have an `_async` form.
//!
//! [`Event::Fuel`], [`Event::Calls`] and [`Event::Coverage`] are exact, as probes count inside the
//! guest. For those and for [`Event::Heap`], compile with [`Profiler::compile_module`].
//! [`HeapSummary`] sums a profile of the heap up.
//!
//! [`standalone`] counts fuel, coverage or the heap where a [`Profiler`] cannot add its probes: in
//! precompiled modules, on another engine, or for fuel and coverage with the pooling allocator.
//!
//! A [`Profile`]'s `notes` say what was lost, cut or unknown. Show them to whoever reads it.
//!
//! This crate has everything, and turns on much of Wasmtime. For less, depend on
//! `wasmheat-wasmtime`, which has the same API behind features.

pub use wasmheat_profile::{self as profile, Profile};
#[cfg(feature = "http")]
#[doc(inline)]
pub use wasmheat_wasmtime::http;
#[doc(inline)]
pub use wasmheat_wasmtime::{
    Allocations, Builder, Error, Event, HeapSummary, Mode, Profiler, Sampler, Wasm, pgo, standalone,
};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
