//! The programs that are measured, and how they are run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasmheat::{Builder, Profiler, Wasm};
use wasmparser::{Parser, Payload};
use wasmtime::{Cache, Config, Engine, GuestProfiler, Linker, Module, Store, TypedFunc};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtxBuilder};

use super::Options;
use super::node::Wasi;
use super::paired::thread_cpu;

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    source: Source,
    script: Option<&'static str>,
    /// The argument that makes a run last some tens of milliseconds.
    size: u32,
}

#[derive(Clone, Copy)]
enum Source {
    /// `NAME.wasm`, from `guests/build`.
    Built,
    Text(&'static str),
}

pub const REAL: [Program; 8] = [
    Program::built("sqlite", None, 3000),
    Program::built("quickjs", Some("workload.js"), 8),
    Program::built("lua", Some("workload.lua"), 12),
    Program::built("cpython", Some("workload.py"), 6),
    Program::built("regex", None, 40),
    Program::built("json", None, 30),
    Program::built("markdown", None, 40),
    Program::built("brotli", None, 150),
];

impl Program {
    pub const fn built(name: &'static str, script: Option<&'static str>, size: u32) -> Self {
        Self {
            name,
            source: Source::Built,
            script,
            size,
        }
    }

    pub const fn text(name: &'static str, text: &'static str) -> Self {
        Self {
            name,
            source: Source::Text(text),
            script: None,
            size: 0,
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let program = REAL.into_iter().find(|program| program.name == name);
        program.with_context(|| format!("no program is called {name}"))
    }

    pub fn wasm(&self) -> Result<Wasm> {
        match self.source {
            Source::Text(text) => Ok(Wasm::from_bytes(self.name, text)?),
            Source::Built => Wasm::from_file(cache().join(format!("{}.wasm", self.name)))
                .context("run guests/build first"),
        }
    }

    /// What one of [`REAL`] is given. `scale` multiplies its work.
    pub fn wasi(&self, scale: u32) -> Wasi {
        let script = self.script.map(|script| format!("/scripts/{script}"));
        let arguments = [self.name.to_owned()].into_iter().chain(script);
        let mut wasi = Wasi {
            arguments: arguments.chain([(self.size * scale).to_string()]).collect(),
            environment: BTreeMap::new(),
            folders: [("/scripts", root().join("guests/scripts"))].into(),
        };
        if self.name == "cpython" {
            wasi.folders.insert("/python", cache().join("cpython"));
            wasi.environment.insert("PYTHONHOME", "/python");
        }
        wasi
    }

    /// The same, as what follows `wasmheat run`.
    pub fn command_line(&self, scale: u32) -> Vec<String> {
        let wasi = self.wasi(scale);
        let folders =
            (wasi.folders.iter()).map(|(guest, host)| format!("--dir={}::{guest}", host.display()));
        let variables =
            (wasi.environment.iter()).map(|(name, value)| format!("--env={name}={value}"));
        let module = format!("{}/{}.wasm", cache().display(), self.name);
        let arguments = wasi.arguments[1..].iter().cloned();
        folders
            .chain(variables)
            .chain([module])
            .chain(arguments)
            .collect()
    }

    pub fn code_megabytes(&self) -> Result<f64> {
        let mut megabytes = 0.0;
        for payload in Parser::new(0).parse_all(self.wasm()?.bytes()) {
            if let Payload::CodeSectionStart { size, .. } = payload? {
                megabytes += f64::from(size) / 1e6;
            }
        }
        Ok(megabytes)
    }

    /// Compiles the program for a plain run, with `configure` applied.
    pub fn compile(self, configure: impl FnOnce(&mut Config)) -> Result<Compiled> {
        self.compile_as(self.wasm()?.bytes(), configure)
    }

    /// Compiles another module in the program's place.
    pub fn compile_as(self, bytes: &[u8], configure: impl FnOnce(&mut Config)) -> Result<Compiled> {
        Compiled::new(self, self.wasm()?, Module::new(&engine(configure)?, bytes)?)
    }

    /// Compiles the program for the profiler that `builder` makes.
    pub fn compile_for(self, builder: Builder) -> Result<(Compiled, Profiler)> {
        let engine = engine(|config| builder.configure(config))?;
        let (profiler, wasm) = (builder.build()?, self.wasm()?);
        let module = profiler.compile_module(&engine, &wasm)?;
        Ok((Compiled::new(self, wasm, module)?, profiler))
    }
}

impl Options {
    pub fn chosen<'a>(&'a self, programs: &'a [Program]) -> impl Iterator<Item = Program> + 'a {
        programs.iter().copied().filter(|it| self.allows(it.name))
    }
}

pub struct Host {
    wasi: WasiP1Ctx,
    pub guest_profiler: Option<GuestProfiler>,
}

pub struct Compiled {
    program: Program,
    pub wasm: Wasm,
    pub module: Module,
    linker: Linker<Host>,
}

/// An instance that is ready to start.
pub struct Run {
    pub store: Store<Host>,
    pub start: Start,
}

pub struct Start(TypedFunc<(), ()>);

impl Compiled {
    fn new(program: Program, wasm: Wasm, module: Module) -> Result<Self> {
        let mut linker = Linker::new(module.engine());
        wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
        linker.func_wrap("bench", "identity", |value: i32| value)?;
        // Ruby imports functions of JavaScript.
        for import in module.imports().filter(|it| it.module().contains("abi")) {
            let ty = import.ty().unwrap_func().clone();
            linker.func_new(import.module(), import.name(), ty, |_, _, results| {
                results.fill(0_i32.into());
                Ok(())
            })?;
        }
        Ok(Self {
            program,
            wasm,
            module,
            linker,
        })
    }

