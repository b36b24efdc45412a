//! What sampling costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use wasmheat::{Event, Profiler, Sampler};
use wasmtime::{AsContext, GuestProfiler, StoreContext, StoreContextMut, UpdateDeadline};

use super::empty_timer::EmptyTimer;
use super::paired::compare;
use super::perf::Perf;
use super::programs::{Compiled, Host, Program, REAL, Run};
use super::{Options, print_heading, print_means, print_row};

const PERIOD: Duration = Duration::from_millis(1);

const HOST_CALLS: [Program; 2] = [
    Program::text(
        "a million empty host calls",
        r#"(module
          (import "bench" "identity" (func $identity (param i32) (result i32)))
          (func (export "_start") (local $left i32)
            (local.set $left (i32.const 1000000))
            (loop $next
              (br_if $next (local.tee $left (call $identity (i32.sub (local.get $left) (i32.const 1))))))))"#,
    ),
    Program::text(
        "a million WASI calls",
        r#"(module
          (import "wasi_snapshot_preview1" "clock_time_get" (func $now (param i32 i64 i32) (result i32)))
          (memory (export "memory") 1)
          (func (export "_start") (local $left i32)
            (local.set $left (i32.const 1000000))
            (loop $next
              (drop (call $now (i32.const 1) (i64.const 0) (i32.const 0)))
              (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))))"#,
    ),
];

pub fn run(options: &Options) -> Result<()> {
    let columns = [
        "Program",
        "Plain run",
        "Plain again",
        "Empty handler",
        "Signal",
        "Signal, 100 Hz",
        "Signal, `wall`",
        "Epoch",
        "perf",
        "GuestProfiler",
        #[cfg(feature = "wasmprof")]
        "wasmprof",
    ];
    print_heading("Run time against a plain run, at 1 kHz", &columns);
    let rows = options
        .chosen(&REAL)
        .map(|program| measure(program, options.rounds));
    print_means(&rows.collect::<Result<Vec<_>>>()?, 3);
    options
        .chosen(&HOST_CALLS)
        .try_for_each(|program| measure(program, options.rounds.div_ceil(4)).map(drop))
}

fn measure(program: Program, rounds: usize) -> Result<Vec<f64>> {
    let plain = program.compile(|_| {})?;
    let fast = plain.profiler(Profiler::builder())?;
    let slow = plain.profiler(Profiler::builder().frequency(100))?;
    let wall = plain.profiler(Profiler::builder().event(Event::Wall))?;
    let (with_epochs, epoch) = program.compile_for(Profiler::builder().sampler(Sampler::Epoch))?;
    // Short runs stand for a long one, which pays for starting only once. Between runs these three
    // leave the thread alone, which the epoch sampler's ticks would not.
    [&fast, &slow, &wall]
        .into_iter()
        .try_for_each(Profiler::start)?;
    let under_empty_timer = || {
        let Run { mut store, start } = plain.instantiate(1)?;
        let _timer = EmptyTimer::start(PERIOD.as_nanos() as i64)?;
        start.time(&mut store)
    };
    let perf = Perf::attach()?;
    let comparison = compare(
        rounds,
        &|| plain.time(1),
        &[
            &|| plain.time(1),
            &under_empty_timer,
            &|| plain.time_observed(&fast, 1),
            &|| plain.time_observed(&slow, 1),
            &|| plain.time_observed(&wall, 1),
            &|| with_epochs.time_under(&epoch),
            &|| perf.during(|| plain.time(1)),
            &|| under_guest_profiler(&with_epochs),
            #[cfg(feature = "wasmprof")]
            &|| under_wasmprof(&with_epochs),
        ],
    )?;
    print_row(program.name, comparison.cells(3));
    Ok(comparison.ratios)
}

#[cfg(feature = "wasmprof")]
fn under_wasmprof(compiled: &Compiled) -> Result<u64> {
    let Run { mut store, start } = compiled.instantiate(1)?;
    let builder = wasmprof::ProfilerBuilder::new(&mut store).frequency(1000);
    builder.profile(|store| start.time(store)).0
}

/// Set up as `wasmtime run --profile=guest` sets it up. Writing its output is not counted.
fn under_guest_profiler(compiled: &Compiled) -> Result<u64> {
    fn with_profiler(
        mut store: StoreContextMut<'_, Host>,
        record: impl FnOnce(&mut GuestProfiler, StoreContext<'_, Host>),
    ) {
        if let Some(mut profiler) = store.data_mut().guest_profiler.take() {
            record(&mut profiler, store.as_context());
            store.data_mut().guest_profiler = Some(profiler);
        }
    }

    let Run { mut store, start } = compiled.instantiate(1)?;
    let engine = compiled.module.engine();
    let modules = [("main".to_owned(), compiled.module.clone())];
    store.data_mut().guest_profiler = Some(GuestProfiler::new(engine, "main", PERIOD, modules)?);
    store.call_hook(|store, transition| {
        with_profiler(store, |profiler, store| {
            profiler.call_hook(store, transition)
        });
        Ok(())
    });
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| {
        with_profiler(store, |profiler, store| {
            profiler.sample(store, Duration::ZERO)
        });
        Ok(UpdateDeadline::Continue(1))
    });

    let is_running = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while is_running.load(Relaxed) {
                std::thread::sleep(PERIOD);
                engine.increment_epoch();
            }
        });
        let time = start.time(&mut store);
        is_running.store(false, Relaxed);
        time
    })
}
