//! The benchmarks, and their command line.

mod accuracy;
mod commands;
mod empty_timer;
mod exact;
mod footprint;
mod heap;
mod languages;
mod node;
mod overhead;
mod paired;
mod perf;
mod pgo;
mod process;
mod programs;
mod record;
mod reports;
mod service;
mod standalone;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
struct Cli {
    /// Which benchmark to run [default: all of them]
    #[command(subcommand)]
    benchmark: Option<Benchmark>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// How many paired runs make a median. Benchmarks with long runs take a share of these
    #[arg(long, global = true, default_value_t = 61)]
    rounds: usize,

    /// How long `accuracy` runs each program. Chance alone keeps two small profiles from agreeing
    #[arg(long, global = true, default_value_t = 15)]
    seconds: u64,

    /// Run only this program. Repeatable
    #[arg(long, global = true, value_name = "PROGRAM")]
    only: Vec<String>,
}

impl Options {
    /// Whether `--only` lets this program run.
    fn allows(&self, program: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == program)
    }
}

#[derive(Subcommand)]
enum Benchmark {
    /// Run time under each sampler, against a plain run
    Overhead,
    /// Agreement with perf, broken stacks, and total CPU time
    Accuracy,
    /// The time to name and write a profile, memory over a long run, and the profiler's threads
    Footprint,
    /// Run time under exact fuel and calls, and the speed of rewriting
    Exact,
    /// What a module from `instrument` costs on V8 and in metered fuel, and resolving its dump
    Standalone,
    /// Run time and memory under heap profiles
    Heap,
    /// Run time and failed walks with the stacks of Go, Python, JavaScript and Ruby
    Languages,
    /// Throughput and memory of `wasmheat serve`, under wrk
    Service,
    /// The command's time on small modules, against `wasmtime run`
    Startup,
    /// The command's time and memory on Yosys, and on a far smaller module
    Scale,
    /// The time and memory of `size`, beside twiggy
    Size,
    /// The time and memory of `annotate`, on one very large function
    Listings,
    /// The time to read a large profile and to write each format
    Convert,
    /// Run time on Pulley under the sampler, against a plain run there
    Pulley,
    /// The cost and accuracy of `wasmheat record`, beside perf
    Record,
    /// The gain of `pgo optimize`, beside winliner and wasm-opt
    Pgo {
        /// Which tables to print [default: all of them]
        tables: Vec<pgo::Table>,
    },
    #[command(hide = true)]
    UnderPerf {
        program: String,
        sampler: String,
        result: PathBuf,
    },
    #[command(hide = true)]
    PeakMemory,
    /// Write the component that `service` measures
    #[command(hide = true)]
    ServiceComponent { file: PathBuf },
}

pub fn main() -> Result<()> {
    let Cli { benchmark, options } = Cli::parse();
    let Some(benchmark) = benchmark else {
        return run_all();
    };
    match benchmark {
        Benchmark::Overhead => overhead::run(&options),
        Benchmark::Accuracy => accuracy::run(&options),
        Benchmark::Footprint => footprint::run(),
        Benchmark::Exact => exact::run(&options),
        Benchmark::Standalone => standalone::run(&options),
        Benchmark::Heap => heap::run(&options),
        Benchmark::Languages => languages::run(&options),
        Benchmark::Service => service::run(&options),
        Benchmark::Startup => commands::startup(&options),
        Benchmark::Scale => commands::scale(),
        Benchmark::Size => commands::size(),
        Benchmark::Listings => commands::listings(),
        Benchmark::Convert => reports::convert(),
        Benchmark::Pulley => reports::pulley(&options),
        Benchmark::Record => record::run(&options),
        Benchmark::Pgo { tables } => pgo::run(&options, &tables),
        Benchmark::UnderPerf {
            program,
            sampler,
            result,
        } => accuracy::under_perf(&program, &sampler, &result, options.seconds),
        Benchmark::PeakMemory => footprint::peak_memory(options.seconds),
        Benchmark::ServiceComponent { file } => service::write_component(&file),
    }
}

/// Each benchmark gets a process of its own, so that it inherits no threads or memory from the one
/// before it, and so that one failure does not cost the results of the others.
fn run_all() -> Result<()> {
    let (cli, mut failed) = (Cli::command(), Vec::new());
    for benchmark in cli.get_subcommands().filter(|it| !it.is_hide_set()) {
        let (name, start) = (benchmark.get_name(), Instant::now());
        println!("\n## {name}");
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(name).args(std::env::args_os().skip(1));
        if !command.status()?.success() {
            failed.push(name);
        }
        let minutes = start.elapsed().as_secs_f64() / 60.0;
        println!("\n`{name}` took {minutes:.1} minutes.");
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn print_heading(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n|---|{}",
        columns.join(" | "),
        "--:|".repeat(columns.len() - 1)
    );
}

/// The geometric mean of each column of ratios, which start at the third.
fn print_means(rows: &[Vec<f64>], decimals: usize) {
    let means = paired::geometric_means(rows).into_iter();
    let cells = means.map(|mean| format!("**{mean:.decimals$}**"));
    print_row(
        "**geometric mean**",
        [String::new()].into_iter().chain(cells),
    );
}

fn print_row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}
