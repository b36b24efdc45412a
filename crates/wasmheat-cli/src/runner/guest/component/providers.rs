//! Taking a component's imports from the exports of a preloaded one.
//!
//! The host passes each call on. Composing the two would be quicker, but the profile would then be
//! of a file that is nowhere, and have no listings.

use wasmtime::component::{
    Component, Linker, Resource, ResourceAny, ResourceDynamic, ResourceType,
};
use wasmtime::{StoreContextMut, format_err};

use super::imports::imports;
use super::values::each_resource;
use crate::runner::guest::wasi::Host;

/// Defines the imports of `component` that `provider` exports, and returns whether there are any.
///
/// `position` is the provider's among a store's. If `only` is not empty, it names the one interface to take.
pub fn define(
    linker: &mut Linker<Host>,
    component: &Component,
    (only, provider): (&str, &Component),
    position: usize,
) -> wasmtime::Result<bool> {
    let provided = imports(component).into_iter().filter_map(|import| {
        let outer = import.interface.as_deref().unwrap_or(&import.name);
        let is_wanted = ["", outer, outer.split('@').next().unwrap_or(outer)].contains(&only);
        let interface = match &import.interface {
            Some(name) => Some(provider.get_export_index(None, name.as_str())?),
            None => None,
        };
        let export = provider.get_export_index(interface.as_ref(), import.name.as_str())?;
        is_wanted.then_some((import, export))
    });
    let (provided, kind) = (Vec::from_iter(provided), position as u32);
    // The importer holds each of the provider's resources as one of the host's.
    let own = provided
        .iter()
        .filter(|(import, _)| import.function.is_none());
    let own = Vec::from_iter(own.map(|(_, export)| *export));
    linker.allow_shadowing(true);
    for &(ref import, export) in &provided {
        let mut place = import.place(linker)?;
        if import.function.is_none() {
            place.resource(
                &import.name,
                ResourceType::host_dynamic(kind),
                |mut store, number| {
                    let held: ResourceAny = store
                        .data_mut()
                        .resources
                        .delete(Resource::new_own(number))?;
                    held.resource_drop(store)
                },
            )?;
            continue;
        }
        let (name, own) = (import.full_name(), own.clone());
        place.func_new(&import.name, move |mut store, _, parameters, results| {
            let instance = store.data().providers[position];
            let function = instance.get_func(&mut store, export);
            let function =
                function.ok_or_else(|| format_err!("the export {name} is no function"))?;
            let (mut parameters, mut borrowed) = (parameters.to_vec(), Vec::new());
            for parameter in &mut parameters {
                each_resource(parameter, &mut |it| {
                    unwrap(it, kind, &mut borrowed, &mut store)
                })?;
            }
            function.call(&mut store, &parameters, results)?;
            borrowed
                .into_iter()
                .try_for_each(|it| it.resource_drop(&mut store))?;
            let own = Vec::from_iter(
                own.iter()
                    .filter_map(|it| instance.get_resource(&mut store, it)),
            );
            let mut wrap = |resource: &mut ResourceAny| {
                if own.contains(&resource.ty()) {
                    let number = store.data_mut().resources.push(*resource)?.rep();
                    *resource =
                        ResourceDynamic::new_own(number, kind).try_into_resource_any(&mut store)?;
                }
                Ok(())
            };
            results
                .iter_mut()
                .try_for_each(|result| each_resource(result, &mut wrap))
        })?;
    }
    linker.allow_shadowing(false);
    Ok(!provided.is_empty())
}

/// Puts the provider's own resource in the place of ours. Any other borrow must end with the call.
fn unwrap(
    resource: &mut ResourceAny,
    kind: u32,
    borrowed: &mut Vec<ResourceAny>,
    store: &mut StoreContextMut<'_, Host>,
) -> wasmtime::Result<()> {
    if resource.ty() != ResourceType::host_dynamic(kind) {
        borrowed.extend(Some(*resource).filter(|it| !it.owned()));
        return Ok(());
    }
    let ours = resource.try_into_resource_dynamic(&mut *store)?;
    let (table, key) = (
        &mut store.data_mut().resources,
        Resource::<ResourceAny>::new_own(ours.rep()),
    );
    *resource = match ours.owned() {
        true => table.delete(key)?,
        false => *table.get(&key)?,
    };
    Ok(())
}
