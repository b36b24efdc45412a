//! Counts the fuel of each line of a tenant, in a host that loads precompiled modules into a pool
//! and has deadlines of its own.
//!
//!     cargo run --release --example tenants

use anyhow::Context;
use wasmheat::standalone::{Instrumenter, MEMORY_EXPORT, Resolver, dump_of_memory};
use wasmheat::{Event, Wasm};
use wasmtime::{Config, Engine, Instance, Module, PoolingAllocationConfig, Store};

const TENANT: &str = r#"(module (memory 1)
  (func $checksum (param $length i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $length))))
      (br_if $next (local.tee $length (i32.sub (local.get $length) (i32.const 1)))))
    (local.get $sum))
  (func $handle (export "handle") (param $length i32) (result i32)
    (call $checksum (local.get $length))))"#;

fn main() -> anyhow::Result<()> {
    let mut config = Config::new();
    config.epoch_interruption(true);

    // Where modules are built.
    let wasm = Wasm::from_bytes("tenant.wat", TENANT)?;
    let probed = Instrumenter::new(Event::Fuel).instrument(&wasm)?;
    let precompiled = Engine::new(&config)?.precompile_module(&probed)?;

    // Where they run. The probes have a memory of their own.
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(20).max_memories_per_module(2);
    let engine = Engine::new(config.allocation_strategy(pool))?;
    // SAFETY: Wasmtime has just written these bytes.
    #[allow(unsafe_code)]
    let module = unsafe { Module::deserialize(&engine, precompiled)? };
    let mut resolver = Resolver::new([wasm]);
    for length in [100, 2000, 30_000] {
        let mut store = Store::new(&engine, ());
        store.set_epoch_deadline(10);
        let instance = Instance::new(&mut store, &module, &[])?;
        let handle = instance.get_typed_func::<u32, u32>(&mut store, "handle")?;
        handle.call(&mut store, length)?;
        let memory = instance.get_memory(&mut store, MEMORY_EXPORT);
        resolver.add(&dump_of_memory(memory.context("no probes")?.data(&store))?)?;
    }

    let format = wasmheat::profile::Format::Collapsed;
    Ok(resolver.profile()?.write(format, std::io::stdout())?)
}
