//! The engine, its cache, and something to look at while it compiles.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use wasmheat::profile::printable;
use wasmtime::{Cache, Config, Engine};

use crate::terminal;

/// What compiles sooner than this needs no word.
const PATIENCE: Duration = Duration::from_secs(1);
const DEFAULT_WASM_STACK: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// Compile to machine code
    Cranelift,
    /// Compile to bytecode for Wasmtime's interpreter
    Pulley,
}

/// An engine with Wasmtime's defaults, and what the profiler needs besides.
pub fn engine(
    profiler: &wasmheat::Builder,
    backend: Backend,
    has_probes: bool,
    use_cache: bool,
    adjust: impl FnOnce(&mut Config),
) -> Result<Engine> {
    let mut config = Config::new();
    adjust(&mut config);
    if backend == Backend::Pulley {
        config.target(crate::sources::PULLEY_TARGET)?;
    }
    if has_probes {
        // Probes make frames larger, which must not overflow a stack that would have held.
        config
            .max_wasm_stack(4 * DEFAULT_WASM_STACK)
            .async_stack_size(8 * DEFAULT_WASM_STACK);
    }
    profiler.configure(&mut config);
    if use_cache {
        match Cache::from_file(None) {
            Ok(cache) => drop(config.cache(Some(cache))),
            Err(cause) => terminal::warning(&format!("compiling without a cache: {cause:#}")),
        }
    }
    Ok(Engine::new(&config)?)
}

/// Runs `compile`, and says so if it takes long.
pub fn with_progress<R>(name: &str, bytes: usize, quiet: bool, compile: impl FnOnce() -> R) -> R {
    if quiet {
        return compile();
    }
    let message = format!(
        "compiling {} ({:.1} MB)",
        printable(name),
        bytes as f64 / 1e6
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
