//! `wasmheat convert`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::outputs;
use crate::selection::{Selection, print_notes};
use crate::sources::Sources;

#[derive(Args)]
pub struct Arguments {
    /// A pprof file, collapsed stacks, or Pulley's .data
    #[arg(default_value = crate::outputs::DEFAULT)]
    profile: PathBuf,

    #[arg(short, long, required = true, value_name = "FILE", help = outputs::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let outputs = outputs::check(&arguments.output, &[&arguments.profile], &arguments.sources)?;
    let profile = arguments
        .selection
        .open(&arguments.profile, &arguments.sources)?;
    print_notes(&profile);
    outputs
        .iter()
        .try_for_each(|output| output.write(&profile))?;
    Ok(ExitCode::SUCCESS)
}
