//! The imports of a component, one function or resource at a time.

use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, Linker, LinkerInstance, ResourceType};

/// The patch versions under which Wasmtime defines WASI. It serves an import of any other with those.
const WASI_VERSIONS: [(&str, &str); 2] = [("@0.2.", "12"), ("@0.3.", "0")];

pub struct Import {
    /// `None` for one at the top.
    pub interface: Option<String>,
    pub name: String,
    /// `None` for a resource.
    pub function: Option<ComponentFunc>,
}

/// A resource that one interface takes from another is the same type, and is only listed once.
pub fn imports(component: &Component) -> Vec<Import> {
    let (engine, mut found) = (component.engine(), Vec::new());
    let mut resources: Vec<ResourceType> = Vec::new();
    let mut add = |interface: Option<&str>, name: &str, item: ComponentItem| {
        let function = match item {
            ComponentItem::ComponentFunc(function) => Some(function),
            ComponentItem::Resource(ty) if !resources.contains(&ty) => {
                resources.push(ty);
                None
            }
            _ => return,
        };
        found.push(Import {
            interface: interface.map(str::to_owned),
            name: name.to_owned(),
            function,
        });
    };
    for (outer, import) in component.component_type().imports(engine) {
        match import.ty {
            ComponentItem::ComponentInstance(interface) => {
                (interface.exports(engine)).for_each(|(name, it)| add(Some(outer), name, it.ty));
            }
            item => add(None, outer, item),
        }
    }
    found
}

impl Import {
    pub fn full_name(&self) -> String {
        match &self.interface {
            Some(interface) => format!("{interface}#{}", self.name),
            None => self.name.clone(),
        }
    }

    /// Whether the user means it by `text`, which may lack its interface or that one's version.
    pub fn is_called(&self, text: &str) -> bool {
        let unversioned = self.interface.as_ref().and_then(|it| it.split('@').next());
        let names = [
            self.name.clone(),
            self.full_name(),
            format!("{}#{}", unversioned.unwrap_or(""), self.name),
        ];
        names.iter().any(|name| name == text)
    }

    /// Where in the linker it belongs.
    pub fn place<'a, T>(
        &self,
        linker: &'a mut Linker<T>,
    ) -> wasmtime::Result<LinkerInstance<'a, T>> {
        match &self.interface {
            Some(interface) => linker.instance(&linked_name(interface)),
            None => Ok(linker.root()),
        }
    }
}

/// The name under which the linker has an import, if it has it.
fn linked_name(import: &str) -> String {
    let linked = WASI_VERSIONS.iter().find_map(|(series, linked)| {
        let (interface, patch) = import.split_once(series)?;
        let is_wasi = import.starts_with("wasi:") && !patch.contains('-');
        is_wasi.then(|| format!("{interface}{series}{linked}"))
    });
    linked.unwrap_or_else(|| import.to_owned())
}
