//! `wasmheat record`

#[cfg(target_os = "linux")]
mod linux;
mod node;
mod program;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use wasmheat::profile::Format;

use super::instrument::ProbeOptions;
use crate::input::DEFAULT_PROFILE;
use crate::input::sources::{self};
use crate::input::values::{bytes, duration};
use crate::output::{self, Output, Report};
use crate::runner::options::{LiveOptions, Shown};
use crate::terminal;

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Arguments {
    /// The program that runs on Node or embeds Wasmtime, and its arguments
    #[arg(group = "target", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// Attach to this running process instead. For Wasmtime
    #[arg(short, long, group = "target")]
    pid: Option<u32>,

    /// What to measure
    #[arg(short, long, value_enum, default_value = "cpu")]
    event: Event,

    /// For cpu, what the program runs wasm on [default: node, if the program is node, npm, npx, pnpm, yarn or tsx]
    #[arg(long, value_enum)]
    host: Option<Host>,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, help = format!("{}. {{name}} stands for the program's name, and {{pid}} for the id of --pid, or else wasmheat's own", output::HELP))]
    output: Vec<PathBuf>,

    /// A module or component that the program loads, for its lines. Repeatable
    // The warning about a stripped module names `--symbols`.
    #[arg(long, visible_alias = "symbols", value_name = "FILE")]
    module: Vec<PathBuf>,

    /// Stop recording after this long, such as 500ms or 2m. The program runs on. For Wasmtime
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Samples for each second of a thread's CPU time [default: 1000]
    #[arg(long, value_name = "HZ")]
    frequency: Option<u32>,

    /// Show every native frame of a host call, and not one for the whole call. For Wasmtime
    #[arg(long)]
    host_frames: bool,

    /// How much of the stack each sample copies, up to 62KiB. For Wasmtime [default: 32KiB]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    stack_bytes: Option<u64>,

    #[command(flatten)]
    probes: ProbeOptions,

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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Event {
    /// Time on a CPU. On Node, also the time that a call blocks
    Cpu,
    /// Time on a CPU, and the time that a thread waits under wasm. For Wasmtime
    Wall,
    /// Exact fuel and calls. For Node
    Fuel,
    /// Every allocation and free. For Node
    Heap,
    /// How often each line ran. For Node
    Coverage,
    /// The profile that `wasmheat pgo optimize` takes. For Node
    Pgo,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Host {
    Node,
    Wasmtime,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let program = Path::new(
        arguments
            .command
            .first()
            .map_or("".as_ref(), OsString::as_os_str),
    );
    // Linkers mark a module as executable, and the C library would then hand it to a shell.
    if (program.extension()).is_some_and(|it| it == "wasm" || it == "wat") {
        let advice = "give the program that loads it, or use `wasmheat run`";
        let error = anyhow!("cannot run {}, as it is wasm; {advice}", program.display());
        return Ok(terminal::fail(
            &error,
            program::NOT_EXECUTABLE_STATUS.into(),
        ));
    }
    let (event, probes) = (arguments.event, &arguments.probes);
    ensure!(
        probes.allocator.is_empty() || event == Event::Heap,
        "--allocator is only for the heap event"
    );
    ensure!(
        probes.max_stacks.is_none() || matches!(event, Event::Fuel | Event::Heap),
        "--max-stacks is only for the events fuel and heap"
    );
    let is_exact = !matches!(event, Event::Cpu | Event::Wall);
    ensure!(
        !is_exact || arguments.host != Some(Host::Wasmtime),
        "a host of Wasmtime can only be sampled; for exact counts there, use `wasmheat instrument`"
    );
    match arguments
        .host
        .map_or(is_exact || node::is_node(program), |host| {
            host == Host::Node
        }) {
        true => node::run(arguments, program),
        #[cfg(target_os = "linux")]
        false => linux::run(arguments),
        #[cfg(not(target_os = "linux"))]
        false => anyhow::bail!(
            "a host of Wasmtime can be recorded only on Linux; use `wasmheat run`, or the library"
        ),
    }
}

impl Arguments {
    fn outputs(&self, program: &Path) -> Result<Vec<Output>> {
        let paths = self
            .output
            .iter()
            .map(|it| output::fill_in(it, program, self.pid.unwrap_or_else(std::process::id)));
        let report = Report::of_modules(&self.module, None, &self.folders, &self.shown.ownership);
        let named = Vec::from_iter(self.command.iter().map(PathBuf::from));
        let outputs = output::check(&Vec::from_iter(paths), &named, &report)?;
        ensure!(
            outputs.iter().all(|it| !it.has_format(Format::Pulley)),
            "a .data file holds Pulley's bytecode, which `wasmheat record` does not see"
        );
        output::check_lcov(&outputs, self.event == Event::Coverage)?;
        Ok(outputs)
    }
}
