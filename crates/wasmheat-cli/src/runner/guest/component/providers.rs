//! Taking a component's imports from the exports of a preloaded one.
//!
//! The host passes each call on. Composing the two would be quicker, but the profile would then be
//! of a file that is nowhere, and have no listings.

use std::sync::Arc;

use wasmtime::component::{
    Component, ComponentExportIndex, Func, Linker, Resource, ResourceAny, ResourceDynamic,
    ResourceType, Val,
};
use wasmtime::{AsContextMut, StoreContextMut, format_err};

use super::imports::imports;
use super::values::each_resource;
use crate::runner::guest::interfaces::Waiting;
use crate::runner::guest::wasi::Host;

/// Defines the imports of `component` that `provider` exports, and returns whether there are any.
///
/// `position` is the provider's among a store's. If `only` is not empty, it names the one interface to take.
pub fn define(
    linker: &mut Linker<Host>,
    component: &Component,
    (only, provider): (&str, &Component),
    position: usize,
    waiting: Waiting,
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
    let provided = Vec::from_iter(provided);
    // The importer holds each of the provider's resources as one of the host's.
    let own = provided
        .iter()
        .filter(|(import, _)| import.function.is_none());
    let own = Vec::from_iter(own.map(|(_, export)| *export));
    linker.allow_shadowing(true);
    for &(ref import, export) in &provided {
        let mut place = import.place(linker)?;
        let (name, ty) = (&import.name, ResourceType::host_dynamic(position as u32));
        let relay = Arc::new(Relay {
            position,
            export,
            own: own.clone(),
        });
        match (&import.function, waiting) {
            (None, Waiting::OnThread) => place.resource(name, ty, |mut store, number| {
                take(number, &mut store)?.resource_drop(store)
            }),
            (None, Waiting::OnFiber) => place.resource_async(name, ty, |mut store, number| {
                Box::new(async move { take(number, &mut store)?.resource_drop_async(store).await })
            }),
            (Some(_), Waiting::OnThread) => {
                place.func_new(name, move |mut store, _, parameters, results| {
                    let call = relay.begin(parameters, &mut store)?;
                    call.function.call(&mut store, &call.parameters, results)?;
                    relay.end(call, results, &mut store)
                })
            }
            (Some(function), Waiting::OnFiber) if function.async_() => {
                place.func_new_concurrent(name, move |accessor, _, parameters, results| {
                    let relay = relay.clone();
                    Box::pin(async move {
                        let call = accessor
                            .with(|mut it| relay.begin(parameters, &mut it.as_context_mut()))?;
                        call.function
                            .call_concurrent(accessor, &call.parameters, results)
                            .await?;
                        accessor.with(|mut it| relay.end(call, results, &mut it.as_context_mut()))
                    })
                })
            }
            (Some(_), Waiting::OnFiber) => {
                place.func_new_async(name, move |mut store, _, parameters, results| {
                    let relay = relay.clone();
                    Box::new(async move {
                        let call = relay.begin(parameters, &mut store)?;
                        call.function
                            .call_async(&mut store, &call.parameters, results)
                            .await?;
                        relay.end(call, results, &mut store)
                    })
                })
            }
        }?;
    }
    linker.allow_shadowing(false);
    Ok(!provided.is_empty())
}

/// The way to one function of a provider.
struct Relay {
    position: usize,
    export: ComponentExportIndex,
    /// The provider's resources.
    own: Vec<ComponentExportIndex>,
}

/// A call, as the provider is to get it.
struct Relayed {
    function: Func,
    parameters: Vec<Val>,
    borrowed: Vec<ResourceAny>,
}

impl Relay {
    fn begin(
        &self,
        parameters: &[Val],
        store: &mut StoreContextMut<'_, Host>,
    ) -> wasmtime::Result<Relayed> {
        let instance = store.data().providers[self.position];
        let function = instance.get_func(&mut *store, self.export);
        let function =
            function.ok_or_else(|| format_err!("the preloaded export is no function"))?;
        let (mut parameters, mut borrowed) = (parameters.to_vec(), Vec::new());
        for parameter in &mut parameters {
            each_resource(parameter, &mut |it| {
                unwrap(it, self.position as u32, &mut borrowed, store)
            })?;
        }
        Ok(Relayed {
            function,
            parameters,
            borrowed,
        })
    }

    fn end(
        &self,
        call: Relayed,
        results: &mut [Val],
        store: &mut StoreContextMut<'_, Host>,
    ) -> wasmtime::Result<()> {
        (call.borrowed.into_iter()).try_for_each(|it| it.resource_drop(&mut *store))?;
        let instance = store.data().providers[self.position];
        let own = Vec::from_iter(
            self.own
                .iter()
                .filter_map(|it| instance.get_resource(&mut *store, it)),
        );
        let mut wrap = |resource: &mut ResourceAny| {
            if own.contains(&resource.ty()) {
                let number = store.data_mut().resources.push(*resource)?.rep();
                *resource = ResourceDynamic::new_own(number, self.position as u32)
                    .try_into_resource_any(&mut *store)?;
            }
            Ok(())
        };
        results
            .iter_mut()
            .try_for_each(|result| each_resource(result, &mut wrap))
    }
}

/// The provider's resource that its importer held under this number.
fn take(number: u32, store: &mut StoreContextMut<'_, Host>) -> wasmtime::Result<ResourceAny> {
    Ok(store
        .data_mut()
        .resources
        .delete(Resource::new_own(number))?)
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
