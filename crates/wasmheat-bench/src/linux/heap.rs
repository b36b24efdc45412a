//! What heap profiles cost.

use anyhow::{Context, Result};
use wasmheat::{Builder, Event, HeapSummary, Profiler};

use super::paired::compare;
use super::programs::{Program, REAL};
use super::{Options, print_heading, print_means, print_row};

const RATE: u64 = 512 << 10;
const SCALE: u32 = 2;
const LOOP_ALLOCATIONS: f64 = 200_000.0;
const LIVE_BLOCKS: f64 = 1e7;

/// Hands out the blocks of a ring, and never touches them.
macro_rules! with_allocator {
    ($name:literal, $mask:literal, $body:literal) => {
        Program::text(
            $name,
            concat!(
                r#"(module (memory 4200) (global $next (mut i32) (i32.const 0))
                  (func $malloc (param $size i32) (result i32)
                    (global.set $next (i32.and (i32.add (global.get $next) (local.get $size)) (i32.const "#,
                $mask,
                r#")))
                    (i32.add (global.get $next) (i32.const 16)))
                  (func $free (param i32))"#,
                $body,
                ")"
            ),
        )
    };
}

/// Two lines take turns, so that no allocation has the stack of the one before.
const LOOP: Program = with_allocator!(
    "loop",
    "0xffff",
    r#"(func $descend (param $depth i32) (local $left i32)
         (if (local.get $depth) (then (call $descend (i32.sub (local.get $depth) (i32.const 1))) (return)))
         (local.set $left (i32.const 100000))
         (loop $next
           (call $malloc (i32.const 32)) (call $malloc (i32.const 48)) (call $free) (call $free)
           (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
       (func (export "_start") (call $descend (i32.const 18)))"#
);

const LEAK: Program = with_allocator!(
    "leak",
    "0xfffffff",
    r#"(func (export "_start") (local $left i32)
         (local.set $left (i32.const 10000000))
         (loop $next
           (drop (call $malloc (i32.const 24)))
           (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))"#
);

fn heap(rate: u64) -> Builder {
    Profiler::builder().event(Event::Heap).heap_rate(rate)
}

pub fn run(options: &Options) -> Result<()> {
    print_heading(
        "Our memory, at 10 million live blocks",
        &["Guest", "For each block"],
    );
    options.chosen(&[LEAK]).try_for_each(memory_per_block)?;

    print_heading(
        "Time added to an allocation and its free, at depth 20",
        &["Guest", "Exact", "Sampled at 512 KiB"],
    );
    for program in options.chosen(&[LOOP]) {
        let (ratios, baseline, _) = measure(program, options.rounds)?;
        let added = |ratio: &f64| format!("{:.1} ns", (ratio - 1.0) * baseline / LOOP_ALLOCATIONS);
        print_row(program.name, ratios[1..].iter().map(added));
    }

    print_heading(
        "Run time against a plain run",
        &[
            "Program",
            "Allocations a second",
            "Plain again",
            "Exact",
            "Sampled at 512 KiB",
        ],
    );
    let mut rows = Vec::new();
    for program in options.chosen(&REAL) {
        let (ratios, baseline, allocations) = measure(program, options.rounds.div_ceil(2))?;
        let rate = format!("{:.1} million", allocations / baseline * 1e3);
        let cells = ratios.iter().map(|ratio| format!("{ratio:.2}"));
        print_row(program.name, [rate].into_iter().chain(cells));
        rows.push(ratios);
    }
    print_means(&rows, 2);
    Ok(())
}

/// The ratios of a plain, an exact and a sampled run; the plain run's time; and its allocations.
fn measure(program: Program, rounds: usize) -> Result<(Vec<f64>, f64, f64)> {
    let plain = program.compile(|_| {})?;
    let (for_exact, exact) = program.compile_for(heap(0))?;
    let (for_sampled, sampled) = program.compile_for(heap(RATE))?;
    exact.start()?;
    sampled.start()?;
    for_exact.time_observed(&exact, SCALE)?;
    let summary = HeapSummary::of(&exact.snapshot()?).and_then(|summary| summary.allocated);
    let allocations = summary.context("no allocator was found")?.objects;
    let comparison = compare(
        rounds,
        &|| plain.time(SCALE),
        &[
            &|| plain.time(SCALE),
            &|| for_exact.time_observed(&exact, SCALE),
            &|| for_sampled.time_observed(&sampled, SCALE),
        ],
    )?;
    Ok((comparison.ratios, comparison.baseline, allocations as f64))
}

/// It comes first, before the process has freed memory that it could use again.
fn memory_per_block(program: Program) -> Result<()> {
    let kilobytes = |field: &str| {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let number = line.and_then(|line| line.split_whitespace().next());
        anyhow::Ok(number.context("the kernel gives no size")?.parse::<f64>()?)
    };
    let (compiled, profiler) = program.compile_for(heap(0))?;
    // Resets the peak, which earlier benchmarks have raised.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = kilobytes("VmRSS:")?;
    profiler.start()?;
    compiled.time_observed(&profiler, 1)?;
    let bytes = (kilobytes("VmHWM:")? - before) * 1024.0 / LIVE_BLOCKS;
    print_row(program.name, [format!("{bytes:.0} bytes")]);
    Ok(())
}
