//! `wasmheat merge`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use crate::input::selection::Selection;
use crate::input::sources::{Sources, Symbols};
use crate::input::stored::read;
use crate::output::{self, Report};

#[derive(Args)]
pub struct Arguments {
    /// Files or URLs of profiles with the same sample types
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,

    #[arg(short, long, required = true, value_name = "FILE", help = output::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let inputs = &arguments.profiles;
    let report = Report::new(&arguments.sources, &arguments.selection);
    let outputs = output::check(&arguments.output, inputs, &report)?;
    let mut symbols = Symbols::new(&arguments.sources);
    let mut sum = symbols.apply(read(&inputs[0])?)?;
    for path in &inputs[1..] {
        (sum.merge(&symbols.apply(read(path)?)?))
            .with_context(|| format!("cannot add {} to {}", path.display(), inputs[0].display()))?;
    }
    symbols.finish()?;
    let (selection, name) = (&arguments.selection, Path::new("the sum"));
    let sum = selection.charge(selection.select(sum, name)?, name)?;
    outputs.iter().try_for_each(|output| output.write(&sum))?;
    Ok(ExitCode::SUCCESS)
}
