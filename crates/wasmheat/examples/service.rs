//! Records one wall-clock profile of many async requests, from a thread that runs none of them.
//!
//!     cargo run --release --example service

use std::time::Duration;

use wasmheat::{Event, Profiler, Wasm};
use wasmtime::{Config, Engine, InstancePre, Linker, Module, Store};

const HANDLER: &str = r#"(module
  (import "database" "query" (func $query))
  (func $render (local $left i32)
    (local.set $left (i32.const 5000000))
    (loop $next (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
  (func $handle (export "handle") (call $query) (call $render)))"#;

fn main() -> anyhow::Result<()> {
    let builder = Profiler::builder().event(Event::Wall);
    let mut config = Config::new();
    builder.configure(&mut config);
    let engine = Engine::new(&config)?;
    let mut linker = Linker::new(&engine);
    linker.func_wrap_async("database", "query", |_, ()| {
        Box::new(tokio::time::sleep(Duration::from_millis(5)))
    })?;

    let wasm = Wasm::from_bytes("handler.wat", HANDLER)?;
    let module = Module::new(&engine, wasm.bytes())?;
    let profiler = builder.build()?;
    profiler.add_module(&module, &wasm)?;

    let runtime = tokio::runtime::Runtime::new()?;
    for _ in 0..3 {
        runtime.spawn(serve(profiler.clone(), linker.instantiate_pre(&module)?));
    }

    profiler.start()?;
    std::thread::sleep(Duration::from_millis(500));
    println!("{} samples so far", profiler.snapshot()?.total(0));
    std::thread::sleep(Duration::from_millis(500));
    let profile = profiler.stop()?;
    profile.write(wasmheat::profile::Format::Collapsed, std::io::stdout())?;
    Ok(())
}

async fn serve(profiler: Profiler, handler: InstancePre<()>) -> anyhow::Result<()> {
    loop {
        let mut store = Store::new(handler.module().engine(), ());
        let request = async |store: &mut Store<()>| {
            let instance = handler.instantiate_async(&mut *store).await?;
            let handle = instance.get_typed_func::<(), ()>(&mut *store, "handle")?;
            handle.call_async(store, ()).await
        };
        profiler.observe_async(&mut store, request).await??;
    }
}
