//! `wasmheat record`

#[cfg(target_os = "linux")]
mod linux;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};

#[cfg(target_os = "linux")]
pub use self::linux::run;
use crate::input::values::{bytes, duration};
use crate::input::{DEFAULT_PROFILE, sources};
use crate::output;
use crate::runner::options::{LiveOptions, Shown};

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("target").required(true))]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Arguments {
    /// The program that embeds Wasmtime, and its arguments
    #[arg(group = "target", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// Attach to this running process instead
    #[arg(short, long, group = "target")]
    pid: Option<u32>,

    /// What to measure
    #[arg(short, long, value_enum, default_value = "cpu")]
    event: Event,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, help = format!("{}. {{name}} stands for the program's name, and {{pid}} for the id of --pid, or else wasmheat's own", output::HELP))]
    output: Vec<PathBuf>,

    /// A module or component that the program loads, for its lines. Repeatable
    // The warning about a stripped module names `--symbols`.
    #[arg(long, visible_alias = "symbols", value_name = "FILE")]
    module: Vec<PathBuf>,

    /// Stop recording after this long, such as 500ms or 2m. The program runs on
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Samples for each second of a thread's CPU time [default: 1000]
    #[arg(long, value_name = "HZ")]
    frequency: Option<u32>,

    /// Show every native frame of a host call, and not one for the whole call
    #[arg(long)]
    host_frames: bool,

    /// How much of the stack each sample copies, up to 62KiB [default: 32KiB]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    stack_bytes: Option<u64>,

    #[command(flatten)]
    shown: Shown,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    folders: sources::Folders,

    #[command(flatten)]
    live: LiveOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    /// Time on a CPU
    Cpu,
    /// Time on a CPU, and the time that a thread waits under wasm
    Wall,
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: &Arguments) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`wasmheat record` works only on Linux; use `wasmheat run`, or the library")
}
