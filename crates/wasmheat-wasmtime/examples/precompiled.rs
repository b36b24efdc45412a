//! A host with no compiler, which samples a module that was compiled elsewhere.
//!
//! Compile it with only the wasm features that this host has, and then:
//!
//!     cargo run -p wasmheat-wasmtime --example precompiled app.wasm app.cwasm EXPORT
#![allow(unsafe_code)]

use wasmheat_wasmtime::profile::Format;
use wasmheat_wasmtime::{Profiler, Wasm};
use wasmtime::{Engine, Instance, Module, Store, bail};

fn main() -> wasmtime::Result<()> {
    let [_, original, compiled, export] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: precompiled WASM CWASM EXPORT");
    };
    let engine = Engine::default();
    // SAFETY: The user vouches that Wasmtime has made this file.
    let module = unsafe { Module::deserialize_file(&engine, compiled) }?;
    let profiler = Profiler::builder().build()?;
    profiler.add_module(&module, &Wasm::from_file(original)?)?;

    let (result, profile) = profiler.profile(&mut Store::new(&engine, ()), |store| {
        let instance = Instance::new(&mut *store, &module, &[])?;
        let run = instance.get_typed_func::<(), ()>(&mut *store, export)?;
        run.call(store, ())
    })?;
    profile.write(Format::Collapsed, std::io::stdout())?;
    result
}
