//! A recording's slices of time, against a guest whose phases are known.

use std::time::{Duration, Instant};

use wasmheat::{Builder, Event, Profile, Profiler, Sampler};
use wasmtime::Store;

use crate::support::{Guest, repeat};

const PHASES: &str = r#"(module (memory 80)
  (func $malloc (param i32) (result i32) (i32.const 64))
  (func $free (param i32))
  (func $early (call $spin (i32.const 100000)))
  (func $spike (drop (call $malloc (i32.const 5000000))) (call $spin (i32.const 100000)) (call $free (i32.const 64)))
  (func $spin (param i32) SPIN)
  (func $run (export "run") (param i32) (if (local.get 0) (then (call $spike)) (else (call $early)))))"#;

/// The profile, and two times that lie before and after the second of its three phases.
fn record(builder: Builder) -> (Profile, [Duration; 2]) {
    let guest = Guest::new(builder.history(true), PHASES);
    let (mut store, run) = guest.instantiate();
    let before = Instant::now();
    guest.profiler.start().unwrap();
    let after = Instant::now();
    let phases = |store: &mut Store<()>| {
        let mut phase = |argument, milliseconds| {
            repeat(milliseconds, || run.call(&mut *store, argument).unwrap())
        };
        phase(0, 400);
        let start = after.elapsed();
        phase(1, 100);
        let end = before.elapsed();
        phase(0, 400);
        [start, end]
    };
    let times = guest.profiler.observe(&mut store, phases).unwrap();
    (guest.profiler.stop().unwrap(), times)
}

#[test]
fn a_phase_lies_in_the_slices_of_its_time() {
    let builder = Profiler::builder;
    for builder in [
        builder(),
        builder().sampler(Sampler::Epoch),
        builder().event(Event::Fuel),
        builder().event(Event::Heap),
    ] {
        let (profile, [start, end]) = record(builder);
        assert!(profile.history_adds_up() && profile.history.len() > 5);
        let column = profile.default_sample_type();
        let starts = [Duration::ZERO]
            .into_iter()
            .chain(profile.history.iter().map(|it| it.end));
        let (mut inside, mut outside) = (0, 0);
        // A reading takes a while, so a cost may lie one slice before its time.
        let next_ends = profile
            .history
            .iter()
            .skip(1)
            .map(|it| it.end)
            .chain([Duration::MAX]);
        for ((slice, slice_start), next_end) in profile.history.iter().zip(starts).zip(next_ends) {
            let parts = slice
                .samples()
                .filter(|it| profile.stack_names(it.stack).contains(&"spike"));
            let cost: i64 = parts.map(|it| it.values[column]).sum();
            match next_end >= start && slice_start <= end {
                true => inside += cost,
                false => outside += cost,
            }
            if cost > 0 && profile.sample_type("alloc_space").is_some() {
                assert_eq!(slice.linear_memory, Some(80 << 16));
            }
        }
        assert!(inside > 0 && outside * 20 <= inside, "{inside} {outside}");
    }
}

#[test]
fn a_peak_between_two_readings_is_in_its_slice() {
    let (profile, [start, _]) = record(Profiler::builder().event(Event::Heap));
    let levels = Vec::from_iter(
        profile
            .history
            .iter()
            .map(|it| (it.end, it.live_bytes.unwrap())),
    );
    assert_eq!(levels.iter().map(|it| it.1).max(), Some(5_000_000));
    assert_eq!(
        (levels[0].0 < start, levels[0].1, levels[levels.len() - 1].1),
        (true, 0, 0)
    );
}
