//! `wasmheat instrument`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use wasmheat::Wasm;
use wasmheat::standalone::{self, DumpTo, Instrumenter};

use super::files::Destination;
use crate::input::sources::{file, fitting_symbols};
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// The module (.wasm or .wat)
    module: PathBuf,

    /// What to count
    #[arg(short, long, value_enum)]
    event: Event,

    /// Where to write the instrumented one [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Where it keeps its counts. With globals, fuel has no stacks, and heap needs the JavaScript module
    #[arg(long, value_enum, default_value = "memory")]
    storage: Storage,

    /// Have a WASI command write its dump as it ends: to `stderr`, or to this path of the guest
    #[arg(long, value_name = "GUEST-PATH|stderr")]
    dump_to: Option<String>,

    /// Also write the JavaScript module that takes dumps, such as wasmheat.mjs
    #[arg(long, value_name = "FILE")]
    js: Option<PathBuf>,

    /// For heap, find the allocators of a stripped module by its unstripped build or symbol map
    #[arg(long, value_name = "FILE", value_parser = file)]
    symbols: Option<PathBuf>,

    /// Files of which one may have its symbols. `wasmheat record` cannot tell which.
    #[arg(long, hide = true)]
    possible_symbols: Vec<PathBuf>,

    #[command(flatten)]
    probes: ProbeOptions,
}

/// What `wasmheat record` passes on.
#[derive(Args)]
pub struct ProbeOptions {
    /// For fuel and heap, the most stacks to keep apart in each instance [default: 200000]
    #[arg(long, value_name = "STACKS")]
    pub max_stacks: Option<usize>,

    /// For heap, a function of an allocator, such as 'pool_alloc(_, size)' or 'pool_free(_, ptr)'.
    /// Each parameter is size, count, ptr, out or _. Repeatable
    #[arg(long, value_name = "NAME(PARAMETERS)")]
    pub allocator: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    /// Exact fuel and calls
    Fuel,
    /// Every allocation and free
    Heap,
    /// How often each line ran
    Coverage,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Storage {
    /// Runs in every engine
    Globals,
    /// Needs multi-memory, and compiles sooner
    Memory,
}

impl From<Storage> for standalone::Storage {
    fn from(storage: Storage) -> Self {
        match storage {
            Storage::Globals => Self::Globals,
            Storage::Memory => Self::Memory,
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let path = arguments.module.as_path();
    let inputs = Vec::from_iter([path].into_iter().chain(arguments.symbols.as_deref()));
    let mut destination = Destination::for_wasm(arguments.output.as_deref(), &inputs)?;
    let js = (arguments.js.as_deref()).map(|js| Destination::new(Some(js), &inputs));
    let js = js.transpose()?;

    let wasm = Wasm::from_file(path)?;
    let fitting = fitting_symbols(&wasm, &arguments.possible_symbols).next();
    let mut wasm = fitting.map_or(wasm, |(_, named)| named);
    if let Some(symbols) = &arguments.symbols {
        wasm = wasm.with_symbols(symbols)?;
    }
    let mut instrumenter = Instrumenter::new(match arguments.event {
        Event::Fuel => wasmheat::Event::Fuel,
        Event::Heap => wasmheat::Event::Heap,
        Event::Coverage => wasmheat::Event::Coverage,
    });
    instrumenter = instrumenter.storage(arguments.storage.into());
    instrumenter = match arguments.dump_to.as_deref() {
        Some("stderr") => instrumenter.dump_to(DumpTo::Stderr),
        Some(path) => instrumenter.dump_to(DumpTo::File(path.to_owned())),
        None => instrumenter,
    };
    instrumenter =
        (arguments.probes.max_stacks.into_iter()).fold(instrumenter, Instrumenter::max_stacks);
    instrumenter = (arguments.probes.allocator.iter()).fold(instrumenter, Instrumenter::allocator);

    destination.write(&instrumenter.instrument(&wasm)?)?;
    terminal::say(&destination.receipt());
    if let Some(mut js) = js {
        js.write(wasmheat_js::MODULE.as_bytes())?;
        terminal::say(&js.receipt());
    }
    Ok(ExitCode::SUCCESS)
}
