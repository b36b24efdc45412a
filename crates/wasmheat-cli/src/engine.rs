//! The engine, its cache, and something to look at while it compiles.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use wasmheat::Wasm;
use wasmheat::profile::printable;
use wasmtime::{Cache, Config, Engine};

use crate::terminal;

/// What compiles sooner than this needs no word.
const PATIENCE: Duration = Duration::from_secs(1);
const DEFAULT_WASM_STACK: usize = 512 << 10;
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

pub fn new(mut config: Config, has_probes: bool, use_cache: bool) -> Result<Engine> {
    if has_probes {
        // Probes make frames larger, which must not overflow a stack that would have held.
        config
            .max_wasm_stack(4 * DEFAULT_WASM_STACK)
            .async_stack_size(8 * DEFAULT_WASM_STACK);
    }
    if use_cache {
        match Cache::from_file(None) {
            Ok(cache) => drop(config.cache(Some(cache))),
            Err(cause) => terminal::warning(&format!("compiling without a cache: {cause:#}")),
        }
    }
    Ok(Engine::new(&config)?)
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
