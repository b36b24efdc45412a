//! `wasmheat pgo instrument`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use wasmheat::{Wasm, pgo};

use crate::commands::files::Destination;
use crate::commands::instrument::Storage;
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// The module or component (.wasm or .wat)
    module: PathBuf,

    /// Where to write the instrumented one [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to count
    #[arg(short, long, value_enum, default_value = "three-globals")]
    strategy: Strategy,

    /// Where the counters strategy keeps them [default: globals, if they will do]
    #[arg(long, value_enum)]
    storage: Option<Storage>,

    #[command(flatten)]
    _tables: WinlinerTables,
}

// Winliner refuses a module with such a table unless it has these promises. We refuse none, and
// rely on none.
#[derive(Args)]
pub struct WinlinerTables {
    /// Accepted as in winliner, and changes nothing
    #[arg(long)]
    allow_table_mutation: bool,

    /// Accepted as in winliner, and changes nothing
    #[arg(long)]
    allow_table_imports: bool,

    /// Accepted as in winliner, and changes nothing
    #[arg(long)]
    allow_arbitrary_element_offsets: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Strategy {
    /// The top callees of each indirect call, and all calls and branches. Gains the most
    Counters,
    /// The last callee of each indirect call, as winliner counts it
    ThreeGlobals,
    /// Every indirect call, through the import winliner.add_indirect_call
    HostCalls,
}

impl From<Strategy> for pgo::Strategy {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Counters => Self::Counters,
            Strategy::ThreeGlobals => Self::ThreeGlobals,
            Strategy::HostCalls => Self::HostCalls,
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let path = arguments.module.as_path();
    let mut destination = Destination::for_wasm(arguments.output.as_deref(), &[path])?;
    let mut instrumenter = pgo::Instrumenter::new();
    instrumenter.strategy(arguments.strategy.into());
    if let Some(storage) = arguments.storage {
        instrumenter.storage(storage.into());
    }
    let instrumented = instrumenter
        .instrument_with_report(Wasm::from_file(path)?.bytes())
        .with_context(|| format!("cannot instrument {}", path.display()))?;
    destination.write(&instrumented.wasm)?;
    super::report::warn_of_dropped(&instrumented.dropped_sections);
    terminal::say(&destination.receipt());
    Ok(())
}
