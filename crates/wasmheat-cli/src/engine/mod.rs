//! The engine, its cache, and something to look at while it compiles.

pub mod options;

use std::io::IsTerminal;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use wasmheat::Wasm;
use wasmheat::profile::printable;
use wasmtime::{Cache, Config};

use self::options::{Probes, WasmtimeOptions};
use crate::terminal;

/// What compiles sooner than this needs no word.
const PATIENCE: Duration = Duration::from_secs(1);
/// Wasmtime's defaults, and what its command adds to a given wasm stack to make a fiber's.
const DEFAULT_WASM_STACK: usize = 512 << 10;
const DEFAULT_FIBER_STACK: usize = 2 << 20;
const HOST_STACK: usize = 512 << 10;
/// Probes make frames larger, which must not overflow a stack that would have held.
const STACK_FACTOR_OF_PROBES: usize = 4;
/// The Pulley that this machine can run.
const PULLEY_TARGET: &str = match (usize::BITS, cfg!(target_endian = "big")) {
    (64, false) => "pulley64",
    (64, true) => "pulley64be",
    (_, false) => "pulley32",
    (_, true) => "pulley32be",
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// Compile to machine code
    Cranelift,
    /// Compile to bytecode for Wasmtime's interpreter
    Pulley,
}

impl Backend {
    /// Wasmtime's defaults, for this backend.
    pub fn config(self) -> Result<Config> {
        let mut config = Config::new();
        if self == Self::Pulley {
            config.target(PULLEY_TARGET)?;
        }
        Ok(config)
    }
}

/// Makes `--engine pulley` and `--target pulley64` say the same.
pub fn settle_backend(backend: &mut Backend, options: &mut WasmtimeOptions) -> Result<()> {
    if *backend == Backend::Pulley {
        let target = options.target.get_or_insert(PULLEY_TARGET.to_owned());
        ensure!(
            target == PULLEY_TARGET,
            "--engine pulley cannot go with --target {target}"
        );
    } else if options.target.as_deref() == Some(PULLEY_TARGET) {
        *backend = Backend::Pulley;
    }
    Ok(())
}

/// What `wasmtime run` makes of the options, for a guest with these probes.
pub fn config(options: &WasmtimeOptions, probes: Probes, no_cache: bool) -> Result<Config> {
    options.check_probes(probes)?;
    let mut options = options.clone();
    let uses_cache = options.codegen.cache.replace(false) != Some(false) && !no_cache;
    let wasm = &mut options.wasm;
    if wasm.timeout.is_some() {
        wasm.epoch_interruption = Some(true);
    }
    if probes != Probes::None {
        let for_given = wasm.max_wasm_stack.map(|it| it.saturating_add(HOST_STACK));
        let fiber = wasm
            .async_stack_size
            .or(for_given)
            .unwrap_or(DEFAULT_FIBER_STACK);
        let stack = wasm.max_wasm_stack.unwrap_or(DEFAULT_WASM_STACK);
        wasm.async_stack_size = Some(fiber.saturating_mul(STACK_FACTOR_OF_PROBES));
        wasm.max_wasm_stack = Some(stack.saturating_mul(STACK_FACTOR_OF_PROBES));
    }
    ensure!(
        wasm.max_wasm_stack.is_none_or(|it| it < usize::MAX / 2),
        "-W max-wasm-stack is larger than any memory"
    );
    let mut config = options.config(None)?;
    let file = options.codegen.cache_config.as_deref().map(Path::new);
    match uses_cache.then(|| Cache::from_file(file)) {
        Some(Ok(cache)) => drop(config.cache(Some(cache))),
        Some(Err(cause)) if file.is_some() => {
            return Err(anyhow::Error::from(cause)).context("cannot use -C cache-config");
        }
        Some(Err(cause)) => terminal::warning(&format!("compiling without a cache: {cause:#}")),
        None => {}
    }
    Ok(config)
}

/// Runs `compile`, and says so if it takes long.
pub fn with_progress<R>(name: &str, wasm: &Wasm, quiet: bool, compile: impl FnOnce() -> R) -> R {
    if quiet {
        return compile();
    }
    let message = format!(
        "compiling {} ({:.1} MB)",
        printable(name),
        wasm.bytes().len() as f64 / 1e6
    );
    let (working, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let spinner = ProgressBar::new_spinner().with_message(message.clone());
            if finished.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            if !std::io::stderr().is_terminal() {
                return terminal::say(&format!("{message}\n"));
            }
            if let Ok(style) = ProgressStyle::with_template("{spinner} {msg} {elapsed}") {
                spinner.set_style(style);
            }
            while finished.recv_timeout(PATIENCE / 10) == Err(RecvTimeoutError::Timeout) {
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        let _working = working;
        compile()
    })
}
