//! Running a core module on WASI p1.

mod buffers;
mod extism;
mod imports;
mod invocation;
mod ruby;
mod shim;
mod stubs;
mod values;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime::{Instance, InstancePre, Linker, Module, Store, Trap};
use wasmtime_wasi::{I32Exit, async_trait};

use self::extism::Extism;
pub use self::extism::KERNEL_NAME;
use self::invocation::{Invocation, exports};
use self::ruby::Ruby;
use self::shim::Shim;
use self::stubs::Stubs;
use super::arguments::Arguments;
use super::call::Argument;
use super::file::{GuestFile, GuestFiles, Loader};
use super::interfaces;
use super::program::{Program, Returned, Running, Stop};
use super::remarks::Remarks;
use super::wasi::Host;

/// What a command adds to the run of a core module.
pub trait Hooks: Send + 'static {
    /// Defines more imports.
    fn link(&self, _linker: &mut Linker<Host>) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Sees the instance once the guest has ended, however it did.
    fn inspect(&self, _instance: Instance, _store: &mut Store<Host>) {}
}

pub struct ModuleProgram {
    pub hooks: Option<Box<dyn Hooks>>,
    module: Module,
    preloads: Vec<(String, Module)>,
    /// It has WASI. What belongs to a store goes into a copy.
    linker: Linker<Host>,
    stubs: Option<Stubs>,
    /// There for an Extism plugin.
    config: Option<Vec<(String, String)>>,
    calls: Vec<Invocation>,
    /// There if the one call is that of a script.
    ruby: Option<Ruby>,
    has_start_function: bool,
    traps_in_missing_imports: bool,
}

/// All that a store needs before the main module is instantiated in it.
struct Linked<'a> {
    linker: Linker<Host>,
    main: InstancePre<Host>,
    shims: Vec<Shim<'a>>,
    extism: Option<Extism>,
}

struct RunningModule<'a> {
    program: &'a ModuleProgram,
    instance: Instance,
    extism: Option<Extism>,
}

impl ModuleProgram {
    pub fn new(
        files: GuestFiles<'_>,
        loader: Loader<'_>,
        arguments: &Arguments,
        remarks: &Remarks,
    ) -> Result<Self> {
        let options = &arguments.wasmtime;
        let mut linker = interfaces::for_module(loader.engine, &options.wasi)?;
        linker.allow_unknown_exports(options.wasm.unknown_exports_allow != Some(false));
        let preloads = arguments.preload.iter().zip(files.preloads);
        let preloads = preloads.map(|((import, path), file)| {
            ensure!(
                !import.is_empty(),
                "cannot preload {path} without a name; write --preload NAME={path}"
            );
            ensure!(
                !file.is_component(),
                "cannot preload {path}: it is a component"
            );
            Ok((import.clone(), loader.module(file)?))
        });
        let mut preloads = preloads.collect::<Result<Vec<_>>>()?;
        let module = loader.module(files.main)?;
        let is_extism = extism::is_plugin(&module);
        ensure!(
            is_extism || arguments.extism_config.is_empty(),
            "--extism-config is for Extism's plugins, and this is none"
        );
        if is_extism {
            let given = preloads
                .iter()
                .position(|(name, _)| name == extism::ENVIRONMENT);
            let kernel = match given {
                Some(position) => preloads.remove(position).1,
                None => loader.module(&GuestFile::new("", extism::kernel()?))?,
            };
            preloads.insert(0, (extism::ENVIRONMENT.to_owned(), kernel));
        }
        let modules = Vec::from_iter(preloads.iter().map(|(_, it)| it).chain([&module]));
        let stubs = (arguments.has_stubs()).then(|| Stubs::new(&arguments.stub, &modules, remarks));
        let stubs = stubs.transpose()?;
        let calls = calls(&module, is_extism, arguments, remarks)?;
        let ruby = if calls.is_empty() {
            Ruby::new(&module, arguments, remarks)?
        } else {
            None
        };
        if ruby.is_some() {
            Ruby::link(&mut linker, &module)?;
        }
        let has_functions = module.exports().any(|it| it.ty().func().is_some());
        remarks.lock().idleness = (calls.is_empty() && ruby.is_none() && has_functions).then(|| {
            format!(
                "the module has no `_start`, so only its start function ran; name another with --invoke: {}",
                exports(&module)
            )
        });
        Ok(Self {
            hooks: None,
            calls,
            ruby,
            // Of precompiled code, it cannot be told.
            has_start_function: (files.main.wasm())
                .is_none_or(|wasm| wasm.binary().modules().iter().any(|it| it.start.is_some())),
            traps_in_missing_imports: options.wasm.unknown_imports_trap == Some(true),
            config: is_extism.then(|| arguments.extism_config.clone()),
            stubs,
            module,
            preloads,
            linker,
        })
    }

