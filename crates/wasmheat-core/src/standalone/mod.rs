//! Exact fuel, heap and coverage on any engine, with no help from the host.
//!
//! An [`Instrumenter`] writes a standard module with the same imports, which counts by itself. At any
//! time, the host takes a *dump* of an instance, with [`dump_of_calls`] or [`dump_of_memory`]. A
//! [`Resolver`] turns dumps into a profile.
//!
//! ```
//! # use wasmheat_core::{error::Error, event::Event, standalone, wasm::Wasm};
//! use standalone::{Instrumenter, Resolver};
//!
//! let wasm = Wasm::from_bytes("plugin", r#"(module (func (export "run") (drop (i32.const 1))))"#)?;
//! let probed = Instrumenter::new(Event::Fuel).instrument(&wasm)?;
//!
//! let engine = wasmi::Engine::default();
//! let mut store = wasmi::Store::new(&engine, ());
//! let instance = wasmi::Instance::new(&mut store, &wasmi::Module::new(&engine, probed)?, &[])?;
//! instance.get_typed_func::<(), ()>(&store, "run")?.call(&mut store, ())?;
//! let export = instance.get_typed_func::<u32, u64>(&store, standalone::DUMP_EXPORT)?;
//! let dump = standalone::dump_of_calls(|position| export.call(&mut store, position))?;
//!
//! let mut resolver = Resolver::new([wasm]);
//! resolver.add(&dump)?;
//! let profile = resolver.profile()?;
//! assert_eq!(profile.total(profile.default_sample_type()), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dump;
mod heap;
mod instrumenter;
mod manifest;
mod module;
mod resolver;

pub use wasmheat_rewrite::pgo::Storage;
pub use wasmheat_rewrite::standalone::DumpTo;
pub use wasmheat_rewrite::standalone::abi::{DUMP_EXPORT, MEMORY_EXPORT};

pub use self::dump::{dump_of_calls, dump_of_memory};
pub use self::instrumenter::Instrumenter;
pub use self::resolver::Resolver;
