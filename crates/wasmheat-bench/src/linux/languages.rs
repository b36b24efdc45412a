//! What the stacks of guests' languages cost, and how often they cannot be followed.

use anyhow::Result;
use wasmheat::{Event, Profiler};

use super::paired::{compare, process_cpu};
use super::programs::Program;
use super::{Options, print_heading, print_row};

pub const GO: Program = Program::built("go-1.26", None, 40);
const PROGRAMS: [Program; 5] = [
    Program::built("esbuild", None, 200),
    Program::built("cpython", Some("workload.py"), 60),
    GO,
    Program::built("quickjs", Some("workload.js"), 40),
    Program::built("pgo/ruby", Some("known.rb"), 150),
];

pub fn run(options: &Options) -> Result<()> {
    print_heading(
        "CPU time of the whole process against a plain run, at 1 kHz",
        &[
            "Program",
            "Plain run",
            "Plain again",
            "Wasm stacks",
            "Its own stacks",
            "Of that, the guest's thread",
            "Failed walks",
            "Heap, sampled at 512 KiB",
        ],
    );
    options
        .chosen(&PROGRAMS)
        .try_for_each(|program| measure(program, options.rounds.div_ceil(2)))
}

fn measure(program: Program, rounds: usize) -> Result<()> {
    let plain = program.compile(|_| {})?;
    let native = plain.profiler(Profiler::builder().native(true))?;
    let own = plain.profiler(Profiler::builder())?;
    let (for_heap, heap) =
        program.compile_for(Profiler::builder().event(Event::Heap).heap_rate(512 << 10))?;
    [&native, &own, &heap]
        .into_iter()
        .try_for_each(Profiler::start)?;
    // Another thread follows the stacks that the handler has copied, so the pause lets it finish.
    let timed = |run: &dyn Fn() -> Result<u64>| {
        let before = process_cpu();
        run()?;
        std::thread::sleep(std::time::Duration::from_millis(55));
        Ok(process_cpu() - before)
    };
    let comparison = compare(
        rounds,
        &|| timed(&|| plain.time(1)),
        &[
            &|| timed(&|| plain.time(1)),
            &|| timed(&|| plain.time_observed(&native, 1)),
            &|| timed(&|| plain.time_observed(&own, 1)),
            &|| timed(&|| for_heap.time_observed(&heap, 1)),
        ],
    )?;

    let on_thread = compare(
        rounds,
        &|| plain.time(1),
        &[&|| plain.time_observed(&own, 1)],
    )?;

    let profile = own.stop()?;
    let samples = profile.samples();
    let failed = samples.filter(|sample| profile.stack_names(sample.stack)[0] == "[failed walk]");
    let failed: i64 = failed.map(|sample| sample.values[0]).sum();
    let mut cells = comparison.cells(2);
    cells.insert(4, format!("{:.2}", on_thread.ratios[0]));
    cells.insert(5, format!("{failed} of {}", profile.total(0)));
    print_row(program.name, cells);
    Ok(())
}