    pub fn profiler(&self, builder: Builder) -> Result<Profiler> {
        let profiler = builder.build()?;
        profiler.add_module(&self.module, &self.wasm)?;
        Ok(profiler)
    }

    /// `scale` multiplies the program's work.
    pub fn instantiate(&self, scale: u32) -> Result<Run> {
        let mut store = self.store(scale)?;
        let start = self.instantiate_in(&mut store)?;
        Ok(Run { store, start })
    }

    pub fn instantiate_in(&self, store: &mut Store<Host>) -> Result<Start> {
        let instance = self.linker.instantiate(&mut *store, &self.module)?;
        Ok(Start(instance.get_typed_func(store, "_start")?))
    }

    pub fn store(&self, scale: u32) -> Result<Store<Host>> {
        let Program {
            name, script, size, ..
        } = self.program;
        let mut wasi = WasiCtxBuilder::new();
        wasi.allow_blocking_current_thread(true)
            .inherit_stderr()
            .arg(name);
        if name == "pgo/ruby" {
            wasi.args(&["--disable-gems", "-e0"]);
        }
        if let Some(script) = script {
            wasi.preopened_dir(root().join("guests/scripts"), "/scripts", FsPerms::ReadOnly)?;
            wasi.arg(format!("/scripts/{script}"));
        }
        if name == "cpython" {
            wasi.preopened_dir(cache().join("cpython"), "/python", FsPerms::ReadWrite)?;
            wasi.env("PYTHONHOME", "/python").env("PYTHONHASHSEED", "1");
        }
        match name {
            "esbuild" => {
                let script = std::fs::read_to_string(root().join("guests/scripts/workload.js"))?;
                let input = format!("export function f#() {{ {script} }}\n");
                let copies =
                    (0..size * scale).map(|copy| input.replacen('#', &copy.to_string(), 1));
                wasi.stdin(MemoryInputPipe::new(String::from_iter(copies)))
                    .arg("--minify");
                wasi.preopened_dir(root().join("guests/scripts"), "/", FsPerms::ReadOnly)?
            }
            "pgo/ruby" => wasi.arg("split").arg((size * scale).to_string()),
            "go-1.26" => wasi.arg("runtime").arg((size * scale).to_string()),
            _ => wasi.arg((size * scale).to_string()),
        };
        let wasi = wasi.build_p1();

        let mut store = Store::new(
            self.module.engine(),
            Host {
                wasi,
                guest_profiler: None,
            },
        );
        store.set_epoch_deadline(u64::MAX / 2);
        if store.engine().get_consume_fuel() {
            store.set_fuel(u64::MAX)?;
        }
        Ok(store)
    }

    /// The CPU time of one run.
    pub fn time(&self, scale: u32) -> Result<u64> {
        let Run { mut store, start } = self.instantiate(scale)?;
        start.time(&mut store)
    }

    /// The CPU time of one run, as part of any recording that `profiler` is making.
    pub fn time_observed(&self, profiler: &Profiler, scale: u32) -> Result<u64> {
        profiler.observe(&mut self.store(scale)?, |store| {
            self.instantiate_in(store)?.time(store)
        })?
    }

    /// The CPU time of one short run, in a recording of its own.
    pub fn time_under(&self, profiler: &Profiler) -> Result<u64> {
        let Run { mut store, start } = self.instantiate(1)?;
        profiler.profile(&mut store, |store| start.time(store))?.0
    }
}

impl Start {
    /// Runs the program, and returns the CPU time that this thread spent on it.
    pub fn time(&self, store: &mut Store<Host>) -> Result<u64> {
        let before = thread_cpu();
        let result = self.0.call(store, ());
        let elapsed = thread_cpu() - before;
        if let Err(error) = result {
            let has_succeeded = error
                .downcast_ref::<I32Exit>()
                .is_some_and(|exit| exit.0 == 0);
            ensure!(has_succeeded, "the program failed: {error:?}");
        }
        Ok(elapsed)
    }
}

fn engine(configure: impl FnOnce(&mut Config)) -> Result<Engine> {
    let mut config = Config::new();
    config.cache(Some(Cache::from_file(None)?));
    configure(&mut config);
    Ok(Engine::new(&config)?)
}

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

pub fn cache() -> PathBuf {
    std::env::var_os("WASMHEAT_GUESTS").map_or_else(|| root().join(".cache/guests"), PathBuf::from)
}
