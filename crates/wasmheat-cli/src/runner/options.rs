//! The options of the commands that profile a guest.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use wasmheat::{Builder, Profiler};

use crate::engine::{self, Backend};
use crate::input::ownership::Ownership;
use crate::input::values::{bytes, duration, key_and_value, ratio};
use crate::input::{DEFAULT_PROFILE, sources};
use crate::output;
use crate::runner::guest::{self, GuestFiles};

const SERVICE_HEAP_RATE: u64 = 512 << 10;
const SERVICE_FREQUENCY: u32 = 100;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// What to measure. heap can go with cpu or wall, as in heap,cpu
    #[arg(short, long, value_enum, default_value = "cpu", value_delimiter = ',')]
    event: Vec<Event>,

    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, help = format!("{}. {}", output::HELP, output::TEMPLATE_HELP))]
    pub output: Vec<PathBuf>,

    /// What runs the guest
    #[arg(long, value_enum, default_value = "cranelift")]
    pub engine: Backend,

    /// Samples a second [default: 1000, and 100 for serve]
    #[arg(long, value_name = "HZ")]
    pub frequency: Option<u32>,

    /// How to take samples [default: signal on Linux, epoch elsewhere]
    #[arg(long, value_enum)]
    pub sampler: Option<Sampler>,

    /// The most frames to keep of a stack [default: 4096]
    #[arg(long, value_name = "FRAMES")]
    max_depth: Option<usize>,

    /// For fuel, calls and heap, the most stacks to keep apart [default: 200000]
    #[arg(long, value_name = "STACKS")]
    max_stacks: Option<usize>,

    /// For calls, time only this share, such as 0.1 or 1/19, and scale it up
    #[arg(long, value_name = "RATIO", value_parser = ratio)]
    sample: Option<f64>,

    /// For heap, sample one allocation in about this many bytes, such as 512KiB. 0 takes all
    /// [default: 0, and 512KiB with serve, --listen or --push]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub heap_rate: Option<u64>,

    /// For heap, a function of an allocator, such as 'pool_alloc(_, size)' or 'pool_free(_, ptr)'.
    /// Each parameter is size, count, ptr, out or _. Repeatable
    #[arg(long, value_name = "NAME(PARAMETERS)")]
    allocator: Vec<String>,

    /// Show the wasm stacks of a Go, Python, JavaScript or Ruby guest, and not its language's
    #[arg(long)]
    native: bool,

    #[command(flatten)]
    pub shown: Shown,

    /// End the guest after this long, such as 500ms or 2m. A bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// Compile anew, without reading or filling Wasmtime's cache
    #[arg(long)]
    pub no_cache: bool,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub folders: sources::Folders,

    #[command(flatten)]
    pub live: LiveOptions,

    #[command(flatten)]
    pub guest: guest::Arguments,
}

/// What a profile shows of what has been recorded.
#[derive(Args)]
#[group(skip)]
pub struct Shown {
    /// Leave out the time in imported functions
    #[arg(long)]
    pub no_host_time: bool,

    /// Show only functions with this name, where * is any text. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub keep: Vec<String>,

    /// Give the cost of functions with this name to their callers. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub skip: Vec<String>,

    #[command(flatten)]
    pub ownership: Ownership,

    /// Put a label on every sample. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub label: Vec<(String, String)>,
}

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Live options")]
pub struct LiveOptions {
    /// Serve /debug/pprof/ here, on loopback unless a host is given. If WASMHEAT_LISTEN_TOKEN is
    /// set, clients must send it as a bearer token
    #[arg(long, value_name = "[HOST:]PORT")]
    pub listen: Option<String>,

    /// Send profiles to this Pyroscope server. Credentials come from WASMHEAT_PUSH_TOKEN, or from
    /// WASMHEAT_PUSH_USER and WASMHEAT_PUSH_PASSWORD
    #[arg(long, value_name = "URL")]
    pub push: Option<String>,

    /// How often to push [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "push")]
    pub push_interval: Option<Duration>,

    /// The tenant to push as
    #[arg(long, value_name = "ID", requires = "push")]
    pub tenant: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Event {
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
    /// Which lines, functions and branches have run
    Coverage,
    /// Nothing, until a client of --listen asks for cpu or wall
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sampler {
    /// A timer signal, at any instruction
    Signal,
    /// Wasmtime's epoch checks, at function entries and loops
    Epoch,
}

impl Shown {
    /// What profiles are pushed as: the label `service_name`, or else the stem of this file.
    pub fn application(&self, program: &Path) -> String {
        let named = self.label.iter().rfind(|(key, _)| key == "service_name");
        let stem = program.file_stem().unwrap_or_default().to_string_lossy();
        named.map_or(stem.into_owned(), |(_, name)| name.clone())
    }
}

impl LiveOptions {
    pub fn is_wanted(&self) -> bool {
        self.listen.is_some() || self.push.is_some()
    }
}

impl Options {
    /// Settles what depends on the guest, and on whether it is a service.
    pub fn adapt(&mut self, files: GuestFiles<'_>, is_service: bool) -> Result<()> {
        engine::settle_backend(&mut self.engine, &mut self.guest.wasmtime)?;
        self.native |= self.engine == Backend::Pulley;
        // Exact fuel would show only the interpreter.
        if self.event == [Event::Fuel] && !self.native && files.has_interpreter() {
            self.sampler.get_or_insert(Sampler::Epoch);
        }
        if (is_service || self.live.is_wanted()) && self.event.contains(&Event::Heap) {
            self.heap_rate.get_or_insert(SERVICE_HEAP_RATE);
        }
        if is_service {
            self.frequency.get_or_insert(SERVICE_FREQUENCY);
        }
        Ok(())
    }

    pub fn records(&self) -> bool {
        !self.event.contains(&Event::None)
    }

    pub fn is_coverage(&self) -> bool {
        self.event.contains(&Event::Coverage)
    }

    pub fn builder(&self) -> Result<Builder> {
        let mut builder = Profiler::builder()
            .host_time(!self.shown.no_host_time)
            .native(self.native);
        let mut others = self.event.iter().filter(|event| **event != Event::Heap);
        let event = *others.next().unwrap_or(&Event::Heap);
        ensure!(
            others.all(|other| *other == event) && (self.records() || self.event.len() == 1),
            "one run records one event, or heap beside cpu or wall"
        );
        if event != Event::Heap && self.event.contains(&Event::Heap) {
            builder = builder.with_heap();
        }
        builder = builder.event(match event {
            Event::Cpu | Event::None => wasmheat::Event::Cpu,
            Event::Wall => wasmheat::Event::Wall,
            Event::Fuel => wasmheat::Event::Fuel,
            Event::Calls => wasmheat::Event::Calls,
            Event::Heap => wasmheat::Event::Heap,
            Event::Coverage => wasmheat::Event::Coverage,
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
        builder = self.shown.keep.iter().fold(builder, Builder::keep);
        builder = self.shown.skip.iter().fold(builder, Builder::skip);
        builder = self.heap_rate.into_iter().fold(builder, Builder::heap_rate);
        builder = self.allocator.iter().fold(builder, Builder::allocator);
        Ok((self.shown.label.iter())
            .fold(builder, |builder, (key, value)| builder.label(key, value)))
    }
}
