//! The `wasmheat` command. Each module uses only the ones before it.

mod terminal;

mod engine;

mod input;

mod output;

mod runner;

mod commands;

use std::process::ExitCode;

fn main() -> ExitCode {
    terminal::log::install();
    commands::dispatch().unwrap_or_else(|error| terminal::fail(&error, ExitCode::FAILURE))
}
