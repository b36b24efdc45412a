//! The programs, each with one input to train on and another to measure on.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wasmheat_rewrite::pgo::{Instrumentation, Instrumenter, Profile, Storage, Strategy};
use wasmtime::{
    Cache, Config, Engine, Extern, ExternRef, ExternType, Func, Global, Instance, Linker, Module,
    Store, Tag, Val,
};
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
    pub group: Group,
}

/// The programs that share a geometric mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    FirstEight,
    VirtualCalls,
    Go,
    Asyncify,
    /// No constant of the optimizer may be tuned on these.
    Untuned,
}

impl Group {
    pub const MEANS: [(Self, &str); 3] = [
        (Self::FirstEight, "the first eight"),
        (Self::Go, "Go"),
        (Self::Untuned, "the last six"),
    ];
}

pub const ALL: [Workload; 21] = [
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
    .within(Group::VirtualCalls),
    Workload::new(
        "exprtk-formulas",
        "pgo/exprtk.wasm",
        "/inputs/formulas.txt -5 5 600",
        "/inputs/other-formulas.txt -0.7 11 160",
    )
    .within(Group::VirtualCalls),
    Workload::new(
        "liquid",
        "pgo/liquid.wasm",
        "/inputs/types.liquid /documents/media-types.json 30",
        "/inputs/licenses.liquid /documents/licenses.json 10",
    )
    .within(Group::VirtualCalls),
    Workload::new(
        "esbuild",
        "esbuild.wasm",
        "--minify --target=es2017 /lodash.js",
        "--minify --target=es2017 /commander.js",
    )
    .within(Group::Go),
    Workload::new(
        "go-text",
        "pgo/go-text.wasm",
        "/documents/media-types.json 10",
        "/documents/licenses.json 2",
    )
    .within(Group::Go),
    Workload::new(
        "go-syntax",
        "pgo/go-syntax.wasm",
        "/documents/server.go.txt 8",
        "/documents/float.go.txt 3",
    )
    .within(Group::Go),
    Workload::new(
        "ruby",
        "pgo/ruby.wasm",
        "--disable-gems -e0 /inputs/records.rb 300",
        "--disable-gems -e0 /inputs/routes.rb 15",
    )
    .within(Group::Asyncify),
    Workload::new(
        "sort",
        "pgo/sort.wasm",
        "/documents/commonmark.md 30",
        "/documents/commander.js 15",
    )
    .within(Group::Untuned),
    Workload::new(
        "hashing",
        "pgo/hashing.wasm",
        "/documents/commonmark.md 30",
        "/documents/commander.js 15",
    )
    .within(Group::Untuned),
    Workload::new("numbers", "pgo/numbers.wasm", "3000 3000", "1500 1500").within(Group::Untuned),
    Workload::new(
        "zstd",
        "pgo/zstd.wasm",
        "/documents/commonmark.md 80",
        "/documents/commander.js 25",
    )
    .within(Group::Untuned),
    Workload::new("physics", "pgo/physics.wasm", "300 3 400", "150 6 150").within(Group::Untuned),
    Workload::new("trees", "pgo/trees.wasm", "8 200", "6 150").within(Group::Untuned),
];

pub const ENVIRONMENT: [(&str, &str); 3] = [
    ("PYTHONHOME", "/python"),
    ("PYTHONHASHSEED", "1"),
    ("PYTHONUNBUFFERED", "1"),
];

