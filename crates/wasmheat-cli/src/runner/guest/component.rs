//! Running a component on WASI p2.

use anyhow::{Context, Result, bail, ensure};
use wasmtime::Store;
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::wasm_wave::untyped::UntypedFuncCall;
use wasmtime::component::wasm_wave::wasm::DisplayFuncResults;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre, Linker, Val};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::bindings::sync::CommandPre;

use super::wasi::Host;
use super::{Arguments, Outcome, component_stubs, list_exports};
use crate::terminal;

pub enum ComponentProgram {
    Command(CommandPre<Host>),
    Invocation {
        linked: InstancePre<Host>,
        function: Export,
        arguments: Vec<Val>,
    },
}

/// An exported function, at the top or in an interface.
pub struct Export {
    interface: Option<String>,
    name: String,
    index: ComponentExportIndex,
    ty: ComponentFunc,
}

impl ComponentProgram {
    pub fn new(component: Component, arguments: &Arguments) -> Result<Self> {
        let mut linker = Linker::new(component.engine());
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        let exports_interface = |prefix: &str| {
            (component.component_type().exports(component.engine()))
                .any(|(name, _)| name.starts_with(prefix))
        };
        ensure!(
            arguments.invoke.is_some()
                || exports_interface("wasi:cli/run")
                || !exports_interface("wasi:http/"),
            "the component is a wasi:http service, not a command; use `wasmheat serve`"
        );
        let linked = link_component(linker, &component, arguments)?;

        let Some(call) = &arguments.invoke else {
            let command = CommandPre::new(linked).ok().with_context(|| {
                let exports = list_exports(exports(&component).iter().map(Export::full_name));
                format!(
                    "the component is no wasi:cli command; name a function with --invoke: {exports}"
                )
            })?;
            return Ok(Self::Command(command));
        };
        let (name, arguments) = call.split_once('(').unwrap_or((call, ")"));
        let function = find_export(&component, name.trim())?;
        let types: Vec<_> = function.ty.params().map(|(_, ty)| ty).collect();
        let arguments = UntypedFuncCall::parse(&format!("call({arguments}"))
            .and_then(|call| call.to_wasm_params(&types))
            .with_context(|| {
                format!("cannot read the arguments in `{call}`; write them as in 'add(1, 2)'")
            })?;
        Ok(Self::Invocation {
            linked,
            function,
            arguments,
        })
    }

    pub fn run(self, store: &mut Store<Host>) -> Outcome {
        Ok(self.call(store))
    }

    fn call(self, store: &mut Store<Host>) -> wasmtime::Result<()> {
        match self {
            Self::Command(command) => {
                let result = command
                    .instantiate(&mut *store)?
                    .wasi_cli_run()
                    .call_run(store)?;
                result.map_err(|()| I32Exit(1).into())
            }
            Self::Invocation {
                linked,
                function,
                arguments,
            } => {
                let export = linked
                    .instantiate(&mut *store)?
                    .get_func(&mut *store, function.index);
                let export =
                    export.ok_or_else(|| wasmtime::format_err!("the export is no function"))?;
                let mut results = vec![Val::Bool(false); function.ty.results().len()];
                export.call(store, &arguments, &mut results)?;
                terminal::print(&format!("{}\n", DisplayFuncResults(&results)))
                    .map_err(wasmtime::Error::from_anyhow)
            }
        }
    }
}

/// `linker` has WASI.
pub fn link_component<T>(
    mut linker: Linker<T>,
    component: &Component,
    arguments: &Arguments,
) -> Result<InstancePre<T>> {
    let mut problem =
        "cannot link the component; --stub-imports stands in for imports other than WASI p2's";
    if arguments.stub_imports {
        component_stubs::define(&mut linker, component);
        problem =
            "cannot link the component; stubs only stand in for missing functions and resources";
    }
    (linker
        .instantiate_pre(component)
        .map_err(anyhow::Error::from))
    .context(problem)
}

impl Export {
    /// As WIT writes it: `ns:package/interface.function@1.0.0`.
    fn full_name(&self) -> String {
        match self
            .interface
            .as_deref()
            .map(|name| (name, name.split_once('@')))
        {
            None => self.name.clone(),
            Some((interface, None)) => format!("{interface}.{}", self.name),
            Some((_, Some((interface, version)))) => format!("{interface}.{}@{version}", self.name),
        }
    }
}

fn find_export(component: &Component, name: &str) -> Result<Export> {
    let all = exports(component);
    let listing = list_exports(all.iter().map(Export::full_name));
    let is_exact = |export: &Export| export.full_name().split('@').next() == name.split('@').next();
    let has_exact = all.iter().any(is_exact);
    let mut found: Vec<_> = (all.into_iter())
        .filter(|export| {
            if has_exact {
                is_exact(export)
            } else {
                export.name == name
            }
        })
        .collect();
    if let Some(position) = found.iter().position(|export| export.full_name() == name) {
        return Ok(found.swap_remove(position));
    }
    match (found.pop(), found.is_empty()) {
        (Some(export), true) => Ok(export),
        (Some(_), false) => {
            bail!("several exports are called `{name}`, so give one in full; {listing}")
        }
        (None, _) => bail!("the component exports no function `{name}`; {listing}"),
    }
}

fn exports(component: &Component) -> Vec<Export> {
    let engine = component.engine();
    let export = |interface: Option<&str>, name: &str| {
        let parent = interface.and_then(|interface| component.get_export_index(None, interface));
        match component.get_export(parent.as_ref(), name)? {
            (ComponentItem::ComponentFunc(ty), index) => Some(Export {
                interface: interface.map(str::to_owned),
                name: name.to_owned(),
                index,
                ty,
            }),
            _ => None,
        }
    };
    let mut found = Vec::new();
    for (outer, item) in component.component_type().exports(engine) {
        match item.ty {
            ComponentItem::ComponentInstance(interface) => {
                found.extend(
                    interface
                        .exports(engine)
                        .filter_map(|(name, _)| export(Some(outer), name)),
                );
            }
            _ => found.extend(export(None, outer)),
        }
    }
    found
}
