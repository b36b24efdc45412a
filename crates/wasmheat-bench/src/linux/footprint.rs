//! What a profile costs besides the guest's run time.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wasmheat::Profiler;

use super::paired::median;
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
    Ok(())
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
