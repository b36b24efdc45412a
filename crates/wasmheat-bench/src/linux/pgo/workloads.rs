//! The programs, each with one input to train on and another to measure on.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wasmheat_rewrite::pgo::{Instrumentation, Instrumenter, Profile, Storage, Strategy};
use wasmtime::{Cache, Config, Engine, Instance, Linker, Module, Store};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtxBuilder};

use crate::linux::paired::thread_cpu;
use crate::linux::programs::{cache, root};

pub struct Workload {
    pub name: &'static str,
    /// Under the folder of `guests/build`.
    file: &'static str,
    /// The arguments of a run of some tenths of a second.
    training: &'static str,
    /// The arguments of a run of some tens of milliseconds.
    pub held_out: &'static str,
    pub is_dispatch_heavy: bool,
}

pub const ALL: [Workload; 11] = [
    Workload::new(
        "sqlite",
        "pgo/sqlite.wasm",
        "/inputs/orders.sql 40000",
        "/inputs/forum.sql 5000",
    ),
    Workload::new(
        "quickjs",
        "quickjs.wasm",
        "/scripts/workload.js 100",
        "/inputs/routes.js 10",
    ),
    Workload::new(
        "lua",
        "lua.wasm",
        "/scripts/workload.lua 150",
        "/inputs/routes.lua 15",
    ),
    Workload::new(
        "cpython",
        "cpython.wasm",
        "/scripts/workload.py 200",
        "/inputs/routes.py 10",
    ),
    Workload::new(
        "regex",
        "pgo/regex.wasm",
        "/inputs/prose.regex /documents/commonmark.md 60",
        "/inputs/code.regex /documents/commander.js 40",
    ),
    Workload::new(
        "json",
        "pgo/json.wasm",
        "/documents/media-types.json 100",
        "/documents/licenses.json 25",
    ),
    Workload::new(
        "markdown",
        "pgo/markdown.wasm",
        "/documents/commonmark.md 150",
        "/documents/commander.md 60",
    ),
    Workload::new(
        "brotli",
        "pgo/brotli.wasm",
        "/documents/commonmark.md 20",
        "/documents/commander.js 5",
    ),
    // Most applications of ExprTk have their formulas, and meet new data.
    Workload::new(
        "exprtk-data",
        "pgo/exprtk.wasm",
        "/inputs/formulas.txt -5 5 600",
        "/inputs/formulas.txt -0.7 11 220",
    )
    .dispatch_heavy(),
    Workload::new(
        "exprtk-formulas",
        "pgo/exprtk.wasm",
        "/inputs/formulas.txt -5 5 600",
        "/inputs/other-formulas.txt -0.7 11 160",
    )
    .dispatch_heavy(),
    Workload::new(
        "liquid",
        "pgo/liquid.wasm",
        "/inputs/types.liquid /documents/media-types.json 30",
        "/inputs/licenses.liquid /documents/licenses.json 10",
    )
    .dispatch_heavy(),
];

pub const ENVIRONMENT: [(&str, &str); 3] = [
    ("PYTHONHOME", "/python"),
    ("PYTHONHASHSEED", "1"),
    ("PYTHONUNBUFFERED", "1"),
];

pub struct Run {
    pub nanoseconds: u64,
    pub output: Vec<u8>,
    store: Store<WasiP1Ctx>,
    instance: Instance,
}

impl Workload {
    const fn new(
        name: &'static str,
        file: &'static str,
        training: &'static str,
        held_out: &'static str,
    ) -> Self {
        Self {
            name,
            file,
            training,
            held_out,
            is_dispatch_heavy: false,
        }
    }

    const fn dispatch_heavy(mut self) -> Self {
        self.is_dispatch_heavy = true;
        self
    }

    pub fn wasm(&self) -> Result<Vec<u8>> {
        std::fs::read(cache().join(self.file))
            .with_context(|| format!("{}: run guests/build and guests/pgo/build first", self.file))
    }

    pub fn train(&self, engine: &Engine, wasm: &[u8]) -> Result<Profile> {
        let instrumented = instrument(wasm, Storage::Memory)?;
        let Run {
            mut store,
            instance,
            ..
        } = self.run_with(&Module::new(engine, &instrumented)?, self.training)?;
        let read = instance.get_typed_func::<u32, u64>(&mut store, Instrumentation::READER)?;
        let instrumentation = Instrumentation::find(&instrumented)?.context("no counters")?;
        Ok(instrumentation.read(|_, counter| read.call(&mut store, counter).ok())?)
    }

    /// Runs it on the held-out input.
    pub fn run(&self, module: &Module) -> Result<Run> {
        self.run_with(module, self.held_out)
    }

    fn run_with(&self, module: &Module, arguments: &str) -> Result<Run> {
        let (mut wasi, output) = (WasiCtxBuilder::new(), MemoryOutputPipe::new(1 << 24));
        wasi.allow_blocking_current_thread(true)
            .stdout(output.clone())
            .inherit_stderr();
        wasi.arg(self.name)
            .args(&Vec::from_iter(arguments.split(' ')))
            .envs(&ENVIRONMENT);
        for (guest, host) in folders() {
            wasi.preopened_dir(host, guest, FsPerms::ReadWrite)?;
        }
        let mut store = Store::new(module.engine(), wasi.build_p1());
        let mut linker = Linker::new(module.engine());
        wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
        let instance = linker.instantiate(&mut store, module)?;
        let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;

        let before = thread_cpu();
        let result = start.call(&mut store, ());
        let nanoseconds = thread_cpu() - before;
        if let Err(error) = result {
            let status = error.downcast_ref::<I32Exit>().map(|exit| exit.0);
            ensure!(status == Some(0), "{} failed: {error:?}", self.name);
        }
        Ok(Run {
            nanoseconds,
            output: output.contents().into(),
            store,
            instance,
        })
    }
}

pub fn instrument(wasm: &[u8], storage: Storage) -> Result<Vec<u8>> {
    let mut instrumenter = Instrumenter::new();
    instrumenter.strategy(Strategy::Counters).storage(storage);
    Ok(instrumenter.instrument(wasm)?)
}

/// Wasmtime's defaults, unless it is to follow branch hints.
pub fn engine(follows_hints: bool) -> Result<Engine> {
    let mut config = Config::new();
    config
        .cache(Some(Cache::from_file(None)?))
        .wasm_branch_hinting(follows_hints);
    Ok(Engine::new(&config)?)
}

/// What the programs see, and where it is.
pub fn folders() -> [(&'static str, PathBuf); 4] {
    [
        ("/inputs", root().join("guests/pgo/inputs")),
        ("/scripts", root().join("guests/scripts")),
        ("/documents", cache().join("pgo")),
        ("/python", cache().join("cpython")),
    ]
}
