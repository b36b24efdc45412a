//! A preloaded module that imports from the main one, such as its memory.
//!
//! Each then needs the other to be instantiated first. So the main module gets host functions, which
//! pass each call on once the shim is there.

use std::sync::{Arc, OnceLock};

use wasmtime::{Caller, ExternType, Func, Instance, Linker, Module, Store, Val, format_err};

use crate::runner::guest::wasi::Host;

pub struct Shim<'a> {
    module: &'a Module,
    /// Its exported functions, by name.
    targets: Vec<(&'a str, Arc<OnceLock<Func>>)>,
}

impl<'a> Shim<'a> {
    /// `None` unless `module` imports something that only `main` has, under whatever module's name.
    pub fn declare(
        name: &str,
        module: &'a Module,
        main: &Module,
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<Option<Self>> {
        let mut missing = module
            .imports()
            .filter(|it| linker.get_by_import(&mut *store, it).is_none());
        if !missing.any(|import| main.get_export(import.name()).is_some()) {
            return Ok(None);
        }
        let mut targets = Vec::new();
        for export in module.exports() {
            let ExternType::Func(ty) = export.ty() else {
                continue;
            };
            let target = Arc::<OnceLock<Func>>::default();
            targets.push((export.name(), target.clone()));
            let early = format!(
                "{name}.{} was called by a start function, before its shim could be made",
                export.name()
            );
            let pass_on =
                move |caller: Caller<'_, Host>, parameters: &[Val], results: &mut [Val]| {
                    let target = target.get().ok_or_else(|| format_err!("{early}"))?;
                    target.call(caller, parameters, results)
                };
            linker.func_new(name, export.name(), ty, pass_on)?;
        }
        Ok(Some(Self { module, targets }))
    }

    /// Gives the linker what the shim takes from `main`.
    pub fn link(
        &self,
        main: Instance,
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<&Module> {
        for import in self.module.imports() {
            if linker.get_by_import(&mut *store, &import).is_none()
                && let Some(export) = main.get_export(&mut *store, import.name())
            {
                linker.define(&*store, import.module(), import.name(), export)?;
            }
        }
        Ok(self.module)
    }

    pub fn instantiate(
        &self,
        linker: &Linker<Host>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<()> {
        let instance = linker.instantiate(&mut *store, self.module)?;
        for (name, target) in &self.targets {
            target.get_or_init(|| {
                instance
                    .get_func(&mut *store, name)
                    .expect("the module exports it")
            });
        }
        let initialize = instance.get_func(&mut *store, "_initialize");
        initialize.map_or(Ok(()), |it| it.call(store, &[], &mut []))
    }
}
