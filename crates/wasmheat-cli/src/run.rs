//! `wasmheat run`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use wasmheat::profile::{Format, printable};
use wasmheat::{Builder, Profiler};
use wasmtime::Trap;
use wasmtime_wasi::I32Exit;

use crate::compile::Backend;
use crate::guest::{self, Guest};
use crate::supervise::{Ending, supervise};
use crate::{compile, outputs, sources, summary, terminal};

pub const DEFAULT_OUTPUT: &str = "wasmheat.pb.gz";
/// What Wasmtime exits with after a trap: the status of an abort.
const TRAP_STATUS: i32 = if cfg!(windows) { 3 } else { 134 };

#[derive(Args)]
pub struct Arguments {
    /// What to measure. heap can go with cpu or wall, as in heap,cpu
    #[arg(short, long, value_enum, default_value = "cpu", value_delimiter = ',')]
    event: Vec<Event>,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_OUTPUT, help = outputs::HELP)]
    output: Vec<PathBuf>,

    /// What runs the guest
    #[arg(long, value_enum, default_value = "cranelift")]
    engine: Backend,

    /// Samples a second [default: 1000]
    #[arg(long, value_name = "HZ")]
    frequency: Option<u32>,

    /// How to take samples [default: signal on Linux, epoch elsewhere]
    #[arg(long, value_enum)]
    sampler: Option<Sampler>,

    /// The most frames to keep of a stack [default: 4096]
    #[arg(long, value_name = "FRAMES")]
    max_depth: Option<usize>,

    /// For fuel, calls and heap, the most stacks to keep apart [default: 200000]
    #[arg(long, value_name = "STACKS")]
    max_stacks: Option<usize>,

    /// For calls, time only this share, such as 0.1 or 1/19, and scale it up
    #[arg(long, value_name = "RATIO", value_parser = ratio)]
    sample: Option<f64>,

    /// For heap, sample one allocation in about this many bytes, such as 512KiB [default: all]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    heap_rate: Option<u64>,

    /// For heap, a function of an allocator, such as 'pool_alloc(_, size)' or 'pool_free(_, ptr)'.
    /// Each parameter is size, count, ptr, out or _. Repeatable
    #[arg(long, value_name = "NAME(PARAMETERS)")]
    allocator: Vec<String>,

    /// Show the wasm stacks of a Go or Python guest, and not its language's
    #[arg(long)]
    native: bool,

    /// Leave out the time in imported functions
    #[arg(long)]
    no_host_time: bool,

    /// Show only functions with this name, where * is any text. Repeatable
    #[arg(long, value_name = "PATTERN")]
    keep: Vec<String>,

    /// Give the cost of functions with this name to their callers. Repeatable
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<String>,

    /// Put a label on every sample. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = guest::key_and_value)]
    label: Vec<(String, String)>,

    /// End the guest after this long, such as 500ms or 2m. A bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// Compile anew, without reading or filling Wasmtime's cache
    #[arg(long)]
    no_cache: bool,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    folders: sources::Folders,

    #[command(flatten)]
    guest: guest::Arguments,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Event {
    /// Time on a CPU
    Cpu,
    /// Time that passes, waiting included
    Wall,
    /// Exact fuel and calls, or sampled fuel with --sampler epoch
    Fuel,
    /// Exact calls, timed at entry and exit
    Calls,
    /// Allocations, leaks, the peak, and memory.grow
    Heap,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sampler {
    /// A timer signal, at any instruction
    Signal,
    /// Wasmtime's epoch checks, at function entries and loops
    Epoch,
}

pub fn run(mut arguments: Arguments) -> Result<ExitCode> {
    let sources = sources::Sources {
        folders: arguments.folders.clone(),
        module: Vec::new(),
        symbols: arguments.guest.symbols.clone(),
    };
    let inputs = Vec::from_iter(arguments.guest.input_files());
    let outputs = outputs::check(&arguments.output, &inputs, &sources)?;
    let writes = |format| outputs.iter().any(|output| output.format() == Some(format));
    let wasm = arguments.guest.read_wasm()?;
    arguments.native |= arguments.engine == Backend::Pulley;
    // Exact fuel would show only the interpreter.
    let can_follow = cfg!(target_os = "linux") && !arguments.native;
    if arguments.event == [Event::Fuel] && can_follow && wasm.is_interpreted() {
        arguments.sampler.get_or_insert(Sampler::Epoch);
    }
    let builder = arguments.builder()?.machine_code(true);
    let builder = builder.timeline(writes(Format::Firefox));
    let has_probes = arguments.event.iter().any(|event| match event {
        Event::Cpu | Event::Wall => false,
        Event::Fuel | Event::Calls => arguments.sampler.is_none(),
        Event::Heap => true,
    });
    let has_bytecode = arguments.engine == Backend::Pulley && !has_probes;
    ensure!(
        !writes(Format::Pulley)
            || has_bytecode && !matches!(arguments.sampler, Some(Sampler::Epoch)),
        "a .data file needs --engine pulley, and cpu or wall with the signal sampler"
    );
    let engine = compile::engine(&builder, arguments.engine, has_probes, !arguments.no_cache)?;
    let profiler = builder.build()?;
    let guest = Guest::load(&arguments.guest, &wasm, &engine, &profiler, arguments.quiet)?;
    let stubs = guest.stubs();

    profiler.start()?;
    let observer = profiler.clone();
    let result = match supervise(arguments.timeout, move || guest.run(&observer))? {
        // A guest that could not even be linked leaves any earlier profile as it is.
        Ending::Finished(result) => Ending::Finished(result?),
        Ending::TimedOut => Ending::TimedOut,
        Ending::Signalled(signal) => Ending::Signalled(signal),
    };
    let mut profile = profiler.stop()?;
    profile.notes.extend(stubs.warning());

    // Before anything is printed, as a guest that is still running may be holding up stderr.
    let written: Vec<_> = outputs
        .iter()
        .map(|output| output.write(&profile))
        .collect();
    let (mut status, signal) = report_ending(result, arguments.timeout);
    if !arguments.quiet {
        terminal::say(&summary::render(&profile));
    }
    profile
        .notes
        .iter()
        .for_each(|note| terminal::warning(note));
    for (output, result) in outputs.iter().zip(written) {
        match result {
            Ok(()) if arguments.quiet => {}
            Ok(()) => terminal::say(&format!(
                "wrote {}\n",
                printable(&output.path().to_string_lossy())
            )),
            Err(error) => {
                terminal::error(&error.into());
                status = if status == 0 { 1 } else { status };
            }
        }
    }
    if let Some(signal) = signal {
        // A shell can only tell that we were interrupted if we die of the signal.
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    std::process::exit(status)
}

/// Says why the guest ended, unless it chose to. Returns its status, and the signal that ended it.
fn report_ending(
    ending: Ending<wasmtime::Result<()>>,
    timeout: Option<Duration>,
) -> (i32, Option<i32>) {
    match ending {
        Ending::Finished(Ok(())) => (0, None),
        Ending::Finished(Err(error)) => {
            if let Some(exit) = error.downcast_ref::<I32Exit>() {
                return (exit.0, None);
            }
            let status = if error.is::<Trap>() { TRAP_STATUS } else { 1 };
            terminal::error(&anyhow::Error::from(error).context("the guest failed"));
            (status, None)
        }
        Ending::TimedOut => {
            let timeout = humantime::format_duration(timeout.unwrap_or_default());
            terminal::error(&anyhow!("the guest timed out after {timeout}"));
            (TRAP_STATUS, None)
        }
        Ending::Signalled(signal) => (128 + signal, Some(signal)),
    }
}

impl Arguments {
    fn builder(&self) -> Result<Builder> {
        let mut builder = Profiler::builder()
            .host_time(!self.no_host_time)
            .native(self.native);
        let mut others = self.event.iter().filter(|event| **event != Event::Heap);
        let event = *others.next().unwrap_or(&Event::Heap);
        ensure!(
            others.all(|other| *other == event),
            "one run records one event, or heap beside cpu or wall"
        );
        if event != Event::Heap && self.event.contains(&Event::Heap) {
            builder = builder.with_heap();
        }
        builder = builder.event(match event {
            Event::Cpu => wasmheat::Event::Cpu,
            Event::Wall => wasmheat::Event::Wall,
            Event::Fuel => wasmheat::Event::Fuel,
            Event::Calls => wasmheat::Event::Calls,
            Event::Heap => wasmheat::Event::Heap,
        });
        let sampler = self.sampler.map(|sampler| match sampler {
            Sampler::Signal => wasmheat::Sampler::Signal,
            Sampler::Epoch => wasmheat::Sampler::Epoch,
        });
        builder = sampler.into_iter().fold(builder, Builder::sampler);
        builder = self.frequency.into_iter().fold(builder, Builder::frequency);
        builder = self.max_depth.into_iter().fold(builder, Builder::max_depth);
        builder = self
            .max_stacks
            .into_iter()
            .fold(builder, Builder::max_stacks);
        builder = self.sample.into_iter().fold(builder, Builder::sample_ratio);
        builder = self.keep.iter().fold(builder, Builder::keep);
        builder = self.skip.iter().fold(builder, Builder::skip);
        builder = self.heap_rate.into_iter().fold(builder, Builder::heap_rate);
        builder = self.allocator.iter().fold(builder, Builder::allocator);
        Ok((self.label.iter()).fold(builder, |builder, (key, value)| builder.label(key, value)))
    }
}

fn ratio(text: &str) -> Result<f64> {
    let (part, whole) = text.split_once('/').unwrap_or((text, "1"));
    Ok(part.parse::<f64>()? / whole.parse::<f64>()?)
}

fn bytes(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let factor: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => bail!("it must be a whole number, with a unit such as KiB or MiB or none"),
    };
    (number.parse::<u64>()?.checked_mul(factor)).context("it is too large")
}

fn duration(text: &str) -> Result<Duration> {
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).context("not a length of time"),
        Err(_) => Ok(humantime::parse_duration(text)?),
    }
}
