//! Running a component on WASI p2.

mod exports;
mod imports;
mod invocation;
mod providers;
mod stubs;
mod values;

use anyhow::{Context, Result, ensure};
use wasmheat::Wasm;
use wasmtime::Store;
use wasmtime::component::{Component, Instance, InstancePre, Linker};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::bindings::sync::{Command, CommandPre};

use self::exports::{Export, exports};
use self::invocation::Invocation;
use super::arguments::Arguments;
use super::call::Argument;
use super::program::{Program, Returned, Running, Stop, list_exports};
use super::remarks::Remarks;
use super::wasi::Host;

pub struct ComponentProgram {
    /// The preloaded components, in order.
    providers: Vec<InstancePre<Host>>,
    main: InstancePre<Host>,
    /// None for a command.
    calls: Vec<Invocation>,
}

struct RunningComponent<'a> {
    calls: &'a [Invocation],
    instance: Instance,
}

impl ComponentProgram {
    pub fn new(
        wasm: &Wasm,
        compile: impl Fn(&str, &Wasm) -> Result<Component, wasmheat::Error>,
        arguments: &Arguments,
        remarks: &Remarks,
    ) -> Result<Self> {
        ensure!(
            arguments.config.is_empty()
                && arguments.allocate_with.is_none()
                && arguments.free_with.is_none(),
            "--config, --allocate-with and --free-with are for core modules, and this is a component"
        );
        let preloads = arguments.preload.iter().map(|(_, path)| {
            let wasm = Wasm::from_file(path)?;
            ensure!(
                wasm.is_component(),
                "cannot preload {path} for a component: it is a core module"
            );
            Ok(compile(path, &wasm)?)
        });
        let preloads = preloads.collect::<Result<Vec<_>>>()?;
        let component = compile(&arguments.command[0], wasm)?;
        let exports_interface = |prefix: &str| {
            (component.component_type().exports(component.engine()))
                .any(|(name, _)| name.starts_with(prefix))
        };
        ensure!(
            !arguments.invoke.is_empty()
                || exports_interface("wasi:cli/run")
                || !exports_interface("wasi:http/"),
            "the component is a wasi:http service, not a command; use `wasmheat serve`"
        );
        let mut providers = link_all(
            &Vec::from_iter(preloads.iter().chain([&component])),
            arguments,
            remarks,
        )?;
        let main = providers.pop().expect("the last is the component itself");
        ensure!(
            !arguments.invoke.is_empty() || CommandPre::new(main.clone()).is_ok(),
            "the component is no wasi:cli command; name a function with --invoke: {}",
            list_exports(exports(&component).iter().map(Export::full_name))
        );
        let calls = arguments.setup.iter().chain(&arguments.invoke);
        let mut calls = calls
            .map(|text| Invocation::new(text, &component))
            .collect::<Result<Vec<_>>>()?;
        if let Some((call, value)) = calls.last_mut().zip(arguments.expect.as_deref()) {
            call.expect(&Argument::new(value))
                .context("cannot read the value of --expect")?;
        }
        Ok(Self {
            providers,
            main,
            calls,
        })
    }
}

impl Program for ComponentProgram {
    fn call_count(&self) -> usize {
        self.calls.len().max(1)
    }

    fn is_command(&self) -> bool {
        self.calls.is_empty()
    }

    fn instantiate(&self, store: &mut Store<Host>) -> Result<Box<dyn Running + '_>, Stop> {
        for provider in &self.providers {
            let instance = provider.instantiate(&mut *store)?;
            store.data_mut().providers.push(instance);
        }
        Ok(Box::new(RunningComponent {
            calls: &self.calls,
            instance: self.main.instantiate(store)?,
        }))
    }
}

impl Running for RunningComponent<'_> {
    fn call(&self, position: usize, store: &mut Store<Host>) -> wasmtime::Result<Returned<'_>> {
        if let Some(call) = self.calls.get(position) {
            return call.call(self.instance, store);
        }
        let result = Command::new(&mut *store, &self.instance)?
            .wasi_cli_run()
            .call_run(store)?;
        result
            .map(|()| Returned::default())
            .map_err(|()| I32Exit(1).into())
    }
}

/// Each component may import from those before it.
fn link_all(
    components: &[&Component],
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<Vec<InstancePre<Host>>> {
    stubs::check_names(components, &arguments.stub)?;
    let (mut linked, mut is_used) = (Vec::new(), vec![false; arguments.preload.len()]);
    let mut linkers = Vec::new();
    for (count, component) in components.iter().enumerate() {
        let mut linker = Linker::new(component.engine());
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        for (position, provider) in components[..count].iter().enumerate() {
            let only = arguments.preload[position].0.as_str();
            is_used[position] |=
                providers::define(&mut linker, component, (only, provider), position)?;
        }
        linkers.push(linker);
    }
    for ((name, path), is_used) in arguments.preload.iter().zip(is_used) {
        let named = if name.is_empty() {
            String::new()
        } else {
            format!(" called `{name}`")
        };
        ensure!(
            is_used,
            "{path} exports nothing{named} that the components after it import"
        );
    }
    for (linker, component) in linkers.into_iter().zip(components) {
        linked.push(link(linker, component, arguments, remarks)?);
    }
    Ok(linked)
}

/// `linker` has WASI.
pub fn link_component<T>(
    linker: Linker<T>,
    component: &Component,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<InstancePre<T>> {
    stubs::check_names(&[component], &arguments.stub)?;
    link(linker, component, arguments, remarks)
}

fn link<T>(
    mut linker: Linker<T>,
    component: &Component,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<InstancePre<T>> {
    let mut problem = "cannot link the component; --preload FILE takes its imports from another, and --stub-imports stands in for them";
    if arguments.has_stubs() {
        stubs::define(&mut linker, component, &arguments.stub, remarks)?;
        problem =
            "cannot link the component; stubs only stand in for missing functions and resources";
    }
    (linker
        .instantiate_pre(component)
        .map_err(anyhow::Error::from))
    .context(problem)
}
