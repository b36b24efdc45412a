//! Extism's plugin interface: input, output, configuration, variables and logging.
//!
//! A plugin exchanges bytes with its host through the memory of a second module, the kernel. The crate
//! `extism` keeps its own private, and needs another Wasmtime, so `kernel.wat` stands in for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use wasmheat::Wasm;
use wasmheat::profile::printable;
use wasmheat_core::sync::lock;
use wasmtime::{
    AsContextMut, Caller, Instance, Linker, Memory, Module, Store, TypedFunc, WasmParams,
    WasmResults, bail, ensure, format_err,
};

use crate::runner::guest::wasi::Host;
use crate::terminal;

/// The module that a plugin imports from.
pub const ENVIRONMENT: &str = "extism:host/env";
/// What profiles and their notes call our kernel.
pub const KERNEL_NAME: &str = "the Extism kernel";
const LOG_LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];
/// The position of the lowest level that is wanted.
const LOG_LEVEL: usize = 2;
/// What Extism allows by default, and what it counts for each variable beside its key and value.
const MAX_VARIABLE_BYTES: usize = 1 << 20;
const VARIABLE_OVERHEAD: usize = 48;

type Table = HashMap<Vec<u8>, Vec<u8>>;

pub fn is_plugin(module: &Module) -> bool {
    module
        .imports()
        .any(|import| import.module() == ENVIRONMENT)
}

pub fn kernel() -> anyhow::Result<Wasm> {
    // Assembled here, it has no lines, and so is not taken for the user's code.
    Ok(Wasm::from_bytes(
        KERNEL_NAME,
        wat::parse_str(include_str!("kernel.wat"))?,
    )?)
}

/// The instance of a kernel.
#[derive(Clone)]
pub struct Extism {
    memory: Memory,
    alloc: TypedFunc<u64, u64>,
    free: TypedFunc<u64, ()>,
    length: TypedFunc<u64, u64>,
    reset: TypedFunc<(), ()>,
    input_set: TypedFunc<(u64, u64), ()>,
    output_offset: TypedFunc<(), u64>,
    output_length: TypedFunc<(), u64>,
    error_get: TypedFunc<(), u64>,
}

