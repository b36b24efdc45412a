//! Stand-ins for the imports of a component that nothing provides. Calling one fails.
//!
//! Wasmtime's `define_unknown_imports_as_traps` will not do. It goes by exact names, so it hides
//! WASI from a component that imports any version but the linker's own. And it makes a new type for
//! a resource that one interface takes from another.

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker, LinkerInstance, ResourceType};
use wasmtime::{Engine, bail};

/// The version under which Wasmtime defines WASI p2. It serves an import of any 0.2 with that.
const WASI_VERSION: &str = "0.2.12";

/// `linker` does not allow shadowing, so what it has already stays as it is.
pub fn define<T>(linker: &mut Linker<T>, component: &Component) {
    let mut stubber = Stubber {
        engine: component.engine(),
        resources: Vec::new(),
    };
    for (name, import) in component.component_type().imports(component.engine()) {
        stubber.item(&mut linker.root(), &linked_name(name), name, &import.ty);
    }
}

/// The name under which the linker has an import, if it has it.
fn linked_name(import: &str) -> String {
    match import.split_once("@0.2.") {
        Some((interface, patch)) if import.starts_with("wasi:") && !patch.contains('-') => {
            format!("{interface}@{WASI_VERSION}")
        }
        _ => import.to_owned(),
    }
}

struct Stubber<'a> {
    engine: &'a Engine,
    /// Those met so far. Where one comes again, it is the same type, and needs no definition.
    resources: Vec<ResourceType>,
}

impl Stubber<'_> {
    /// `path` is what the error calls the item.
    fn item<T>(
        &mut self,
        linker: &mut LinkerInstance<'_, T>,
        name: &str,
        path: &str,
        item: &ComponentItem,
    ) {
        // Defining fails for a name that is taken. Linking reports whatever is still missing.
        let _ = match item {
            ComponentItem::ComponentFunc(_) => {
                let path = path.to_owned();
                linker.func_new(name, move |_, _, _, _| {
                    bail!("unknown import: `{path}` has not been defined")
                })
            }
            ComponentItem::Resource(ty) if !self.resources.contains(ty) => {
                self.resources.push(*ty);
                linker.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))
            }
            ComponentItem::ComponentInstance(instance) => {
                linker.instance(name).map(|mut linker| {
                    for (name, export) in instance.exports(self.engine) {
                        self.item(&mut linker, name, &format!("{path}#{name}"), &export.ty);
                    }
                })
            }
            _ => Ok(()),
        };
    }
}
