//! The world that a guest sees.

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use wasmtime::component::{Instance, ResourceTable};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};

use super::arguments::{Arguments, host_and_guest};
use super::fixed_clock::FixedClock;
use super::stdin::ReplayedStdin;

pub struct Host {
    pub wasi: WasiP1Ctx,
    pub fixed_clock: Option<FixedClock>,
    /// The instances of the preloaded components.
    pub providers: Vec<Instance>,
    /// The resources of those, by the numbers under which their importers hold them.
    pub resources: ResourceTable,
}

impl Host {
    /// Without a `stdin`, the guest has ours.
    pub fn new(arguments: &Arguments, stdin: Option<ReplayedStdin>) -> Result<Self> {
        let (mut builder, fixed_clock) = world(arguments)?;
        // File work then happens on the guest's thread, where the profile sees it.
        builder.inherit_stdin().allow_blocking_current_thread(true);
        stdin.into_iter().for_each(|stdin| _ = builder.stdin(stdin));
        Ok(Self {
            fixed_clock,
            wasi: builder.build_p1(),
            providers: Vec::new(),
            resources: ResourceTable::new(),
        })
    }
}

/// All that the options give a guest, and the clock if that is fixed. It has no stdin.
pub fn world(arguments: &Arguments) -> Result<(WasiCtxBuilder, Option<FixedClock>)> {
    let mut builder = WasiCtxBuilder::new();
    builder.inherit_stdout().inherit_stderr();

    // Like Wasmtime, we keep the module's folder from the guest.
    let program = arguments.module().file_name().unwrap_or_default();
    builder
        .arg(program.to_string_lossy())
        .args(&arguments.command[1..]);

    for variable in &arguments.env {
        if let Some((name, value)) = variable.split_once('=') {
            builder.env(name, value);
        } else if let Some(value) = std::env::var_os(variable) {
            let value = value.to_str();
            builder.env(
                variable,
                value.with_context(|| format!("${variable} is not UTF-8"))?,
            );
        }
    }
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

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}
