//! `wasmheat resolve`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use wasmheat::Wasm;
use wasmheat::standalone::Resolver;
use wasmheat_wasm::input::Input;

use crate::input::DEFAULT_PROFILE;
use crate::input::sources::{self, file};
use crate::output::{self, Report};
use crate::runner::live::Live;
use crate::runner::options::Shown;
use crate::runner::outcome::Outcome;

/// A dump as text can be twice the size of the probes' memory.
const MAX_DUMP_BYTES: u64 = 2 << 30;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Dumps of instrumented modules, or logs that hold them
    #[arg(required = true, value_name = "DUMP")]
    dumps: Vec<PathBuf>,

    /// The module as it was before it was instrumented. Repeatable
    #[arg(long, required = true, value_name = "FILE", value_parser = file)]
    module: Vec<PathBuf>,

    /// Name the frames of a stripped module from its unstripped build, debug file, source map or symbol map
    #[arg(long, value_name = "FILE", value_parser = file)]
    symbols: Option<PathBuf>,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, help = output::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    shown: Shown,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    folders: sources::Folders,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (symbols, ownership) = (arguments.symbols.as_deref(), &arguments.shown.ownership);
    let report = Report::of_modules(&arguments.module, symbols, &arguments.folders, ownership);
    let outputs = output::check(&arguments.output, &arguments.dumps, &report)?;
    let mut modules =
        (arguments.module.iter().map(Wasm::from_file)).collect::<Result<Vec<_>, _>>()?;
    if let Some(symbols) = &arguments.symbols {
        ensure!(
            modules.len() == 1,
            "--symbols is for one module; give each unstripped build as --module"
        );
        modules[0] = modules[0].clone().with_symbols(symbols)?;
    }
    let mut resolver = Resolver::new(modules);
    for path in &arguments.dumps {
        add(&mut resolver, path).with_context(|| format!("cannot use {}", path.display()))?;
    }
    let profile = profile(&resolver, &arguments.shown)?;
    let outcome = Outcome::deliver(
        Some(profile),
        outputs,
        Live::default(),
        &arguments.shown.ownership,
        arguments.quiet,
    );
    Ok(outcome.exit_code())
}

pub fn add(resolver: &mut Resolver, path: &Path) -> Result<()> {
    Ok(resolver.add(&Input::regular_or_pipe(path)?.read(MAX_DUMP_BYTES)?)?)
}

pub fn profile(resolver: &Resolver, shown: &Shown) -> Result<wasmheat::Profile> {
    Ok(resolver.profile_with(|options| {
        options.host_time = !shown.no_host_time;
        options.filter.keep.clone_from(&shown.keep);
        options.filter.skip.clone_from(&shown.skip);
        options.labels.extend(shown.label.iter().cloned());
    })?)
}
