//! `wasmheat pgo merge`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use wasmheat::pgo::Profile;

use crate::commands::files::{Destination, read_profile};

#[derive(Args)]
pub struct Arguments {
    /// Profiles of the same module
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,

    /// Where to write their sum [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let inputs = &arguments.profiles;
    let mut destination = Destination::new(arguments.output.as_deref(), inputs)?;
    let mut sum = Profile::default();
    for path in inputs {
        (sum.merge(&read_profile(path)?))
            .with_context(|| format!("cannot add {} to those before it", path.display()))?;
    }
    destination.write_json(&sum)
}