pub struct Run {
    pub nanoseconds: u64,
    pub fuel: u64,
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
            group: Group::FirstEight,
        }
    }

    const fn within(mut self, group: Group) -> Self {
        self.group = group;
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
        } = self.run_training(&Module::new(engine, &instrumented)?)?;
        let read = instance.get_typed_func::<u32, u64>(&mut store, Instrumentation::READER)?;
        let instrumentation = Instrumentation::find(&instrumented)?.context("no counters")?;
        Ok(instrumentation.read(|_, counter| read.call(&mut store, counter).ok())?)
    }

    /// Runs it on the held-out input.
    pub fn run(&self, module: &Module) -> Result<Run> {
        self.run_with(module, self.held_out)
    }

    pub fn run_training(&self, module: &Module) -> Result<Run> {
        self.run_with(module, self.training)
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
        stub_javascript(&mut linker, &mut store, module)?;
        // Without metering this fails, and no fuel is reported.
        let is_metered = store.set_fuel(u64::MAX).is_ok();
        let instance = linker.instantiate(&mut store, module)?;
        // A module that is no command has an export `run`, whose result stands for its output.
        let (entry, values, mut results) = match instance.get_func(&mut store, "run") {
            Some(run) => {
                let values = arguments.split(' ').map(|word| Ok(Val::I32(word.parse()?)));
                (Some(run), values.collect::<Result<_>>()?, vec![Val::I32(0)])
            }
            None => (
                instance.get_func(&mut store, "_start"),
                Vec::new(),
                Vec::new(),
            ),
        };
        let entry = entry.context("it has no entry")?;

        let before = thread_cpu();
        let result = entry.call(&mut store, &values, &mut results);
        let nanoseconds = thread_cpu() - before;
        if let Err(error) = result {
            let status = error.downcast_ref::<I32Exit>().map(|exit| exit.0);
            ensure!(status == Some(0), "{} failed: {error:?}", self.name);
        }
        Ok(Run {
            nanoseconds,
            fuel: if is_metered {
                u64::MAX - store.get_fuel()?
            } else {
                0
            },
            output: [&output.contents(), format!("{results:?}").as_bytes()].concat(),
            store,
            instance,
        })
    }
}

/// Ruby and Dart import functions and strings of JavaScript, whose values do not matter here.
fn stub_javascript(
    linker: &mut Linker<WasiP1Ctx>,
    store: &mut Store<WasiP1Ctx>,
    module: &Module,
) -> Result<()> {
    linker.allow_shadowing(true);
    for import in module
        .imports()
        .filter(|it| !it.module().starts_with("wasi"))
    {
        let text = Val::from(ExternRef::new(&mut *store, ())?);
        let stub: Extern = match import.ty() {
            ExternType::Global(ty) => Global::new(&mut *store, ty, text)?.into(),
            ExternType::Func(ty) => {
                let zeros = Vec::from_iter(
                    ty.results()
                        .map(|ty| Val::default_for_ty(&ty).unwrap_or(text)),
                );
                let stub = Func::new(&mut *store, ty, move |_, _, results| {
                    results.copy_from_slice(&zeros);
                    Ok(())
                });
                stub.into()
            }
            ExternType::Tag(ty) => Tag::new(&mut *store, &ty)?.into(),
            _ => continue,
        };
        linker.define(&*store, import.module(), import.name(), stub)?;
    }
    Ok(())
}

pub fn instrument(wasm: &[u8], storage: Storage) -> Result<Vec<u8>> {
    let mut instrumenter = Instrumenter::new();
    instrumenter.strategy(Strategy::Counters).storage(storage);
    Ok(instrumenter.instrument(wasm)?)
}

/// Wasmtime's defaults, but for what `adjust` changes.
pub fn engine(adjust: impl FnOnce(&mut Config) -> &mut Config) -> Result<Engine> {
    Ok(Engine::new(adjust(
        Config::new().cache(Some(Cache::from_file(None)?)),
    ))?)
}

/// What the programs see, and where it is.
pub fn folders() -> [(&'static str, PathBuf); 5] {
    [
        ("/inputs", root().join("guests/pgo/inputs")),
        ("/scripts", root().join("guests/scripts")),
        ("/documents", cache().join("pgo")),
        // esbuild reads each folder above its input.
        ("/", cache().join("pgo")),
        ("/python", cache().join("cpython")),
    ]
}
