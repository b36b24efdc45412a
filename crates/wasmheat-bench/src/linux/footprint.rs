//! What a profile costs besides the guest's run time.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wasmheat::{Builder, Event, Profiler};

use super::languages::GO;
use super::paired::{median, process_cpu, thread_cpu};
use super::programs::{Program, Run};
use super::{print_heading, print_row};

/// Spins for a millisecond or so, 30 frames deep, so that every run has the same stacks.
const SAME_STACKS: Program = Program::text(
    "same stacks",
    r#"(module
      (func $descend (param $depth i32) (local $left i32)
        (if (local.get $depth) (then (call $descend (i32.sub (local.get $depth) (i32.const 1))) (return)))
        (local.set $left (i32.const 2000000))
        (loop $next (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
      (func (export "_start") (call $descend (i32.const 30))))"#,
);

pub fn run() -> Result<()> {
    print_heading("After the run", &["Measure", "Result"]);
    let trials = (0..5)
        .map(|_| time_to_write())
        .collect::<Result<Vec<_>>>()?;
    let samples = trials[0].1;
    let seconds = median(trials.into_iter().map(|(seconds, _)| seconds).collect());
    print_row(
        &format!("Naming and writing {samples} samples of CPython"),
        [format!("{seconds:.2} s")],
    );

    // Compiling would set the peak, so the cache is filled first.
    SAME_STACKS.compile_for(Profiler::builder())?;
    for seconds in ["2", "20"] {
        let child = Command::new(std::env::current_exe()?)
            .args(["peak-memory", "--seconds", seconds])
            .output()?;
        ensure!(
            child.status.success(),
            "{}",
            String::from_utf8_lossy(&child.stderr)
        );
        let peak = String::from_utf8(child.stdout)?.trim().to_owned();
        print_row(
            &format!("Peak memory of a process that samples the same stacks for {seconds} s"),
            [peak],
        );
    }

    print_heading(
        "CPU time of the profiler's threads, as a share of the guest's",
        &["Program", "cpu, no strip of time", "cpu", "heap", "fuel"],
    );
    for (program, scale) in [(Program::named("sqlite")?, 100), (GO, 20)] {
        let ways = [
            (Event::Cpu, false),
            (Event::Cpu, true),
            (Event::Heap, true),
            (Event::Fuel, true),
        ];
        let cells = ways.map(|(event, has_history)| {
            let builder = Profiler::builder().event(event).history(has_history);
            let share = share_of_other_threads(program, scale, builder)?;
            Ok(format!("{:.1}%", 100.0 * share))
        });
        print_row(program.name, cells.into_iter().collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

/// The median of three runs. Each has a new profiler, as a run of the command does.
fn share_of_other_threads(program: Program, scale: u32, builder: Builder) -> Result<f64> {
    let trial = |_| {
        let (compiled, profiler) = program.compile_for(builder.clone())?;
        profiler.start()?;
        let before = (process_cpu(), thread_cpu());
        compiled.time_observed(&profiler, scale)?;
        let (all, guest) = (process_cpu() - before.0, thread_cpu() - before.1);
        Ok(all as f64 / guest as f64 - 1.0)
    };
    Ok(median((0..3).map(trial).collect::<Result<_>>()?))
}

/// From the guest's end to a file on disk, with none of the DWARF read before.
fn time_to_write() -> Result<(f64, i64)> {
    let (compiled, profiler) = Program::named("cpython")?.compile_for(Profiler::builder())?;
    let Run { mut store, start } = compiled.instantiate(150)?;
    let folder = tempfile::tempdir()?;
    profiler.start()?;
    profiler.observe(&mut store, |store| start.time(store))??;

    let guest_ended = Instant::now();
    let profile = profiler.stop()?;
    profile.save(folder.path().join("cpu.pb.gz"))?;
    Ok((guest_ended.elapsed().as_secs_f64(), profile.total(0)))
}

pub fn peak_memory(seconds: u64) -> Result<()> {
    let (compiled, profiler) = SAME_STACKS.compile_for(Profiler::builder())?;
    let Run { mut store, start } = compiled.instantiate(1)?;
    let end = Instant::now() + Duration::from_secs(seconds);
    let (result, _) = profiler.profile(&mut store, |store| {
        while Instant::now() < end {
            start.time(store)?;
        }
        anyhow::Ok(())
    })?;
    result?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("{}", peak.context("the kernel gives no peak")?.trim());
    Ok(())
}
