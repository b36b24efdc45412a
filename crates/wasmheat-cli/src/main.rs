//! The `wasmheat` command.

mod annotate;
mod compile;
mod convert;
mod diff;
mod guest;
mod merge;
mod outputs;
mod run;
mod selection;
mod sources;
mod summary;
mod supervise;
mod terminal;
mod top;
mod view;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// See where a WebAssembly program spends its time and fuel.
#[derive(Parser)]
#[command(name = "wasmheat", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a module or component as `wasmtime run` does, and profile it
    Run(Box<run::Arguments>),
    /// List the hottest functions or lines of a profile
    Top(top::Arguments),
    /// List the source, wasm or machine code of hot functions, with the cost of each line
    Annotate(annotate::Arguments),
    /// Open a profile in the browser, as a flame graph with listings
    View(view::Arguments),
    /// Write a profile in other formats
    Convert(convert::Arguments),
    /// Show what grew and what shrank between two profiles
    Diff(diff::Arguments),
    /// Add profiles up
    Merge(merge::Arguments),
}

fn main() -> ExitCode {
    let status = match Cli::parse().command {
        Command::Run(arguments) => run::run(*arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Annotate(arguments) => annotate::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Diff(arguments) => Ok(diff::run(&arguments)),
        Command::Merge(arguments) => merge::run(&arguments),
    };
    status.unwrap_or_else(|error| {
        terminal::error(&error);
        ExitCode::FAILURE
    })
}
