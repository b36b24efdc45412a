//! Finding a component's function by its name.

use anyhow::{Result, bail};
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentExportIndex};

use crate::runner::guest::program::list_exports;

/// An exported function, at the top or in an interface.
pub struct Export {
    interface: Option<String>,
    pub name: String,
    pub index: ComponentExportIndex,
    pub ty: ComponentFunc,
}

impl Export {
    pub fn full_name(&self) -> String {
        full_name(self.interface.as_deref(), &self.name)
    }
}

/// As WIT writes it: `ns:package/interface.function@1.0.0`.
fn full_name(interface: Option<&str>, function: &str) -> String {
    match interface.map(|name| (name, name.split_once('@'))) {
        None => function.to_owned(),
        Some((interface, None)) => format!("{interface}.{function}"),
        Some((_, Some((interface, version)))) => format!("{interface}.{function}@{version}"),
    }
}

pub fn find_export(component: &Component, name: &str) -> Result<Export> {
    // Imports, and Wasmtime's messages, have the form `interface@version#function`.
    let name = &match name.split_once('#') {
        Some((interface, function)) => full_name(Some(interface), function),
        None => name.to_owned(),
    };
    let all = exports(component);
    let listing = list_exports(all.iter().map(Export::full_name));
    let is_exact = |export: &Export| export.full_name().split('@').next() == name.split('@').next();
    let has_exact = all.iter().any(is_exact);
    let mut found: Vec<_> = (all.into_iter())
        .filter(|export| {
            if has_exact {
                is_exact(export)
            } else {
                export.name == *name
            }
        })
        .collect();
    if let Some(position) = found.iter().position(|export| export.full_name() == *name) {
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

/// `interface` is `None` for a function at the top.
pub fn export(component: &Component, interface: Option<&str>, name: &str) -> Option<Export> {
    let parent = match interface {
        Some(interface) => Some(component.get_export_index(None, interface)?),
        None => None,
    };
    match component.get_export(parent.as_ref(), name)? {
        (ComponentItem::ComponentFunc(ty), index) => Some(Export {
            interface: interface.map(str::to_owned),
            name: name.to_owned(),
            index,
            ty,
        }),
        _ => None,
    }
}

pub fn exports(component: &Component) -> Vec<Export> {
    let engine = component.engine();
    let mut found = Vec::new();
    for (outer, item) in component.component_type().exports(engine) {
        match item.ty {
            ComponentItem::ComponentInstance(interface) => {
                found.extend(
                    interface
                        .exports(engine)
                        .filter_map(|(name, _)| export(component, Some(outer), name)),
                );
            }
            _ => found.extend(export(component, None, outer)),
        }
    }
    found
}
