//! Stand-ins for the imports of a component that nothing provides.
//!
//! Wasmtime's `define_unknown_imports_as_traps` will not do. It goes by exact names, so it hides
//! WASI from a component that imports any version but the linker's own. And it makes a new type for
//! a resource that one interface takes from another.

use std::sync::Once;

use anyhow::{Context, Result, ensure};
use wasmtime::component::types::ComponentFunc;
use wasmtime::component::{Component, Linker, Resource, ResourceType, Val};
use wasmtime::{AsContextMut, StoreContextMut, format_err};

use super::imports::{Import, imports};
use super::values::{default_value, each_resource, parse_value};
use crate::runner::guest::call::Argument;
use crate::runner::guest::program::listing;
use crate::runner::guest::remarks::Remarks;

/// What every resource of a stub is.
struct Nothing;

/// `linker` does not allow shadowing, so what it has already stays as it is, unless `results` names it.
///
/// If `traps`, the stubs that have no given result do.
pub fn define<T>(
    linker: &mut Linker<T>,
    component: &Component,
    results: &[(String, String)],
    traps: bool,
    remarks: &Remarks,
) -> Result<()> {
    for import in imports(component) {
        let given = given_result(&import, results)
            .with_context(|| format!("cannot read the result of the stub {}", import.name))?;
        linker.allow_shadowing(given.is_some());
        let (name, stub) = (
            &import.name,
            stub(import.full_name(), given, traps, remarks.clone()),
        );
        // Defining fails for a name that is taken. Linking reports whatever is still missing.
        let _ = import
            .place(linker)
            .and_then(|mut place| match &import.function {
                Some(ty) if ty.async_() => {
                    place.func_new_concurrent(name, move |accessor, ty, parameters, results| {
                        let result = accessor
                            .with(|mut it| stub(it.as_context_mut(), ty, parameters, results));
                        Box::pin(std::future::ready(result))
                    })
                }
                Some(_) => place.func_new(name, stub),
                None => place.resource(name, ResourceType::host::<Nothing>(), |_, _| Ok(())),
            });
    }
    linker.allow_shadowing(false);
    Ok(())
}

/// Fails if the user has given the result of a function that none of `components` imports.
pub fn check_names(components: &[&Component], results: &[(String, String)]) -> Result<()> {
    let imports = Vec::from_iter(components.iter().flat_map(|it| imports(it)));
    let functions = || imports.iter().filter(|it| it.function.is_some());
    for (name, _) in results {
        let own = functions()
            .map(Import::full_name)
            .filter(|it| !it.starts_with("wasi:"));
        ensure!(
            functions().any(|it| it.is_called(name)),
            "the component imports no function `{name}` to stand in for; apart from WASI, it imports: {}",
            listing(own)
        );
    }
    Ok(())
}

fn given_result(import: &Import, results: &[(String, String)]) -> Result<Option<Vec<Val>>> {
    let value = results.iter().rfind(|(name, _)| import.is_called(name));
    let parse = |(function, (_, value)): (&ComponentFunc, &(String, String))| {
        function
            .results()
            .map(|ty| parse_value(&ty, &Argument::new(value)))
            .collect()
    };
    import.function.as_ref().zip(value).map(parse).transpose()
}

fn stub<T>(
    name: String,
    given: Option<Vec<Val>>,
    traps: bool,
    remarks: Remarks,
) -> impl Fn(StoreContextMut<'_, T>, ComponentFunc, &[Val], &mut [Val]) -> wasmtime::Result<()> {
    let first_call = Once::new();
    move |mut store, ty, parameters, results| {
        // A handle that the host still holds at the end of a call is an error, or a leak.
        for mut parameter in parameters
            .iter()
            .filter(|it| !matches!(it, Val::String(_)))
            .cloned()
        {
            each_resource(&mut parameter, &mut |resource| match resource.ty()
                == ResourceType::host::<Nothing>()
            {
                true => resource.try_into_resource::<Nothing>(&mut store).map(drop),
                false => resource.resource_drop(&mut store),
            })?;
        }
        if let Some(given) = &given {
            results.clone_from_slice(given);
            return Ok(());
        }
        wasmtime::ensure!(!traps, "unknown import: `{name}` has not been defined");
        first_call.call_once(|| _ = remarks.lock().stubs.insert(name.clone()));
        let mut resource = |ty: ResourceType| match ty == ResourceType::host::<Nothing>() {
            true => Resource::<Nothing>::new_own(0).try_into_resource_any(&mut store),
            false => Err(format_err!(
                "a stub cannot make a resource of another interface"
            )),
        };
        for (result, ty) in results.iter_mut().zip(ty.results()) {
            *result = default_value(&ty, &mut resource)
                .map_err(|it| it.context(format!("cannot stand in for `{name}`")))?;
        }
        Ok(())
    }
}
