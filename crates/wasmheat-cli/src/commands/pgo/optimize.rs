//! `wasmheat pgo optimize`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wasmheat::Wasm;
use wasmheat::pgo::{self, Optimizer, Pass};

use super::instrument::WinlinerTables;
use super::report::{self, Report};
use crate::commands::files::{Destination, read_profile};
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// The module or component that was profiled (.wasm or .wat)
    module: PathBuf,

    /// Its profile, from `wasmheat pgo profile` or winliner [default: none, so only `thread` runs]
    #[arg(short, long, value_name = "FILE")]
    profile: Option<PathBuf>,

    /// What to make less of
    #[arg(long = "for", value_enum, value_name = "GOAL", default_value_t = Objective::Speed)]
    objective: Objective,

    /// Where to write the faster one [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Leave alone what ran less often [default: 1000]
    #[arg(long, value_name = "CALLS")]
    min_total_calls: Option<u64>,

    /// The least share of an indirect call that its guarded callees must have together [default: 0.9]
    #[arg(long, value_name = "RATIO")]
    min_ratio: Option<f64>,

    /// The most callees that an indirect call is tested for [default: 8]
    #[arg(long, value_name = "CALLEES")]
    max_targets: Option<usize>,

    /// How deeply inlined calls may nest [default: 8]
    #[arg(long, value_name = "DEPTH")]
    max_inline_depth: Option<usize>,

    /// How much the code may grow, such as 5% or 0.05 [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_growth: Option<f64>,

    /// Promise that no host or other module overwrites a module's own entries in an exported table
    #[arg(long)]
    allow_table_exports: bool,

    /// Count right and wrong guesses at each guarded call, for `wasmheat pgo counters`
    #[arg(long)]
    emit_feedback_counters: bool,

    /// Leave out a pass. Repeatable
    #[arg(long, value_parser = pass_parser(), value_name = "PASS", value_delimiter = ',')]
    skip: Vec<Pass>,

    /// Stop after this many changes, to bisect them
    #[arg(long, value_name = "CHANGES")]
    fuel: Option<u32>,

    /// Take the report's names and lines from an unstripped build, a debug file or a source map
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,

    /// How many changes and how many places passed over to list. 0 lists all
    #[arg(short = 'n', long, default_value_t = 15)]
    rows: usize,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    _tables: WinlinerTables,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Objective {
    /// The time that it takes
    Speed,
    /// The fuel that it burns, at Wasmtime's default costs
    Fuel,
}

fn pass_parser() -> impl TypedValueParser<Value = Pass> {
    let names = PossibleValuesParser::new(Pass::ALL.iter().map(|pass| pass.name()));
    names.try_map(|name| {
        (Pass::ALL.iter().copied().find(|it| it.name() == name)).ok_or("no such pass")
    })
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (module, symbols) = (arguments.module.as_path(), arguments.symbols.as_deref());
    let profile_path = arguments.profile.as_deref();
    let inputs = Vec::from_iter([module].into_iter().chain(profile_path).chain(symbols));
    let mut destination = Destination::for_wasm(arguments.output.as_deref(), &inputs)?;
    let optimizer = arguments.optimizer()?;
    let profile = profile_path
        .map(read_profile)
        .transpose()?
        .unwrap_or_default();
    let wasm = Wasm::from_file(module)?;
    let mut report = Report::new(&wasm, module, symbols)?;

    let optimized = optimizer.optimize_with_report(&profile, wasm.bytes());
    let optimized = optimized.map_err(|error| {
        let context = match (&error, profile_path) {
            (pgo::Error::OtherModule(_), Some(path)) => {
                format!("cannot use {} for", path.display())
            }
            _ => "cannot optimize".to_owned(),
        };
        anyhow::Error::from(error).context(format!("{context} {}", module.display()))
    })?;
    let mut receipts = String::new();
    if let Some(map) = &optimized.source_map {
        let mut beside = Destination::new(arguments.source_map().as_deref(), &inputs)?;
        beside.write(map.as_bytes())?;
        receipts = beside.receipt();
    }
    destination.write(&optimized.wasm)?;
    if !arguments.quiet {
        let (rows, has_feedback) = (arguments.rows, arguments.emit_feedback_counters);
        terminal::say(&report.render(&optimized, rows, has_feedback));
    }
    report::warn(&optimized);
    if optimized.decisions.is_empty() && !arguments.quiet {
        terminal::warning(match profile_path {
            Some(_) => {
                "nothing that could be changed ran often enough; train for longer, or lower --min-total-calls"
            }
            None => {
                "without a profile, only the jumps of Go's functions can be improved; \
                 train with `wasmheat pgo profile`, and give what it writes as --profile"
            }
        });
    }
    if !arguments.quiet {
        terminal::say(&(destination.receipt() + &receipts));
    }
    Ok(())
}

impl Arguments {
    /// Where the new source map goes, if there is one.
    fn source_map(&self) -> Option<PathBuf> {
        Some(self.output.as_ref()?.with_added_extension("map"))
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let mut optimizer = Optimizer::new();
        if let Some(name) = self.source_map().as_deref().and_then(Path::file_name) {
            optimizer.source_map_url(&name.to_string_lossy());
        }
        optimizer
            .objective(match self.objective {
                Objective::Speed => pgo::Objective::Speed,
                Objective::Fuel => pgo::Objective::Fuel,
            })
            .path(&self.module)
            .allow_table_exports(self.allow_table_exports)
            .emit_feedback_counters(self.emit_feedback_counters)
            .fuel(self.fuel);
        if let Some(calls) = self.min_total_calls {
            optimizer.min_total_calls(calls);
        }
        if let Some(ratio) = self.min_ratio {
            optimizer.min_ratio(ratio).context("bad --min-ratio")?;
        }
        if let Some(targets) = self.max_targets {
            optimizer.max_targets(targets);
        }
        if let Some(depth) = self.max_inline_depth {
            optimizer.max_inline_depth(depth);
        }
        if let Some(share) = self.max_growth {
            optimizer.max_growth(share).context("bad --max-growth")?;
        }
        for pass in &self.skip {
            optimizer.skip(*pass);
        }
        Ok(optimizer)
    }
}

fn share(text: &str) -> Result<f64> {
    Ok(match text.strip_suffix('%') {
        Some(percent) => percent.parse::<f64>()? / 100.0,
        None => text.parse()?,
    })
}
