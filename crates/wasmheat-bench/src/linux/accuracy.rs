//! Our profile of a run against `perf`'s profile of the same run.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use wasmheat::{Profile, Profiler, Sampler};
use wasmparser::{Parser, Payload};

use super::paired::thread_cpu;
use super::programs::{Program, REAL};
use super::{Options, print_heading, print_row};

const SCALE: u32 = 20;
const GUEST_THREAD: &str = "bench-guest";

/// Weight by defined function. `None` is all that lies outside the guest's functions.
type Shares = HashMap<Option<usize>, f64>;

/// What the process under perf reports.
#[derive(Serialize, Deserialize)]
struct Report {
    /// The addresses of each function's machine code.
    machine_code: Vec<Range<u64>>,
    weights: Vec<(Option<usize>, f64)>,
    unknown_share: f64,
    cpu_ratio: f64,
}

pub fn run(options: &Options) -> Result<()> {
    print_heading(
        "Accuracy at 1 kHz",
        &[
            "Program",
            "Agreement with perf",
            "perf with itself",
            "Unknown or broken stacks",
            "Total against the CPU clock",
            "Epoch sampler's agreement",
        ],
    );
    for program in options.chosen(&REAL) {
        let ([signal, control], report) = agreement(program, "signal", options.seconds)?;
        let ([epoch, _], _) = agreement(program, "epoch", options.seconds)?;
        let cells = [
            format!("{signal:.3}"),
            format!("{control:.3}"),
            format!("{:.2}%", 100.0 * report.unknown_share),
            format!("{:.3}", report.cpu_ratio),
            format!("{epoch:.3}"),
        ];
        print_row(program.name, cells);
    }
    Ok(())
}

/// How far we agree with perf, and how far two random halves of perf's samples agree, each of which
/// has about as many as we do.
fn agreement(program: Program, sampler: &str, seconds: u64) -> Result<([f64; 2], Report)> {
    let folder = tempfile::tempdir()?;
    let (data, result) = (
        folder.path().join("perf.data"),
        folder.path().join("report.json"),
    );
    // The user's PC stands for time in the kernel too, which is where we put page faults.
    let mut record = Command::new("perf");
    record
        .args([
            "record",
            "-q",
            "-e",
            "cpu-clock",
            "-F",
            "1997",
            "--user-regs=ip",
            "-o",
        ])
        .arg(&data);
    record
        .arg(std::env::current_exe()?)
        .args([
            "under-perf",
            "--seconds",
            &seconds.to_string(),
            program.name,
            sampler,
        ])
        .arg(&result);
    ensure!(
        record.status().context("cannot run perf")?.success(),
        "perf record failed"
    );
    let report: Report = serde_json::from_slice(&std::fs::read(result)?)?;

    let script = Command::new("perf")
        .args(["script", "-F", "comm,uregs", "-i"])
        .arg(&data)
        .output()?;
    let (mut theirs, mut halves) = (Shares::new(), [Shares::new(), Shares::new()]);
    for line in String::from_utf8_lossy(&script.stdout)
        .lines()
        .filter(|line| line.contains(GUEST_THREAD))
    {
        let (_, address) = line.rsplit_once("0x").context("perf gave no address")?;
        let address = u64::from_str_radix(address.trim(), 16)?;
        let function = position_of(&report.machine_code, address);
        for shares in [&mut theirs, &mut halves[usize::from(fastrand::bool())]] {
            *shares.entry(function).or_default() += 1.0;
        }
    }
    ensure!(!theirs.is_empty(), "perf took no samples");

    let ours = report.weights.iter().copied().collect();
    Ok((
        [overlap(&ours, &theirs), overlap(&halves[0], &halves[1])],
        report,
    ))
}

/// The sum over functions of the smaller of the two shares.
pub fn overlap<K: Eq + Hash>(one: &HashMap<K, f64>, other: &HashMap<K, f64>) -> f64 {
    let [one_total, other_total]: [f64; 2] = [one, other].map(|shares| shares.values().sum());
    let smaller = |(function, weight): (&K, &f64)| {
        (weight / one_total).min(other.get(function).unwrap_or(&0.0) / other_total)
    };
    one.iter().map(smaller).sum()
}

pub fn under_perf(program: &str, sampler: &str, result: &Path, seconds: u64) -> Result<()> {
    let sampler = if sampler == "epoch" {
        Sampler::Epoch
    } else {
        Sampler::Signal
    };
    // perf sees an interpreter's own functions, and not those of its script.
    let builder = Profiler::builder().sampler(sampler).native(true);
    let (compiled, profiler) = Program::named(program)?.compile_for(builder)?;
    profiler.start()?;
    let cpu = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(GUEST_THREAD.to_owned());
        let guest = thread.spawn_scoped(scope, || {
            let mut cpu = 0;
            while cpu < seconds * 1_000_000_000 {
                cpu += profiler.observe(&mut compiled.store(SCALE)?, |store| {
                    let before = thread_cpu();
                    compiled.instantiate_in(store)?.time(store)?;
                    anyhow::Ok(thread_cpu() - before)
                })??;
            }
            anyhow::Ok(cpu)
        })?;
        guest.join().ok().context("the guest's thread panicked")?
    })?;
    let profile = profiler.stop()?;

    let text = compiled.module.text().as_ptr().addr();
    let functions = compiled.module.functions();
    let report = Report {
        machine_code: functions
            .map(|at| (text + at.offset) as u64..(text + at.offset + at.len) as u64)
            .collect(),
        weights: our_shares(&profile, compiled.wasm.bytes())?
            .into_iter()
            .collect(),
        unknown_share: unknown_share(&profile),
        cpu_ratio: profile.total(1) as f64 / cpu as f64,
    };
    Ok(std::fs::write(result, serde_json::to_vec(&report)?)?)
}

fn our_shares(profile: &Profile, wasm: &[u8]) -> Result<Shares> {
    let mut bodies = Vec::new();
    for payload in Parser::new(0).parse_all(wasm) {
        if let Payload::CodeSectionEntry(body) = payload? {
            bodies.push(body.range().start as u64..body.range().end as u64);
        }
    }
    let mut shares = Shares::new();
    for sample in profile.samples() {
        let leaf = profile.location(profile.stack(sample.stack).location);
        *shares
            .entry(position_of(&bodies, leaf.address))
            .or_default() += sample.values[1] as f64;
    }
    Ok(shares)
}

/// The share of samples with a frame that admits not knowing.
fn unknown_share(profile: &Profile) -> f64 {
    const UNKNOWN: [&str; 5] = [
        "[broken stack]",
        "[lost]",
        "[truncated]",
        "[unregistered code]",
        "[host function]",
    ];
    let unknown = (profile.samples()).filter(|sample| {
        profile
            .stack_names(sample.stack)
            .iter()
            .any(|name| UNKNOWN.contains(name))
    });
    unknown.map(|sample| sample.values[0]).sum::<i64>() as f64 / profile.total(0) as f64
}

fn position_of(ascending: &[Range<u64>], address: u64) -> Option<usize> {
    let position = ascending.partition_point(|range| range.end <= address);
    ascending
        .get(position)?
        .contains(&address)
        .then_some(position)
}
