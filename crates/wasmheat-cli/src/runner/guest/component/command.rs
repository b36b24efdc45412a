//! Running a component as a command, by its export `wasi:cli/run`.

use anyhow::{Context, Result};
use wasmtime::component::{Component, Type};
use wasmtime_cli_flags::WasiOptions;
use wasmtime_wasi::I32Exit;

use super::exports::{Export, export, exports};
use super::invocation::Invocation;
use crate::runner::guest::program::{Returned, list_exports};

/// As in Wasmtime, that of WASI 0.3 comes first. Each name also finds the later patch versions.
pub fn run_function(component: &Component, options: &WasiOptions) -> Result<Invocation> {
    let newer = (options.p3 != Some(false)).then_some("wasi:cli/run@0.3.0");
    let mut interfaces = newer.into_iter().chain(["wasi:cli/run@0.2.0"]);
    let function = interfaces.find_map(|name| export(component, Some(name), "run").filter(is_run));
    function
        .map(Invocation::without_arguments)
        .with_context(|| {
            format!(
                "the component is no wasi:cli command; name a function with --invoke: {}",
                list_exports(exports(component).iter().map(Export::full_name))
            )
        })
}

/// A command's result is its status, and is not printed.
pub fn ending(returned: &Returned<'_>) -> wasmtime::Result<Returned<'static>> {
    match returned.error {
        Some(_) => Err(I32Exit(1).into()),
        None => Ok(Returned::default()),
    }
}

fn is_run(function: &Export) -> bool {
    let result = function.ty.results().next();
    function.ty.params().len() == 0
        && matches!(result, Some(Type::Result(it)) if it.ok().is_none() && it.err().is_none())
}
