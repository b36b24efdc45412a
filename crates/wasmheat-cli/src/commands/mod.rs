//! The commands, a file or a folder each.

mod annotate;
mod check;
mod compare;
mod completions;
mod convert;
mod diff;
mod files;
mod instrument;
mod merge;
mod pgo;
mod record;
mod resolve;
mod run;
mod serve;
mod size;
mod top;
mod view;
mod wzprof;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::runner::options;

/// See where a WebAssembly program spends its time, fuel and memory.
#[derive(Parser)]
#[command(name = "wasmheat", version, after_help = wzprof::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a module or component as `wasmtime run` does, and profile it
    Run(Box<options::Options>),
    /// Host a wasi:http component as `wasmtime serve` does, and profile its requests
    Serve(Box<serve::Arguments>),
    /// Profile the wasm in Node, or in any program that embeds Wasmtime, without changing it
    Record(Box<record::Arguments>),
    /// Make a module count its own fuel, heap or coverage, on any engine
    Instrument(instrument::Arguments),
    /// Turn the dumps of an instrumented module into a profile
    Resolve(Box<resolve::Arguments>),
    /// Show where the bytes of a module or component go, as a profile
    Size(size::Arguments),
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
    /// Hold a profile to limits on its fuel, time or memory
    Check(check::Arguments),
    /// Add profiles up
    Merge(merge::Arguments),
    /// Make a module faster, by a profile of a training run
    #[command(subcommand)]
    Pgo(Box<pgo::Command>),
    /// Run builds in turns, and say which is faster and how sure that is
    Compare(Box<compare::Arguments>),
    /// Print a script that completes these commands in a shell
    Completions(completions::Arguments),
}

/// Does what the process's command line says.
pub fn dispatch() -> anyhow::Result<ExitCode> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if wzprof::is_its_command_line(&words) {
        return wzprof::run(&words);
    }
    // Wasmtime's parser prints `-W help` and the like itself.
    match crate::terminal::printing(Cli::parse).command {
        Command::Run(arguments) => run::run(*arguments),
        Command::Serve(arguments) => serve::run(*arguments),
        Command::Record(arguments) => record::run(&arguments),
        Command::Instrument(arguments) => instrument::run(&arguments),
        Command::Resolve(arguments) => resolve::run(&arguments),
        Command::Size(arguments) => size::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Annotate(arguments) => annotate::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Diff(arguments) => Ok(diff::run(&arguments)),
        Command::Check(arguments) => Ok(check::run(&arguments)),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Pgo(command) => pgo::run(*command),
        Command::Compare(arguments) => Ok(compare::run(*arguments)),
        Command::Completions(arguments) => completions::run(&arguments, Cli::command()),
    }
}