    fn link(&self, store: &mut Store<Host>) -> wasmtime::Result<Linked<'_>> {
        let (mut linker, mut shims, mut extism) = (self.linker.clone(), Vec::new(), None);
        if let Some(clock) = &store.data().fixed_clock {
            clock.follow_sleeps(&mut linker, |host| &mut host.wasi)?;
        }
        if let Some(hooks) = &self.hooks {
            hooks.link(&mut linker)?;
        }
        for (name, module) in &self.preloads {
            if let Some(shim) = Shim::declare(name, module, &self.module, &mut linker, store)? {
                shims.push(shim);
                continue;
            }
            self.provide(&mut linker, store, module)?;
            linker.module(&mut *store, name, module)?;
            if let Some(config) = self.config.as_ref().filter(|_| name == extism::ENVIRONMENT) {
                extism = Some(Extism::link(&mut linker, store, config)?);
            }
        }
        self.provide(&mut linker, store, &self.module)?;
        Ok(Linked {
            main: linker.instantiate_pre(&self.module)?,
            linker,
            shims,
            extism,
        })
    }

    /// Stands in for the imports that are missing, or says which they are.
    fn provide(
        &self,
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
        module: &Module,
    ) -> wasmtime::Result<()> {
        if self.traps_in_missing_imports {
            linker.define_unknown_imports_as_traps(module)?;
        }
        match &self.stubs {
            Some(stubs) => stubs.define(linker, store, module),
            None => Ok(imports::check(linker, store, module)?),
        }
    }
}

#[async_trait(?Send)]
impl Program for ModuleProgram {
    fn call_count(&self) -> usize {
        self.calls.len() + usize::from(self.ruby.is_some())
    }

    fn is_command(&self) -> bool {
        self.calls
            .last()
            .is_none_or(|call| matches!(call.name.as_str(), "" | "_start"))
    }

    async fn instantiate(&self, store: &mut Store<Host>) -> Result<Box<dyn Running + '_>, Stop> {
        let mut linked = self.link(store).map_err(linking_stop)?;
        // A run that succeeds with no work done would pass any limit on its cost. An Extism plugin's
        // start function only sets it up.
        if self.call_count() == 0 && (!self.has_start_function || linked.extism.is_some()) {
            let exports = exports(&self.module);
            return Err(Stop::Unlinked(anyhow!(
                "the module has no `_start`; name a function with --invoke: {exports}"
            )));
        }
        let instance = linked.main.instantiate(&mut *store)?;
        for shim in &linked.shims {
            let made = shim
                .link(instance, &mut linked.linker, store)
                .and_then(|module| {
                    self.provide(&mut linked.linker, store, module)?;
                    shim.instantiate(&linked.linker, store)
                });
            made.map_err(linking_stop)?;
        }
        Ok(Box::new(RunningModule {
            program: self,
            instance,
            extism: linked.extism,
        }))
    }
}

#[async_trait(?Send)]
impl Running for RunningModule<'_> {
    fn initialize(&self, store: &mut Store<Host>) -> wasmtime::Result<()> {
        if (self.extism.is_none() || Extism::construct(self.instance, store)?)
            && let Some(initialize) = self.instance.get_func(&mut *store, "_initialize")
        {
            initialize.call(&mut *store, &[], &mut [])?;
        }
        Ok(())
    }

    async fn call(
        &self,
        position: usize,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Returned<'_>> {
        match &self.program.ruby {
            Some(ruby) => ruby.run(self.instance, store).map(|()| Returned::default()),
            None => self.program.calls[position].call(self.instance, self.extism.as_ref(), store),
        }
    }

    fn end(&self, store: &mut Store<Host>) {
        if let Some(hooks) = &self.program.hooks {
            hooks.inspect(self.instance, store);
        }
    }
}

fn linking_stop(error: wasmtime::Error) -> Stop {
    match error {
        // A preloaded module has run by now, and may have ended the program.
        error if error.is::<Trap>() || error.is::<I32Exit>() => Stop::Guest(error),
        error if error.is::<imports::Missing>() => Stop::Unlinked(error.into()),
        error => Stop::Unlinked(anyhow::Error::from(error).context("cannot link the module")),
    }
}

/// Those of `--setup` and `--invoke`, or else the module's own entry if it has one.
fn calls(
    module: &Module,
    is_extism: bool,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<Vec<Invocation>> {
    let words = &arguments.command[1..];
    if arguments.invoke.is_empty() {
        let is_function = |name: &&str| {
            module
                .get_export(name)
                .is_some_and(|it| it.func().is_some())
        };
        let entry = ["", "_start"].into_iter().find(is_function);
        return entry
            .map(|name| Invocation::new(name, Some(words), module, false, arguments, remarks))
            .into_iter()
            .collect();
    }
    let setup = arguments.setup.iter().map(|text| (text, None));
    let calls = setup.chain(arguments.invoke.iter().map(|text| (text, Some(words))));
    let calls = calls
        .map(|(text, words)| Invocation::new(text, words, module, is_extism, arguments, remarks));
    let mut calls = calls.collect::<Result<Vec<_>>>()?;
    if let Some((call, value)) = calls.last_mut().zip(arguments.expect.as_deref()) {
        call.expect(&Argument::new(value))
            .context("cannot read the value of --expect")?;
    }
    Ok(calls)
}