impl Extism {
    /// The linker has a kernel's exports, and gets the functions that the host provides.
    pub fn link(
        linker: &mut Linker<Host>,
        store: &mut Store<Host>,
        config: &[(String, String)],
    ) -> wasmtime::Result<Self> {
        let memory = linker
            .get(&mut *store, ENVIRONMENT, "memory")?
            .into_memory();
        let extism = Self {
            memory: memory.ok_or_else(|| format_err!("the Extism kernel exports no memory"))?,
            alloc: export(linker, store, "alloc")?,
            free: export(linker, store, "free")?,
            length: export(linker, store, "length")?,
            reset: export(linker, store, "reset")?,
            input_set: export(linker, store, "input_set")?,
            output_offset: export(linker, store, "output_offset")?,
            output_length: export(linker, store, "output_length")?,
            error_get: export(linker, store, "error_get")?,
        };
        let config = config
            .iter()
            .map(|(key, value)| (key.clone().into(), value.clone().into()));
        let (config, variables) = (
            Arc::new(Mutex::new(config.collect())),
            Arc::<Mutex<Table>>::default(),
        );
        for (name, table) in [("config_get", config), ("var_get", variables.clone())] {
            let extism = extism.clone();
            linker.func_wrap(
                ENVIRONMENT,
                name,
                move |mut caller: Caller<'_, Host>, key: u64| {
                    let key = extism.take(key, &mut caller)?;
                    let table = lock(&table);
                    table
                        .get(&key)
                        .map_or(Ok(0), |value| extism.put(value, &mut caller))
                },
            )?;
        }
        let kernel = extism.clone();
        linker.func_wrap(
            ENVIRONMENT,
            "var_set",
            move |mut caller: Caller<'_, Host>, key: u64, value: u64| {
                let key = kernel.take(key, &mut caller)?;
                let variables = &mut *lock(&variables);
                if value == 0 {
                    variables.remove(&key);
                    return Ok(());
                }
                let value = kernel.take(value, &mut caller)?;
                let sizes = variables.iter().chain([(&key, &value)]);
                let size: usize = sizes
                    .map(|(key, value)| key.len() + value.len() + VARIABLE_OVERHEAD)
                    .sum();
                ensure!(
                    size <= MAX_VARIABLE_BYTES,
                    "the plugin's variables are over Extism's limit of 1 MiB"
                );
                variables.insert(key, value);
                Ok(())
            },
        )?;
        for (level, name) in LOG_LEVELS.into_iter().enumerate() {
            let extism = extism.clone();
            linker.func_wrap(
                ENVIRONMENT,
                &format!("log_{name}"),
                move |mut caller: Caller<'_, Host>, text: u64| {
                    let text = extism.take(text, &mut caller)?;
                    if level >= LOG_LEVEL {
                        terminal::say(&format!(
                            "plugin {name}: {}\n",
                            printable(&String::from_utf8_lossy(&text))
                        ));
                    }
                    Ok(())
                },
            )?;
        }
        linker.func_wrap(ENVIRONMENT, "get_log_level", || LOG_LEVEL as i32)?;
        linker.func_wrap(ENVIRONMENT, "http_request", |_: u64, _: u64| -> wasmtime::Result<u64> {
            bail!("the plugin has made an HTTP request, and no host is allowed; --stub http_request=0 gives it an empty answer")
        })?;
        linker.func_wrap(ENVIRONMENT, "http_status_code", || 0_i32)?;
        linker.func_wrap(ENVIRONMENT, "http_headers", || 0_u64)?;
        Ok(extism)
    }

    /// Starts the plugin's language as Extism does. Returns whether `_initialize` is still to run.
    pub fn construct(instance: Instance, store: &mut Store<Host>) -> wasmtime::Result<bool> {
        let constructors = instance.get_typed_func::<(), ()>(&mut *store, "__wasm_call_ctors");
        constructors.map_or(Ok(true), |it| it.call(store, ()).map(|()| false))
    }

    pub fn set_input(&self, input: &[u8], store: &mut Store<Host>) -> wasmtime::Result<()> {
        self.reset.call(&mut *store, ())?;
        let offset = self.put(input, store)?;
        self.input_set.call(store, (offset, input.len() as u64))
    }

    /// The output of a call that has returned `status`, and its error.
    pub fn output(
        &self,
        status: Option<i32>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<(Vec<u8>, Option<String>)> {
        let offset = self.output_offset.call(&mut *store, ())?;
        let length = self.output_length.call(&mut *store, ())?;
        let output = self.read(offset, length, store)?;
        let error = self.error_get.call(&mut *store, ())?;
        let message = String::from_utf8_lossy(&self.take(error, store)?).into_owned();
        let status = status
            .filter(|it| *it != 0)
            .map(|it| format!("status {it}"));
        Ok((output, Some(message).filter(|it| !it.is_empty()).or(status)))
    }

    /// Nothing has the offset 0.
    fn put(&self, bytes: &[u8], store: &mut impl AsContextMut) -> wasmtime::Result<u64> {
        let offset = self.alloc.call(&mut *store, bytes.len() as u64)?;
        ensure!(
            offset != 0 || bytes.is_empty(),
            "the Extism kernel has no room for {} bytes",
            bytes.len()
        );
        self.memory.write(store, offset as usize, bytes)?;
        Ok(offset)
    }

    /// Reads a block, and frees it.
    fn take(&self, offset: u64, store: &mut impl AsContextMut) -> wasmtime::Result<Vec<u8>> {
        let length = self.length.call(&mut *store, offset)?;
        let bytes = self.read(offset, length, store)?;
        self.free.call(store, offset)?;
        Ok(bytes)
    }

    fn read(
        &self,
        offset: u64,
        length: u64,
        store: &mut impl AsContextMut,
    ) -> wasmtime::Result<Vec<u8>> {
        let rest = self.memory.data(store.as_context()).get(offset as usize..);
        let bytes = rest.and_then(|rest| rest.get(..length as usize));
        Ok(bytes
            .ok_or_else(|| format_err!("the plugin has named bytes outside Extism's memory"))?
            .to_vec())
    }
}

fn export<P: WasmParams, R: WasmResults>(
    linker: &Linker<Host>,
    store: &mut Store<Host>,
    name: &str,
) -> wasmtime::Result<TypedFunc<P, R>> {
    let function = linker.get(&mut *store, ENVIRONMENT, name)?.into_func();
    function
        .ok_or_else(|| format_err!("the Extism kernel's `{name}` is no function"))?
        .typed(store)
}
