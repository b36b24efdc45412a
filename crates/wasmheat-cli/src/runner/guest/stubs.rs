//! Stand-ins for the imports of a module that nothing provides.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use wasmtime::{ExternType, Linker, Module, Store, Val, format_err};

use super::wasi::Host;

/// Remembers which stand-ins were called, as the guest may have computed nonsense since.
#[derive(Clone, Default)]
pub struct Stubs {
    called: Arc<Mutex<Vec<String>>>,
}

impl Stubs {
    pub(super) fn define(
        &self,
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
        module: &Module,
    ) -> wasmtime::Result<()> {
        for import in module.imports() {
            let ExternType::Func(ty) = import.ty() else {
                continue;
            };
            if linker.get_by_import(&mut *store, &import).is_some() {
                continue;
            }
            let name = format!("{}.{}", import.module(), import.name());
            let zeros: Option<Vec<Val>> = ty.results().map(|ty| Val::default_for_ty(&ty)).collect();
            let (called, was_called) = (self.called.clone(), AtomicBool::new(false));
            linker.func_new(import.module(), import.name(), ty, move |_, _, results| {
                if !was_called.swap(true, Relaxed) {
                    called
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .push(name.clone());
                }
                let zeros = zeros
                    .as_ref()
                    .ok_or_else(|| format_err!("the stub of {name} has no zero to return"))?;
                results.copy_from_slice(zeros);
                Ok(())
            })?;
        }
        linker.define_unknown_imports_as_default_values(store, module)
    }

    pub fn warning(&self) -> Option<String> {
        let called = self.called.lock().unwrap_or_else(PoisonError::into_inner);
        (!called.is_empty()).then(|| {
            format!(
                "the guest called stubs, which did nothing and returned zeros: {}",
                called.join(", ")
            )
        })
    }
}
