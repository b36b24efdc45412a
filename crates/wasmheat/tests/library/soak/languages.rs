//! Real Go and Python guests with a store a request, so that instances are freed all the time and
//! new stores take the addresses of old ones.

use std::time::Instant;

use wasmheat::{Profiler, Wasm};
use wasmtime::{Cache, CacheConfig, Config, Engine, InstancePre, Linker, Module, Store};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::support::{by_stack, only_label};

/// Each names the function that it works in after its argument.
const SCRIPT: &str = "import sys
exec(f'def {sys.argv[1]}(): return sum(i * i for i in range(100000))\\nprint({sys.argv[1]}())')";

/// A guest, its arguments, and the function that only this request runs.
const REQUESTS: [(usize, &[&str], &str); 4] = [
    (0, &["go", "split", "20"], "main.split"),
    (0, &["go", "stacks", "300"], "main.witness"),
    (1, &["python", "-S", "-B", "-c", SCRIPT, "one"], "one"),
    (1, &["python", "-S", "-B", "-c", SCRIPT, "other"], "other"),
];

fn built(name: &str) -> String {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/guests");
    let folder = std::env::var("WASMHEAT_GUESTS").unwrap_or(default.to_owned());
    format!("{folder}/{name}")
}

fn load(engine: &Engine, profiler: &Profiler, name: &str) -> InstancePre<WasiP1Ctx> {
    let wasm = Wasm::from_file(built(name)).expect("run guests/build");
    let module = Module::new(engine, wasm.bytes()).unwrap();
    profiler.add_module(&module, &wasm).unwrap();
    let mut linker = Linker::new(engine);
    p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
    linker.instantiate_pre(&module).unwrap()
}

/// The guest's output. Only Go leaves by `proc_exit`.
fn serve(profiler: &Profiler, guest: &InstancePre<WasiP1Ctx>, arguments: &[&str]) -> Vec<u8> {
    let (output, mut wasi) = (MemoryOutputPipe::new(1 << 20), WasiCtxBuilder::new());
    wasi.args(arguments).stdout(output.clone());
    wasi.env("PYTHONHOME", "/python");
    (wasi.preopened_dir(built("cpython"), "/python", FsPerms::ReadOnly)).unwrap();
    let work = |store: &mut Store<WasiP1Ctx>| {
        let instance = guest.instantiate(&mut *store)?;
        let start = instance.get_typed_func::<(), ()>(&mut *store, "_start")?;
        start.call(store, ())
    };
    let mut store = Store::new(guest.module().engine(), wasi.build_p1());
    if let Err(cause) = profiler.observe(&mut store, work).unwrap() {
        assert_eq!(cause.downcast::<wasmtime_wasi::I32Exit>().unwrap().0, 0);
    }
    output.contents().to_vec()
}

#[test]
#[ignore = "needs guests/build"]
fn each_request_has_its_own_output_and_its_own_stacks() {
    let (mut config, mut cache) = (Config::new(), CacheConfig::new());
    cache.with_directory(concat!(env!("CARGO_TARGET_TMPDIR"), "/soak"));
    let engine = Engine::new(config.cache(Some(Cache::new(cache).unwrap()))).unwrap();
    let profiler = Profiler::builder().frequency(10_000).build().unwrap();
    let guests = ["go-1.26.wasm", "cpython.wasm"].map(|name| load(&engine, &profiler, name));
    let expected =
        REQUESTS.map(|(guest, arguments, _)| serve(&profiler, &guests[guest], arguments));

    profiler.start().unwrap();
    let end = Instant::now() + super::length();
    let requests = || {
        let mut order = [0, 1, 2, 3];
        loop {
            fastrand::shuffle(&mut order);
            for position in order {
                let (guest, arguments, function) = REQUESTS[position];
                let profiler = profiler.labelled(&[("function", function)]);
                assert_eq!(
                    serve(&profiler, &guests[guest], arguments),
                    expected[position]
                );
            }
            if Instant::now() > end {
                break;
            }
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(requests))));

    let (profile, mut seen) = (profiler.stop().unwrap(), [0; REQUESTS.len()]);
    for sample in profile.samples() {
        let names = profile.stack_names(sample.stack);
        for (count, (.., function)) in seen.iter_mut().zip(REQUESTS) {
            if names.contains(&function) {
                assert_eq!(only_label(&profile, &sample), function);
                *count += sample.values[0];
            }
        }
    }
    let stacks = by_stack(&profile, 0);
    let failed = stacks
        .iter()
        .filter(|(stack, _)| stack.starts_with("[failed walk]"));
    let (failed, samples) = (
        failed.map(|(_, count)| count).sum::<i64>(),
        profile.total(0),
    );
    println!("{samples} samples, {seen:?} in the requests' own functions, {failed} failed walks");
    assert!(seen.iter().all(|count| *count > 50) && failed * 50 < samples);
}
