//! `wasmheat pgo`

mod counters;
mod instrument;
mod merge;
mod optimize;
mod profile;
mod report;
mod training;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Run a module or component on a typical input, and count its calls and branches
    Profile(profile::Arguments),
    /// Write a faster module or component that behaves the same
    Optimize(optimize::Arguments),
    /// Add counters to a module, for a training run in another host
    Instrument(instrument::Arguments),
    /// Add the profiles of several training runs up
    Merge(merge::Arguments),
    /// Run a module that has feedback counters and read them, or add files of them up
    Counters(counters::Arguments),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Profile(arguments) => profile::run(arguments)?,
        Command::Optimize(arguments) => optimize::run(&arguments)?,
        Command::Instrument(arguments) => instrument::run(&arguments)?,
        Command::Merge(arguments) => merge::run(&arguments)?,
        Command::Counters(arguments) => counters::run(arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}
