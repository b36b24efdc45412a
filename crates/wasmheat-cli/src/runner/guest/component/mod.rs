//! Running a component on WASI 0.2 or 0.3.

mod command;
mod exports;
mod imports;
mod invocation;
mod providers;
mod stubs;
mod values;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use wasmtime::Store;
use wasmtime::component::{Component, Instance, InstancePre, Linker};
use wasmtime_wasi::async_trait;

use self::invocation::Invocation;
use super::arguments::Arguments;
use super::call::Argument;
use super::file::{GuestFiles, Loader};
use super::interfaces::{self, Waiting};
use super::program::{Program, Returned, Running, Stop};
use super::remarks::Remarks;
use super::wasi::Host;
use crate::terminal;

pub struct ComponentProgram {
    /// The preloaded components, in order.
    providers: Vec<InstancePre<Host>>,
    main: InstancePre<Host>,
    waiting: Waiting,
    calls: Vec<Invocation>,
    /// Whether the one call is that of `wasi:cli/run`.
    is_command: bool,
}

struct RunningComponent<'a> {
    program: &'a ComponentProgram,
    instance: Instance,
}

impl ComponentProgram {
    pub fn new(
        files: GuestFiles<'_>,
        loader: Loader<'_>,
        arguments: &Arguments,
        remarks: &Remarks,
    ) -> Result<Self> {
        ensure!(
            arguments.extism_config.is_empty()
                && arguments.allocate_with.is_none()
                && arguments.free_with.is_none(),
            "--extism-config, --allocate-with and --free-with are for core modules, and this is a component"
        );
        let preloads = files.preloads.iter().map(|file| {
            ensure!(
                file.is_component(),
                "cannot preload {} for a component: it is a core module",
                file.name
            );
            loader.component(file)
        });
        let preloads = preloads.collect::<Result<Vec<_>>>()?;
        let component = loader.component(files.main)?;
        let waiting = if files.may_be_async() {
            Waiting::OnFiber
        } else {
            Waiting::OnThread
        };
        let exports_interface = |prefix: &str| {
            (component.component_type().exports(component.engine()))
                .any(|(name, _)| name.starts_with(prefix))
        };
        ensure!(
            !arguments.invoke.is_empty()
                || exports_interface("wasi:cli/run")
                || !exports_interface("wasi:http/"),
            "the component is a wasi:http service, not a command; use `wasmheat serve`, as `run`, `pgo profile` and `compare` cannot send it requests"
        );
        let mut providers = link_all(
            &Vec::from_iter(preloads.iter().chain([&component])),
            waiting,
            arguments,
            remarks,
        )?;
        let main = providers.pop().expect("the last is the component itself");
        let is_command = arguments.invoke.is_empty();
        let calls = arguments.setup.iter().chain(&arguments.invoke);
        let calls = calls.map(|text| Invocation::new(text, &component));
        let mut calls = calls.collect::<Result<Vec<_>>>()?;
        if is_command {
            calls.push(command::run_function(&component, &arguments.wasmtime.wasi)?);
        }
        if let Some((call, value)) = calls.last_mut().zip(arguments.expect.as_deref()) {
            call.expect(&Argument::new(value))
                .context("cannot read the value of --expect")?;
        }
        Ok(Self {
            providers,
            main,
            waiting,
            calls,
            is_command,
        })
    }
}

#[async_trait(?Send)]
impl Program for ComponentProgram {
    fn call_count(&self) -> usize {
        self.calls.len()
    }

    fn is_command(&self) -> bool {
        self.is_command
    }

    async fn instantiate(&self, store: &mut Store<Host>) -> Result<Box<dyn Running + '_>, Stop> {
        let instantiate =
            async |linked: &InstancePre<Host>, store: &mut Store<Host>| match self.waiting {
                Waiting::OnThread => linked.instantiate(store),
                Waiting::OnFiber => linked.instantiate_async(store).await,
            };
        for provider in &self.providers {
            let instance = instantiate(provider, store).await?;
            store.data_mut().providers.push(instance);
        }
        Ok(Box::new(RunningComponent {
            program: self,
            instance: instantiate(&self.main, store).await?,
        }))
    }
}

#[async_trait(?Send)]
impl Running for RunningComponent<'_> {
    async fn call(
        &self,
        position: usize,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Returned<'_>> {
        let ComponentProgram {
            calls,
            waiting,
            is_command,
            ..
        } = self.program;
        let returned = calls[position].call(self.instance, *waiting, store).await?;
        if *is_command {
            command::ending(&returned)
        } else {
            Ok(returned)
        }
    }
}

/// Each component may import from those before it.
fn link_all(
    components: &[&Component],
    waiting: Waiting,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<Vec<InstancePre<Host>>> {
    stubs::check_names(components, &arguments.stub)?;
    let (mut linked, mut is_used) = (Vec::new(), vec![false; arguments.preload.len()]);
    let mut linkers = Vec::new();
    for (count, component) in components.iter().enumerate() {
        let mut linker =
            interfaces::for_component(component.engine(), &arguments.wasmtime.wasi, waiting)?;
        for (position, provider) in components[..count].iter().enumerate() {
            let only = arguments.preload[position].0.as_str();
            is_used[position] |=
                providers::define(&mut linker, component, (only, provider), position, waiting)?;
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
            "{path} exports nothing{named} that the components after it import; a name is that of \
             an interface, such as ns:package/name, and can be left out"
        );
    }
    for (linker, component) in linkers.into_iter().zip(components) {
        linked.push(link(linker, component, arguments, remarks)?);
    }
    Ok(linked)
}

/// `arguments` have `-S http`.
pub fn link_service(
    component: &Component,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<InstancePre<Host>> {
    Ok(link_all(&[component], Waiting::OnFiber, arguments, remarks)?.remove(0))
}

fn link(
    mut linker: Linker<Host>,
    component: &Component,
    arguments: &Arguments,
    remarks: &Remarks,
) -> Result<InstancePre<Host>> {
    let options = &arguments.wasmtime;
    let mut advice =
        "--preload FILE takes its imports from another, and --stub-imports stands in for them"
            .to_owned();
    let imports = component.component_type();
    let imports = imports.imports(component.engine());
    let wanted = imports.filter_map(|(name, _)| interfaces::option_for(name, &options.wasi));
    let wanted = Vec::from_iter(BTreeSet::from_iter(wanted)).join(" ");
    if !wanted.is_empty() {
        advice = format!(
            "{wanted} gives it the interfaces of WASI that it imports, and for any others, {advice}"
        );
    }
    let traps = options.wasm.unknown_imports_trap == Some(true);
    if arguments.has_stubs() || traps {
        stubs::define(&mut linker, component, &arguments.stub, traps, remarks)?;
        advice = "stubs only stand in for missing functions and resources".to_owned();
        if !wanted.is_empty() && !traps {
            terminal::warning(&format!(
                "stubs stand in for interfaces of WASI that the component imports; give {wanted} for the real ones"
            ));
        }
    }
    let linked = linker
        .instantiate_pre(component)
        .map_err(anyhow::Error::from);
    linked.with_context(|| format!("cannot link the component; {advice}"))
}
