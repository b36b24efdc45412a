//! The world that a guest sees, and the store that holds it.

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use wasmtime::component::{Instance, ResourceTable};
use wasmtime::{Engine, Store, StoreLimits, StoreLimitsBuilder};
use wasmtime_cli_flags::{KeyValuePair, WasmOptions};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_config::WasiConfigVariables;
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};
use wasmtime_wasi_keyvalue::{WasiKeyValueCtx, WasiKeyValueCtxBuilder};
use wasmtime_wasi_tls::{WasiTlsCtx, WasiTlsCtxBuilder, WasiTlsCtxView, WasiTlsView};

use super::arguments::{Arguments, host_and_guest};
use super::fixed_clock::FixedClock;
use super::outgoing::Outgoing;

/// An epoch deadline that never comes, and does not overflow when the epoch is added to it.
const NEVER: u64 = u64::MAX / 2;

pub struct Host {
    pub wasi: WasiP1Ctx,
    pub fixed_clock: Option<FixedClock>,
    pub config: WasiConfigVariables,
    pub keyvalue: WasiKeyValueCtx,
    pub outgoing: Outgoing,
    http: WasiHttpCtx,
    /// Made when it is first needed, as it loads the root certificates.
    tls: Option<WasiTlsCtx>,
    limits: StoreLimits,
    /// The instances of the preloaded components.
    pub providers: Vec<Instance>,
    /// The resources of those, by the numbers under which their importers hold them.
    pub resources: ResourceTable,
}

/// A store with all that the options give a guest. It has no stdin, unless `adjust` gives it one.
pub fn new_store(
    engine: &Engine,
    arguments: &Arguments,
    adjust: impl FnOnce(&mut WasiCtxBuilder),
) -> Result<Store<Host>> {
    let (mut builder, fixed_clock) = world(arguments)?;
    adjust(&mut builder);
    let options = &arguments.wasmtime.wasi;
    let pair = |it: &KeyValuePair| (it.key.clone(), it.value.clone());
    let mut host = Host {
        wasi: builder.build_p1(),
        fixed_clock,
        config: options.config_var.iter().map(pair).collect(),
        keyvalue: WasiKeyValueCtxBuilder::new()
            .in_memory_data(options.keyvalue_in_memory_data.iter().map(pair))
            .build(),
        outgoing: Outgoing::new(options),
        http: WasiHttpCtx::new(),
        tls: None,
        limits: limits(&arguments.wasmtime.wasm),
        providers: Vec::new(),
        resources: ResourceTable::new(),
    };
    if let Some(bytes) = options.max_http_fields_size {
        host.http.set_field_size_limit(bytes);
    }
    let mut store = Store::new(engine, host);
    store.limiter(|host| &mut host.limits);
    if let Some(count) = options.max_resources {
        store.data_mut().ctx().table.set_max_capacity(count);
        if let Some(table) = store.concurrent_resource_table() {
            table.set_max_capacity(count);
        }
    }
    if let Some(fuel) = options.hostcall_fuel {
        store.set_hostcall_fuel(fuel);
    }
    if let Some(count) = options.max_component_handles {
        store.set_max_component_handles(count);
    }
    store.set_epoch_deadline(NEVER);
    if engine.get_consume_fuel() {
        store.set_fuel(arguments.wasmtime.wasm.fuel.unwrap_or(u64::MAX))?;
    }
    Ok(store)
}

fn limits(options: &WasmOptions) -> StoreLimits {
    type Builder = StoreLimitsBuilder;
    type Limit = fn(Builder, usize) -> Builder;
    let limits: [(_, Limit); 5] = [
        (options.max_memory_size, Builder::memory_size),
        (options.max_table_elements, Builder::table_elements),
        (options.max_instances, Builder::instances),
        (options.max_tables, Builder::tables),
        (options.max_memories, Builder::memories),
    ];
    let builder = Builder::new().trap_on_grow_failure(options.trap_on_grow_failure == Some(true));
    let set = |builder, (limit, set): (Option<usize>, _)| limit.into_iter().fold(builder, set);
    limits.into_iter().fold(builder, set).build()
}

/// Also returns the clock, if that is fixed.
pub fn world(arguments: &Arguments) -> Result<(WasiCtxBuilder, Option<FixedClock>)> {
    let (mut builder, options) = (WasiCtxBuilder::new(), &arguments.wasmtime.wasi);
    if options.inherit_stdout != Some(false) {
        builder.inherit_stdout();
    }
    if options.inherit_stderr != Some(false) {
        builder.inherit_stderr();
    }

    // Like Wasmtime, we keep the module's folder from the guest.
    let program = arguments.module().file_name().unwrap_or_default();
    builder
        .arg(
            arguments
                .argv0
                .as_deref()
                .unwrap_or(&program.to_string_lossy()),
        )
        .args(&arguments.command[1..]);
    add_variables(&mut builder, arguments)?;

    let writable = arguments.dir.iter().map(|it| (it, FsPerms::ReadWrite));
    let readable = arguments
        .read_only_dir
        .iter()
        .map(|it| (it, FsPerms::ReadOnly));
    for (folder, permissions) in writable.chain(readable) {
        let (host, guest) = host_and_guest(folder);
        (builder.preopened_dir(host, guest, permissions))
            .map_err(anyhow::Error::from)
            .with_context(|| format!("cannot open the folder {host}"))?;
    }
    if let Some(folder) = &options.cwd {
        builder.initial_cwd(folder);
    }

    if options.inherit_network == Some(true) {
        builder.inherit_network().allow_tcp(true).allow_udp(true);
    }
    options.tcp.map(|it| builder.allow_tcp(it));
    options.udp.map(|it| builder.allow_udp(it));
    (options.allow_ip_name_lookup).map(|it| builder.allow_ip_name_lookup(it));
    (options.max_random_size).map(|it| builder.max_random_size(it));

    let fixed_clock = arguments.fixed_clock.then(FixedClock::default);
    if let Some(clock) = &fixed_clock {
        builder
            .wall_clock(clock.clone())
            .monotonic_clock(clock.clone());
    }
    if let Some(seed) = arguments.seed {
        builder.secure_random(Xoshiro256PlusPlus::seed_from_u64(seed));
        builder
            .insecure_random(Xoshiro256PlusPlus::seed_from_u64(!seed))
            .insecure_random_seed(seed.into());
    }
    Ok((builder, fixed_clock))
}

fn add_variables(builder: &mut WasiCtxBuilder, arguments: &Arguments) -> Result<()> {
    let text = |name: &str, value: std::ffi::OsString| {
        (value.into_string().ok()).with_context(|| format!("${name} is not UTF-8"))
    };
    if arguments.wasmtime.wasi.inherit_env == Some(true) {
        for (name, value) in std::env::vars_os() {
            let name = text(&name.to_string_lossy(), name.clone())?;
            builder.env(&name, text(&name, value)?);
        }
    }
    for variable in &arguments.env {
        if let Some((name, value)) = variable.split_once('=') {
            builder.env(name, value);
        } else if let Some(value) = std::env::var_os(variable) {
            builder.env(variable, text(variable, value)?);
        }
    }
    Ok(())
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            ctx: &mut self.http,
            table: self.wasi.ctx().table,
            hooks: &mut self.outgoing,
        }
    }
}

impl WasiTlsView for Host {
    fn tls(&mut self) -> WasiTlsCtxView<'_> {
        WasiTlsCtxView {
            ctx: (self.tls).get_or_insert_with(|| WasiTlsCtxBuilder::new().build()),
            table: self.wasi.ctx().table,
        }
    }
}
