//! Loading and running a guest as `wasmtime run` does, or calling it as its host would.

mod arguments;
mod call;
mod component;
mod fixed_clock;
mod module;
mod program;
mod remarks;
mod rounds;
mod stdin;
mod wasi;

use anyhow::{Context, Result};
use wasmheat::{Profiler, Wasm};
use wasmtime::Engine;

pub use self::arguments::Arguments;
use self::component::ComponentProgram;
pub use self::component::link_component;
use self::module::ModuleProgram;
pub use self::module::{Hooks, KERNEL_NAME};
use self::program::{Program, Stop};
pub use self::remarks::Remarks;
use self::rounds::Rounds;
pub use self::wasi::{Host, world};
use crate::engine::with_progress;

/// A guest that is compiled and has not run any code yet.
pub struct Guest {
    program: Kind,
    arguments: Arguments,
    engine: Engine,
    pub remarks: Remarks,
}

enum Kind {
    Module(Box<ModuleProgram>),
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
        // A folder that cannot be opened is found before the work of compiling.
        world(arguments)?;
        let remarks = Remarks::default();
        let program = if wasm.is_component() {
            let compile = |name: &str, wasm: &Wasm| {
                with_progress(name, wasm, quiet, || {
                    profiler.compile_component(engine, wasm)
                })
            };
            Kind::Component(ComponentProgram::new(wasm, compile, arguments, &remarks)?)
        } else {
            let compile = |name: &str, wasm: &Wasm| {
                with_progress(name, wasm, quiet, || profiler.compile_module(engine, wasm))
            };
            Kind::Module(ModuleProgram::new(wasm, compile, arguments, &remarks)?.into())
        };
        Ok(Self {
            program,
            arguments: arguments.clone(),
            engine: engine.clone(),
            remarks,
        })
    }

    /// Has no effect on a component.
    pub fn set_hooks(&mut self, hooks: impl Hooks) {
        if let Kind::Module(program) = &mut self.program {
            program.hooks = Some(Box::new(hooks));
        }
    }

    /// `after_setup` is called if what has run so far is to be left out of the profile.
    pub fn run(self, profiler: &Profiler, after_setup: impl FnOnce() -> Result<()>) -> Outcome {
        // With no runtime at hand, WASI would yield to one of its own on every call.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the runtime for WASI")?;
        let entered = runtime.enter();
        let program: &dyn Program = match &self.program {
            Kind::Module(program) => &**program,
            Kind::Component(program) => program,
        };
        let rounds = Rounds::new(
            program,
            &self.arguments,
            &self.engine,
            profiler,
            &self.remarks,
        );
        let result = rounds.run(after_setup);
        // The process is about to end, and a thread that still reads stdin must not delay that.
        drop(entered);
        std::mem::forget(runtime);
        match result {
            Ok(()) => Ok(Ok(())),
            Err(Stop::Guest(error)) => Ok(Err(error)),
            Err(Stop::Unlinked(error)) => Err(error),
        }
    }
}
