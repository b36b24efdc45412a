//! Measuring a whole process.

use std::cell::Cell;
use std::fmt;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::paired::{Variant, compare};
use super::programs::cache;

const TURNS: usize = 5;

pub struct Measured {
    /// In nanoseconds.
    pub elapsed: u64,
    /// In bytes.
    pub peak_memory: u64,
    pub stdout: Vec<u8>,
}

/// What a process typically takes, in elapsed time and peak memory.
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} s, {:.0} MB", self.seconds, self.megabytes)
    }
}

/// The command that was built beside this program.
pub fn wasmheat() -> Result<Command> {
    Ok(Command::new(
        std::env::current_exe()?.with_file_name("wasmheat"),
    ))
}

/// Wasmtime's own command, optimized. The one that the tests use is not.
pub fn wasmtime() -> Result<Command> {
    let path = cache().join("tools/wasmtime-optimized/bin/wasmtime");
    ensure!(
        path.exists(),
        "{} is missing; .ci/bench installs it",
        path.display()
    );
    Ok(Command::new(path))
}

/// Runs it under GNU time, as a child of our own would start out with our peak of memory.
pub fn measure(command: &Command) -> Result<Measured> {
    let mut timed = Command::new("time");
    timed.arg("--format=%M").arg(command.get_program());
    timed.args(command.get_args()).stdin(Stdio::null());
    timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    let start = Instant::now();
    let output = timed.output().context("cannot run GNU time")?;
    let elapsed = start.elapsed().as_nanos() as u64;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {said}");
    let kibibytes: u64 = said.lines().last().context("time said nothing")?.parse()?;
    Ok(Measured {
        elapsed,
        peak_memory: kibibytes * 1024,
        stdout: output.stdout,
    })
}

/// The cost of each way to run. The ways take turns, so that a drift in the machine's speed moves
/// all of their times alike.
pub fn in_turns<Way>(ways: &[Way], run: impl Fn(&Way) -> Result<Measured>) -> Result<Vec<Cost>> {
    let peaks = vec![Cell::new(0); ways.len()];
    let run = &run;
    let timed = Vec::from_iter(ways.iter().zip(&peaks).map(|(way, peak)| {
        move || {
            let measured = run(way)?;
            // The last run's is kept, as the first may have had to compile.
            peak.set(measured.peak_memory);
            Ok(measured.elapsed)
        }
    }));
    let variants = Vec::from_iter(timed.iter().map(|it| it as Variant<'_>));
    let times = compare(TURNS, variants[0], &variants[1..])?.times();
    let costs = times.iter().zip(&peaks).map(|(time, peak)| Cost {
        seconds: time / 1e9,
        megabytes: peak.get() as f64 / 1e6,
    });
    Ok(costs.collect())
}

/// The nanoseconds that the living threads of a process have been on a CPU.
pub fn cpu_time(pid: u32) -> Result<u64> {
    let of_thread = |task: std::io::Result<std::fs::DirEntry>| {
        let figures = std::fs::read_to_string(task?.path().join("schedstat"))?;
        Ok(figures
            .split(' ')
            .next()
            .unwrap_or_default()
            .parse::<u64>()?)
    };
    std::fs::read_dir(format!("/proc/{pid}/task"))?
        .map(of_thread)
        .sum()
}
