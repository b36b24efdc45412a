//! Time is weighed rightly, against clocks that the profiler has no part in.

use std::time::{Duration, Instant};

use wasmheat::{Event, Profiler};
use wasmtime::Store;

use crate::support::{Guest, assert_share, burn, repeat, thread_cpu, weight};

const BUSY: &str = r#"(module (func $run (export "run") (param i32) SPIN))"#;

#[test]
fn total_cpu_is_the_threads_cpu_time() {
    for frequency in [200, 1000, 10_000] {
        let guest = Guest::new(Profiler::builder().frequency(frequency), BUSY);
        let (mut store, run) = guest.instantiate();
        let work = |store: &mut Store<()>| {
            let before = thread_cpu();
            repeat(600, || run.call(&mut *store, 1_000_000).unwrap());
            thread_cpu() - before
        };
        let (used, profile) = guest.profiler.profile(&mut store, work).unwrap();
        let ratio = profile.total(1) as f64 / used.as_nanos() as f64;
        // On a busy machine, up to 16 periods that samples have missed are still owed at the end.
        let owed = 16.0 / f64::from(frequency) / used.as_secs_f64();
        assert!(
            (0.95 - owed..1.05).contains(&ratio),
            "{ratio} at {frequency} Hz"
        );
    }
}

#[test]
fn short_bursts_between_sleeps_keep_their_cpu_time() {
    let text = r#"(module
      (import "host" "sleep" (func $sleep (param i32)))
      (func $early (param i32) SPIN)
      (func $late (param i32) SPIN)
      (func $run (export "run") (param i32)
        (call $sleep (i32.const 1500)) (call $early (local.get 0)) (call $late (local.get 0))))"#;
    let mut ratios = Vec::new();
    // With no CPU free, the thread that watches a sleep is late, which costs `early` the most. Weighing
    // by the time since the last tick would give a third. The tests of `signal::weight` hold the
    // weights themselves to 4%.
    let is_even = (0..3).any(|_| {
        let profile = Guest::new(Profiler::builder(), text).profile(1_000_000, 1000);
        let total = profile.total(1) as f64;
        assert!((0.8e9..1.2e9).contains(&total), "{total}");
        let asleep = weight(&profile, "run;sleep") as f64 / total;
        let ratio = weight(&profile, "run;early") as f64 / weight(&profile, "run;late") as f64;
        ratios.push((ratio, asleep));
        (0.55..1.15).contains(&ratio) && asleep <= 0.3
    });
    assert!(
        is_even,
        "early over late, and the share of sleep: {ratios:?}"
    );
}

#[test]
fn wall_time_goes_to_the_wait_that_took_it() {
    let text = r#"(module
      (import "host" "sleep" (func $sleep (param i32)))
      (func $brief (call $sleep (i32.const 600)))
      (func $long (call $sleep (i32.const 50000)))
      (func $run (export "run") (param i32) (call $brief) (call $long)))"#;
    let guest = Guest::new(Profiler::builder().event(Event::Wall), text);
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut Store<()>| {
        let start = Instant::now();
        (0..20).for_each(|_| run.call(&mut *store, 0).unwrap());
        start.elapsed()
    };
    let (elapsed, profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert!(weight(&profile, "run;long;sleep") > 900_000_000);
    let ratio = profile.total(1) as f64 / elapsed.as_nanos() as f64;
    assert!((0.97..1.03).contains(&ratio), "{ratio}");
}

#[test]
fn a_long_wait_is_not_interrupted_again_and_again() {
    let guest = Guest::new(Profiler::builder().event(Event::Wall), BUSY);
    let wait = |_: &mut Store<()>| {
        let (end, mut interruptions) = (Instant::now() + Duration::from_millis(500), 0);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let _ = rustix::thread::nanosleep(&left.try_into().unwrap());
            interruptions += 1;
        }
        interruptions
    };
    let (interruptions, profile) = guest.profiler.profile(&mut guest.store(), wait).unwrap();
    assert!(interruptions < 25, "{interruptions}");
    assert!(profile.total(0) > 400);
}

#[test]
fn a_guest_with_the_samplers_own_period_is_not_locked_onto() {
    let text = r#"(module
      (import "clock" "until" (func $until (param i32)))
      (func $quarter (call $until (i32.const 250)))
      (func $rest (call $until (i32.const 1000)))
      (func $run (export "run") (param i32) (call $quarter) (call $rest)))"#;
    let mut guest = Guest::new(Profiler::builder(), text);
    let origin = Instant::now();
    let until = move |end: u32| {
        let phase = || (origin.elapsed().as_micros() % 1000) as u32;
        while if end == 1000 {
            phase() >= 250
        } else {
            phase() < end
        } {}
    };
    guest.linker.func_wrap("clock", "until", until).unwrap();
    assert_share(&guest.profile(0, 800), "run;quarter", 0.17..=0.33);
}

#[test]
fn visits_far_shorter_than_a_period_add_up() {
    let guest = Guest::new(Profiler::builder(), BUSY);
    let (mut store, run) = guest.instantiate();
    let mut inside = Duration::ZERO;
    guest.profiler.start().unwrap();
    while inside < Duration::from_millis(2500) {
        let work = |store: &mut Store<()>| {
            let before = thread_cpu();
            run.call(store, 400_000).unwrap();
            thread_cpu() - before
        };
        inside += guest.profiler.observe(&mut store, work).unwrap();
        burn(300);
    }
    let ratio = weight(&guest.profiler.stop().unwrap(), "run") as f64 / inside.as_nanos() as f64;
    assert!((0.75..1.2).contains(&ratio), "{ratio}");
}
