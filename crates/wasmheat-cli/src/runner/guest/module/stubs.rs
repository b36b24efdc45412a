//! Stand-ins for the imports of a module that nothing provides.

use std::sync::Once;

use anyhow::{Context, Result, ensure};
use wasmtime::{ExternType, ImportType, Linker, Module, Store, Val, format_err};

use super::values::parse_results;
use crate::runner::guest::call::Argument;
use crate::runner::guest::program::listing;
use crate::runner::guest::remarks::Remarks;
use crate::runner::guest::wasi::Host;

pub struct Stubs {
    /// The results that the user has given, by the import's module and name.
    given: Vec<((String, String), Vec<Val>)>,
    remarks: Remarks,
}

impl Stubs {
    /// `results` name an import with its module or without.
    pub fn new(
        results: &[(String, String)],
        modules: &[&Module],
        remarks: &Remarks,
    ) -> Result<Self> {
        let mut given = Vec::new();
        for (name, value) in results {
            let imports = modules.iter().flat_map(|module| module.imports());
            let before = given.len();
            for import in imports.filter(|it| it.name() == name || full_name(it) == *name) {
                if let ExternType::Func(ty) = import.ty() {
                    let values = Argument::new(value)
                        .text()
                        .and_then(|it| parse_results(ty.results(), &it));
                    let values = values
                        .with_context(|| format!("cannot read the result of the stub {name}"))?;
                    given.push((
                        (import.module().to_owned(), import.name().to_owned()),
                        values,
                    ));
                }
            }
            let imports = modules.iter().flat_map(|module| module.imports());
            let own =
                imports.filter(|it| it.ty().func().is_some() && !it.module().starts_with("wasi"));
            ensure!(
                given.len() > before,
                "the module imports no function `{name}` to stand in for; apart from WASI, it imports: {}",
                listing(own.map(|it| full_name(&it)))
            );
        }
        Ok(Self {
            given,
            remarks: remarks.clone(),
        })
    }

    /// A stub whose result is given also takes the place of an import that the linker has.
    pub fn define(
        &self,
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
        module: &Module,
    ) -> wasmtime::Result<()> {
        for import in module.imports() {
            let ExternType::Func(ty) = import.ty() else {
                continue;
            };
            let mut given = self.given.iter().rev();
            let given = given
                .find(|((module, name), _)| module == import.module() && name == import.name());
            if given.is_none() && linker.get_by_import(&mut *store, &import).is_some() {
                continue;
            }
            let zeros = || ty.results().map(|ty| Val::default_for_ty(&ty)).collect();
            let values: Option<Vec<Val>> =
                given.map_or_else(zeros, |(_, values)| Some(values.clone()));
            let (name, remarks) = (
                full_name(&import),
                given.is_none().then(|| self.remarks.clone()),
            );
            let first_call = Once::new();
            let stub = move |_: wasmtime::Caller<'_, Host>, _: &[Val], results: &mut [Val]| {
                first_call.call_once(|| {
                    remarks
                        .iter()
                        .for_each(|it| _ = it.lock().stubs.insert(name.clone()))
                });
                let values = values
                    .as_ref()
                    .ok_or_else(|| format_err!("the stub of {name} has no zero to return"))?;
                results.copy_from_slice(values);
                Ok(())
            };
            (linker.allow_shadowing(true))
                .func_new(import.module(), import.name(), ty, stub)?
                .allow_shadowing(false);
        }
        linker.define_unknown_imports_as_default_values(store, module)
    }
}

fn full_name(import: &ImportType<'_>) -> String {
    format!("{}.{}", import.module(), import.name())
}
