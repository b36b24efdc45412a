//! Profiles one call of a plugin that has an import of our own.
//!
//!     cargo run --release --example plugin

use wasmheat::{Profiler, Wasm};
use wasmtime::{Config, Engine, Linker, Module, Store};

const PLUGIN: &str = r#"(module
  (import "host" "checksum" (func $checksum (param i32) (result i32)))
  (func $collatz (param $n i32) (result i32) (local $steps i32)
    (loop $next
      (local.set $n (select
        (i32.add (i32.mul (local.get $n) (i32.const 3)) (i32.const 1))
        (i32.shr_u (local.get $n) (i32.const 1))
        (i32.and (local.get $n) (i32.const 1))))
      (local.set $steps (i32.add (local.get $steps) (i32.const 1)))
      (br_if $next (i32.gt_u (local.get $n) (i32.const 1))))
    (local.get $steps))
  (func $run (export "run") (param $n i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (call $checksum (i32.add (local.get $sum) (call $collatz (local.get $n)))))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum)))"#;

fn main() -> anyhow::Result<()> {
    let builder = Profiler::builder().label("plugin", "collatz");
    let mut config = Config::new();
    builder.configure(&mut config);
    let engine = Engine::new(&config)?;
    let mut linker = Linker::new(&engine);
    linker.func_wrap("host", "checksum", |value: u32| value % 65_521)?;

    let wasm = Wasm::from_bytes("plugin.wat", PLUGIN)?;
    let module = Module::new(&engine, wasm.bytes())?;
    let mut store = Store::new(&engine, ());

    let profiler = builder.build()?;
    profiler.add_module(&module, &wasm)?;
    let (sum, profile) = profiler.profile(&mut store, |store| {
        let instance = linker.instantiate(&mut *store, &module)?;
        let run = instance.get_typed_func::<u32, u32>(&mut *store, "run")?;
        run.call(store, 1_000_000)
    })?;

    println!("the plugin returned {}", sum?);
    profile.write(wasmheat::profile::Format::Collapsed, std::io::stdout())?;
    profile
        .notes
        .iter()
        .for_each(|note| eprintln!("note: {note}"));
    Ok(())
}
