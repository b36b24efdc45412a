//! Loading and running a guest as `wasmtime run` does.

mod component;
mod component_stubs;
mod fixed_clock;
mod imports;
mod module;
mod stubs;
mod wasi;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use wasmheat::{Profiler, Wasm};
use wasmtime::{Engine, Store};

use self::component::ComponentProgram;
pub use self::component::link_component;
pub use self::module::Hooks;
use self::module::ModuleProgram;
pub use self::stubs::Stubs;
pub use self::wasi::{Host, world};
use crate::engine::with_progress;
use crate::input::values::key_and_value;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Guest options")]
pub struct Arguments {
    /// Let the guest use a folder, under the same name or as GUEST. Repeatable
    #[arg(long, value_name = "HOST[::GUEST]")]
    pub dir: Vec<String>,

    /// The same, but the guest can only read it. Repeatable
    #[arg(long, value_name = "HOST[::GUEST]")]
    read_only_dir: Vec<String>,

    /// Set a variable for the guest, or pass on ours. Repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,

    /// Call this export. A module's takes its arguments from ARGS; for a component, write 'add(1, 2)'
    #[arg(long, value_name = "FUNCTION")]
    invoke: Option<String>,

    /// Load another module first, for MODULE to import from as NAME. Repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = key_and_value)]
    preload: Vec<(String, String)>,

    /// Stand in for missing imports: in a module they return zeros, and in a component they fail
    #[arg(long)]
    pub stub_imports: bool,

    /// Give the guest clocks that read the same on every run
    #[arg(long)]
    fixed_clock: bool,

    /// Give the guest the same random bytes on every run. They are then no secret
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,

    /// Take names and lines from an unstripped build, a debug file or a source map
    #[arg(long, value_name = "FILE")]
    pub symbols: Option<PathBuf>,

    /// The module or component (.wasm or .wat), then its own arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["MODULE", "ARGS"], num_args = 1.., value_hint = ValueHint::AnyPath, help_heading = None::<&str>)]
    pub command: Vec<String>,
}

impl Arguments {
    /// Those that we read, and those that the guest's arguments name in its folders.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let preloads = self.preload.iter().map(|(_, path)| path);
        let own = preloads.chain(&self.command[..1]).map(PathBuf::from);
        let folders = self.dir.iter().chain(&self.read_only_dir);
        let named = folders
            .map(|it| wasi::host_and_guest(it))
            .flat_map(|(host, guest)| {
                self.command[1..].iter().map(move |word| {
                    let word = Path::new(
                        word.split_once('=')
                            .map_or(word.as_str(), |(_, value)| value),
                    );
                    Path::new(host).join(word.strip_prefix(guest).unwrap_or(word))
                })
            });
        own.chain(self.symbols.clone()).chain(named).collect()
    }

    /// For a guest that has failed, perhaps for want of a file.
    pub fn advice_on_folders(&self) -> Option<String> {
        let has_folders = !self.dir.is_empty() || !self.read_only_dir.is_empty();
        let word = self.command[1..]
            .iter()
            .find(|word| Path::new(word).exists())?;
        (!has_folders).then(|| {
            format!("the guest cannot see {word}, as it has no folders; give it one with --dir .")
        })
    }

    /// The first option that only means something for a guest that is run once.
    pub fn for_one_run(&self) -> Option<&'static str> {
        let given = [
            (self.invoke.is_some(), "--invoke"),
            (!self.preload.is_empty(), "--preload"),
            (self.command.len() > 1, "arguments for the guest"),
        ];
        given
            .into_iter()
            .find_map(|(is_given, name)| is_given.then_some(name))
    }

    pub fn read_wasm(&self) -> Result<Wasm> {
        let wasm = Wasm::from_file(self.module())?;
        Ok(self.symbols.iter().try_fold(wasm, Wasm::with_symbols)?)
    }

    pub fn module(&self) -> &Path {
        Path::new(&self.command[0])
    }
}

/// A guest that is compiled and has not run any code yet.
pub struct Guest {
    store: Store<Host>,
    program: Program,
    stubs: Stubs,
}

enum Program {
    Module(ModuleProgram),
    Component(ComponentProgram),
}

/// The outer error is ours: the guest could not be linked. The inner result is the guest's own.
pub type Outcome = Result<wasmtime::Result<()>>;

impl Guest {
    pub fn load(
        arguments: &Arguments,
        wasm: &Wasm,
        engine: &Engine,
        profiler: &Profiler,
        quiet: bool,
    ) -> Result<Self> {
        let mut store = Store::new(engine, Host::new(arguments)?);
        if engine.get_consume_fuel() {
            store.set_fuel(u64::MAX)?;
        }
        let compile_module = |name: &str, wasm: &Wasm| {
            with_progress(name, wasm, quiet, || profiler.compile_module(engine, wasm))
        };
        let stubs = Stubs::default();

        let name = &arguments.command[0];
        let program = if wasm.is_component() {
            ensure!(
                arguments.preload.is_empty(),
                "--preload is for core modules, and {name} is a component"
            );
            Program::Component(ComponentProgram::new(
                with_progress(name, wasm, quiet, || {
                    profiler.compile_component(engine, wasm)
                })?,
                arguments,
            )?)
        } else {
            let preloads = arguments.preload.iter().map(|(import, path)| {
                let wasm = Wasm::from_file(path)?;
                ensure!(
                    !wasm.is_component(),
                    "cannot preload {path}: it is a component"
                );
                Ok((import.clone(), compile_module(path, &wasm)?))
            });
            let preloads = preloads.collect::<Result<_>>()?;
            let module = compile_module(name, wasm)?;
            Program::Module(ModuleProgram::new(
                module, wasm, preloads, arguments, &stubs,
            )?)
        };
        Ok(Self {
            store,
            program,
            stubs,
        })
    }

    /// Has no effect on a component.
    pub fn set_hooks(&mut self, hooks: impl Hooks) {
        if let Program::Module(program) = &mut self.program {
            program.hooks = Some(Box::new(hooks));
        }
    }

    pub fn stubs(&self) -> Stubs {
        self.stubs.clone()
    }

    pub fn run(self, profiler: &Profiler) -> Outcome {
        let Self {
            mut store, program, ..
        } = self;
        // With no runtime at hand, WASI would yield to one of its own on every call.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the runtime for WASI")?;
        let entered = runtime.enter();
        let outcome = profiler.observe(&mut store, |store| match program {
            Program::Module(program) => program.run(store),
            Program::Component(program) => program.run(store),
        });
        // The process is about to end, and a thread that still reads stdin must not delay that.
        drop(entered);
        std::mem::forget((store, runtime));
        outcome?
    }
}

/// Names the functions that could be invoked.
fn list_exports(names: impl Iterator<Item = String>) -> String {
    match listing(names).as_str() {
        "" => "it exports no functions".to_owned(),
        names => format!("it exports {names}"),
    }
}

/// The first few of `names`.
fn listing(mut names: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(names.by_ref().take(SHOWN)).join(", ");
    match names.count() {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}
