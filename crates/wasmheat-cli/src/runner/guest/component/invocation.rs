//! One call of a component's export.

use anyhow::{Context, Result, bail, ensure};
use wasmtime::component::wasm_wave::wasm::DisplayFuncResults;
use wasmtime::component::{Component, Instance, Type, Val};
use wasmtime::{Store, format_err};

use super::exports::{Export, find_export};
use super::values::parse_value;
use crate::runner::guest::call::{Argument, Call};
use crate::runner::guest::interfaces::Waiting;
use crate::runner::guest::program::Returned;
use crate::runner::guest::wasi::Host;

pub struct Invocation {
    function: Export,
    arguments: Vec<Val>,
    expected: Option<Val>,
}

impl Invocation {
    pub fn new(text: &str, component: &Component) -> Result<Self> {
        let call = Call::parse(text)?;
        let function = find_export(component, &call.name)?;
        let arguments = parse_arguments(&function, &call.arguments.unwrap_or_default());
        Ok(Self {
            arguments: arguments
                .with_context(|| format!("cannot read the arguments in `{text}`"))?,
            function,
            expected: None,
        })
    }

    pub fn without_arguments(function: Export) -> Self {
        Self {
            function,
            arguments: Vec::new(),
            expected: None,
        }
    }

    pub fn expect(&mut self, value: &Argument) -> Result<()> {
        let ty = self.function.ty.results().next();
        let ty = ty.with_context(|| format!("`{}` returns nothing", self.function.name))?;
        self.expected = Some(parse_value(&ty, value)?);
        Ok(())
    }

    pub async fn call(
        &self,
        instance: Instance,
        waiting: Waiting,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Returned<'_>> {
        let export = instance.get_func(&mut *store, self.function.index);
        let export = export.ok_or_else(|| format_err!("the export is no function"))?;
        let mut results = vec![Val::Bool(false); self.function.ty.results().len()];
        let arguments = &self.arguments;
        match waiting {
            Waiting::OnThread => export.call(store, arguments, &mut results)?,
            Waiting::OnFiber => export.call_async(store, arguments, &mut results).await?,
        }
        let is_error = matches!(results.first(), Some(Val::Result(Err(_))));
        let expected = self
            .expected
            .as_ref()
            .filter(|it| results.first() != Some(it));
        let mismatch = expected.map(|it| {
            [&results[..], std::slice::from_ref(it)].map(|it| DisplayFuncResults(it).to_string())
        });
        Ok(Returned {
            function: &self.function.name,
            // The user has asked for an error that is expected.
            error: (is_error && self.expected.is_none())
                .then(|| DisplayFuncResults(&results).to_string()),
            text: Some(Box::new(move || {
                format!("{}\n", DisplayFuncResults(&results)).into_bytes()
            })),
            mismatch,
        })
    }
}

/// As in WAVE, options at the end may be left out.
fn parse_arguments(function: &Export, written: &[Argument]) -> Result<Vec<Val>> {
    let wanted = function.ty.params().len();
    ensure!(
        written.len() <= wanted,
        "it takes {wanted}, and got {}",
        written.len()
    );
    let parameters = function
        .ty
        .params()
        .enumerate()
        .map(
            |(position, (name, ty))| match (written.get(position), &ty) {
                (Some(argument), _) => {
                    parse_value(&ty, argument).with_context(|| format!("`{name}` cannot be read"))
                }
                (None, Type::Option(_)) => Ok(Val::Option(None)),
                (None, _) => bail!("`{name}` is missing; a component's arguments go inside the call, as in {}(@FILE)", function.name),
            },
        );
    parameters.collect()
}
