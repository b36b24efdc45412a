//! `wasmheat size`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use wasmheat::Wasm;
use wasmheat_core::size::{self, Options};
use wasmheat_report::{format_value, short_name};

use crate::input::ownership::Ownership;
use crate::input::sources::{self, file};
use crate::input::{DEFAULT_PROFILE, stored};
use crate::output::{self, Report};
use crate::runner::live::Live;
use crate::runner::outcome::Outcome;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// A module or component, in binary or text form
    module: PathBuf,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, help = output::HELP)]
    output: Vec<PathBuf>,

    /// Put each function under those that keep it alive, so that its total is what removing it frees
    #[arg(long)]
    retained: bool,

    /// Show the copies of a generic function or template as one
    #[arg(long)]
    group_generics: bool,

    /// Also show the bytes that never ran, by this profile from `-e coverage`
    #[arg(long, value_name = "PROFILE")]
    coverage: Option<PathBuf>,

    /// Name the code of a stripped module from its unstripped build, debug file, source map or symbol map
    #[arg(long, value_name = "FILE", value_parser = file)]
    symbols: Option<PathBuf>,

    #[command(flatten)]
    ownership: Ownership,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    folders: sources::Folders,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (modules, symbols) = (
        std::slice::from_ref(&arguments.module),
        arguments.symbols.as_deref(),
    );
    let report = Report::of_modules(modules, symbols, &arguments.folders, &arguments.ownership);
    let outputs = output::check(&arguments.output, arguments.coverage.as_slice(), &report)?;
    let mut wasm = Wasm::from_file(&arguments.module)?;
    if let Some(symbols) = &arguments.symbols {
        wasm = wasm.with_symbols(symbols)?;
    }
    let coverage = (arguments.coverage.as_deref().map(stored::read)).transpose()?;
    let options = Options {
        by_retainer: arguments.retained,
        coverage: coverage.as_ref(),
        rename: arguments.group_generics.then_some(generic_name),
    };
    // Compressing takes about as long as all the rest.
    let (lengths, outcome) = std::thread::scope(|scope| {
        let measure = || (!arguments.quiet).then(|| size::stripped_lengths(&wasm));
        let lengths = std::thread::Builder::new().spawn_scoped(scope, measure)?;
        let profile = Some(size::profile(&wasm, options)?);
        let (live, ownership) = (Live::default(), &arguments.ownership);
        let outcome = Outcome::deliver(profile, outputs, live, ownership, arguments.quiet);
        anyhow::Ok((
            lengths.join().ok().context("cannot compress the module")?,
            outcome,
        ))
    })?;
    let figures = lengths.map(|[stripped, gzipped]| {
        let rows = [
            ("the file", wasm.bytes().len()),
            ("stripped", stripped),
            ("stripped and gzipped", gzipped),
        ];
        String::from_iter(rows.map(|(name, bytes)| {
            let [rounded, exact] = ["bytes", "count"].map(|unit| format_value(bytes as i64, unit));
            format!("\n{name:<20}  {rounded:>9}  ({exact} bytes)")
        })) + "\n"
    });
    Ok(outcome.with_figures(figures).exit_code())
}

/// LLVM numbers the copies that have one name, as in `drop_in_place::<Error>.573`.
fn generic_name(name: &str) -> String {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let numbered = name
        .rsplit_once('.')
        .filter(|(rest, end)| rest.contains("::") && is_number(end));
    short_name(numbered.map_or(name, |(rest, _)| rest))
}
