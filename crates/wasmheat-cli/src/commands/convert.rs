//! `wasmheat convert`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::input::selection::{Selection, print_notes};
use crate::input::sources::Sources;
use crate::input::{DEFAULT_PROFILE, stored};
use crate::output::{self, Report};

#[derive(Args)]
pub struct Arguments {
    #[arg(default_value = DEFAULT_PROFILE, help = stored::HELP)]
    profile: PathBuf,

    #[arg(short, long, required = true, value_name = "FILE", help = output::HELP)]
    output: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let report = Report::new(&arguments.sources, &arguments.selection);
    let outputs = output::check(&arguments.output, &[&arguments.profile], &report)?;
    let profile = arguments
        .selection
        .open(&arguments.profile, &arguments.sources)?;
    print_notes(&profile);
    outputs
        .iter()
        .try_for_each(|output| output.write(&profile))?;
    Ok(ExitCode::SUCCESS)
}
