//! What probes cost.

use std::time::Instant;

use anyhow::Result;
use wasmheat::{Event, Profiler};
use wasmheat_rewrite::probes::{self, Costs, Limits, Measure};
use wasmparser::Operator;

use super::paired::{compare, median};
use super::programs::{Program, REAL};
use super::{Options, print_heading, print_means, print_row};

/// Each run builds its tree of stacks anew, so it must be long enough to stand for a real one.
pub const SCALE: u32 = 10;
const CALLS: f64 = 1e6;

const FIBONACCI: Program = Program::text(
    "fib(35)",
    r#"(module
      (func $fib (param $n i32) (result i32)
        (if (result i32) (i32.lt_u (local.get $n) (i32.const 2))
          (then (local.get $n))
          (else (i32.add (call $fib (i32.sub (local.get $n) (i32.const 1)))
                         (call $fib (i32.sub (local.get $n) (i32.const 2)))))))
      (func (export "_start") (drop (call $fib (i32.const 35)))))"#,
);

/// A million calls of an empty function, this many frames deep.
macro_rules! calls_at_depth {
    ($depth:literal) => {
        Program::text(
            concat!("depth ", $depth),
            concat!(
                r#"(module (func $empty)
                  (func $descend (param $depth i32) (local $left i32)
                    (if (local.get $depth) (then (call $descend (i32.sub (local.get $depth) (i32.const 1))) (return)))
                    (local.set $left (i32.const 1000000))
                    (loop $next (call $empty) (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
                  (func (export "_start") (call $descend (i32.const "#,
                $depth,
                "))))"
            ),
        )
    };
}

pub fn run(options: &Options) -> Result<()> {
    let rounds = options.rounds.div_ceil(10);
    print_heading(
        "Run time against a plain run",
        &[
            "Program",
            "Plain run",
            "Plain again",
            "Wasmtime's one total",
            "Coverage",
            "Fuel",
            "Calls",
        ],
    );
    let rows = options
        .chosen(&REAL)
        .map(|program| run_time(program, rounds));
    print_means(&rows.collect::<Result<Vec<_>>>()?, 2);
    options
        .chosen(&[FIBONACCI])
        .try_for_each(|program| run_time(program, rounds).map(drop))?;

    print_heading(
        "Time added to each call",
        &[
            "Stack",
            "Calls",
            "Calls, sampled at 1/19",
            "Calls, with an embedder's clock",
        ],
    );
    for program in options.chosen(&[
        calls_at_depth!(1),
        calls_at_depth!(100),
        calls_at_depth!(2000),
    ]) {
        time_per_call(program, options.rounds.div_ceil(2))?;
    }

    print_heading(
        "Rewriting for fuel, validation included",
        &["Program", "Code", "Speed", "Validation alone, on one core"],
    );
    let programs = ["lua", "sqlite", "cpython", "yosys"].map(|name| Program::built(name, None, 0));
    options.chosen(&programs).try_for_each(rewriting_speed)
}

fn run_time(program: Program, rounds: usize) -> Result<Vec<f64>> {
    let plain = program.compile(|_| {})?;
    let metered = program.compile(|config| _ = config.consume_fuel(true))?;
    let (for_coverage, coverage) =
        program.compile_for(Profiler::builder().event(Event::Coverage))?;
    let (for_fuel, fuel) = program.compile_for(Profiler::builder().event(Event::Fuel))?;
    let (for_calls, calls) = program.compile_for(Profiler::builder().event(Event::Calls))?;
    let comparison = compare(
        rounds,
        &|| plain.time(SCALE),
        &[
            &|| plain.time(SCALE),
            &|| metered.time(SCALE),
            &|| for_coverage.time_observed(&coverage, SCALE),
            &|| for_fuel.time_observed(&fuel, SCALE),
            &|| for_calls.time_observed(&calls, SCALE),
        ],
    )?;
    print_row(program.name, comparison.cells(2));
    Ok(comparison.ratios)
}

fn time_per_call(program: Program, rounds: usize) -> Result<()> {
    let plain = program.compile(|_| {})?;
    let (calls, origin) = (Profiler::builder().event(Event::Calls), Instant::now());
    let builders = [
        calls.clone(),
        calls.clone().sample_ratio(1.0 / 19.0),
        calls.clock(move || origin.elapsed().as_nanos() as u64),
    ];
    let cells = builders.into_iter().map(|builder| {
        let (compiled, profiler) = program.compile_for(builder)?;
        let comparison = compare(
            rounds,
            &|| plain.time(1),
            &[&|| compiled.time_observed(&profiler, 1)],
        )?;
        Ok(format!(
            "{:.0} ns",
            (comparison.ratios[0] - 1.0) * comparison.baseline / CALLS
        ))
    });
    print_row(program.name, cells.collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn rewriting_speed(program: Program) -> Result<()> {
    struct Flat(wasmtime::OperatorCost);
    impl Costs for Flat {
        fn of(&self, operator: &Operator<'_>) -> (u64, u64) {
            let is_bulk = matches!(
                operator,
                Operator::MemoryCopy { .. } | Operator::MemoryFill { .. }
            );
            (self.0.cost(operator) as u64, is_bulk.into())
        }
    }

    let (wasm, costs) = (program.wasm()?, Flat(wasmtime::OperatorCost::new()));
    let megabytes = program.code_megabytes()?;
    let speed = |work: &dyn Fn() -> Result<()>| {
        let trial = |_| {
            let start = Instant::now();
            work().map(|()| start.elapsed().as_secs_f64())
        };
        let seconds = median((0..5).map(trial).collect::<Result<_>>()?);
        anyhow::Ok(format!("{:.0} MB/s", megabytes / seconds))
    };
    let rewrite = || {
        Ok(probes::instrument(
            wasm.bytes(),
            Measure::Fuel(&costs),
            Limits::default(),
            1,
            &|_| true,
        )
        .map(drop)?)
    };
    let validate = || Ok(wasmparser::validate(wasm.bytes()).map(drop)?);
    print_row(
        program.name,
        [
            format!("{megabytes:.1} MB"),
            speed(&rewrite)?,
            speed(&validate)?,
        ],
    );
    Ok(())
}
