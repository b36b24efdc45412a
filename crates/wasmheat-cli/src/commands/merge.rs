//! `wasmheat merge`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use wasmheat::Profile;

use crate::input::sources::{Sources, Symbols};
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// Profiles with the same sample types
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,

    #[arg(short, long, required = true, value_name = "FILE", help = output::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let inputs = &arguments.profiles;
    let outputs = output::check(&arguments.output, inputs, &arguments.sources)?;
    let mut symbols = Symbols::new(&arguments.sources);
    let mut sum = symbols.apply(Profile::open(&inputs[0])?)?;
    for path in &inputs[1..] {
        (sum.merge(&symbols.apply(Profile::open(path)?)?))
            .with_context(|| format!("cannot add {} to {}", path.display(), inputs[0].display()))?;
    }
    symbols.finish()?;
    outputs.iter().try_for_each(|output| output.write(&sum))?;
    Ok(ExitCode::SUCCESS)
}
