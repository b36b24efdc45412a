//! `wasmheat convert`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::input::selection::{Selection, print_notes};
use crate::input::sources::Sources;
use crate::output;

#[derive(Args)]
pub struct Arguments {
    /// A pprof file, collapsed stacks, or Pulley's .data
    #[arg(default_value = crate::input::DEFAULT_PROFILE)]
    profile: PathBuf,

    #[arg(short, long, required = true, value_name = "FILE", help = output::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let outputs = output::check(&arguments.output, &[&arguments.profile], &arguments.sources)?;
    let profile = arguments
        .selection
        .open(&arguments.profile, &arguments.sources)?;
    print_notes(&profile);
    outputs
        .iter()
        .try_for_each(|output| output.write(&profile))?;
    Ok(ExitCode::SUCCESS)
}
