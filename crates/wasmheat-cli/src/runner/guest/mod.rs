//! Loading and running a guest as `wasmtime run` does, or calling it as its host would.

mod arguments;
mod call;
mod component;
mod file;
mod fixed_clock;
mod interfaces;
mod module;
mod outgoing;
mod program;
mod remarks;
mod rounds;
mod stdin;
mod trial;
mod wasi;

use anyhow::{Context, Result};
use wasmheat::Profiler;
use wasmtime::Engine;

pub use self::arguments::{Arguments, Repeat};
use self::component::ComponentProgram;
pub use self::component::link_service;
pub use self::file::{GuestFile, GuestFiles, Loader};
use self::module::ModuleProgram;
pub use self::module::{Hooks, KERNEL_NAME};
use self::program::{Program, Stop};
pub use self::remarks::{Remarks, quoted};
use self::rounds::Rounds;
pub use self::stdin::ReplayedStdin;
pub use self::trial::{Cost, Trial};
pub use self::wasi::{Host, new_store, world};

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
    pub fn load(arguments: &Arguments, files: GuestFiles<'_>, loader: Loader<'_>) -> Result<Self> {
        // A folder that cannot be opened is found before the work of compiling.
        world(arguments)?;
        let remarks = Remarks::default();
        let program = match files.main.is_component() {
            true => Kind::Component(ComponentProgram::new(files, loader, arguments, &remarks)?),
            false => Kind::Module(ModuleProgram::new(files, loader, arguments, &remarks)?.into()),
        };
        Ok(Self {
            program,
            arguments: arguments.clone(),
            engine: loader.engine.clone(),
            remarks,
        })
    }

    /// How much of its thread's stack the guest itself may use.
    pub fn stack_bytes(&self) -> usize {
        self.engine.get_max_wasm_stack()
    }

    /// Has no effect on a component.
    pub fn set_hooks(&mut self, hooks: impl Hooks) {
        if let Kind::Module(program) = &mut self.program {
            program.hooks = Some(Box::new(hooks));
        }
    }

    /// `after_setup` is called if what has run so far is to be left out of the profile.
    pub fn run(self, profiler: &Profiler, after_setup: impl FnOnce() -> Result<()>) -> Outcome {
        let runtime = runtime()?;
        let entered = runtime.enter();
        let outcome = self.run_rounds(profiler, None, after_setup);
        // The process is about to end, and a thread that still reads stdin must not delay that.
        drop(entered);
        std::mem::forget(runtime);
        outcome
    }

    /// Runs it in a store of its own, which is then dropped. A [`runtime`] must have been entered.
    pub fn try_once(&self, profiler: &Profiler, trial: &Trial) -> Outcome {
        self.run_rounds(profiler, Some(trial), || Ok(()))
    }

    fn run_rounds(
        &self,
        profiler: &Profiler,
        trial: Option<&Trial>,
        after_setup: impl FnOnce() -> Result<()>,
    ) -> Outcome {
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
            trial,
        );
        // Not by the runtime, inside which the blocking calls of WASI would panic.
        match pollster::block_on(rounds.run(after_setup)) {
            Ok(()) => Ok(Ok(())),
            Err(Stop::Guest(error)) => Ok(Err(error)),
            Err(Stop::Unlinked(error)) => Err(error),
        }
    }
}

/// With no runtime at hand, WASI would yield to one of its own on every call.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    runtime.context("cannot start the runtime for WASI")
}
