//! Starting, stopping and shaping a recording, with each sampler.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use wasmheat::profile::{Label, LabelValue};
use wasmheat::{Builder, Error, Event, Profile, Profiler, Sampler, Wasm};
use wasmtime::{Engine, Module, Store};

use crate::support::{Guest, SPIN, Stopwatch, assert_share, assert_stacks, repeat, weight};

/// The stopwatch's first part is `util::spin`, and its second the host's `burn`.
fn layers(builder: Builder) -> (Profile, Stopwatch) {
    let text = format!(
        r#"(module {} (import "host" "burn" (func $burn (param i32)))
          (func $util::spin (param i32) SPIN)
          (func $app::step (param i32)
            (call $lap (i32.const 2))
            (call $util::spin (local.get 0)) (call $lap (i32.const 0))
            (call $burn (i32.const 4000)) (call $lap (i32.const 1)))
          (func $run (export "run") (param i32) (call $app::step (local.get 0))))"#,
        Stopwatch::IMPORT
    );
    let mut guest = Guest::new(builder.frequency(4000), &text);
    let stopwatch = Stopwatch::on(&mut guest);
    (guest.profile(6_000_000, 800), stopwatch)
}

fn each_sampler() -> impl Iterator<Item = Builder> {
    let samplers = [Sampler::Epoch]
        .into_iter()
        .chain(cfg!(target_os = "linux").then_some(Sampler::Signal));
    samplers.map(|sampler| Profiler::builder().sampler(sampler))
}

fn spinning(builder: Builder, name: &str) -> Guest {
    Guest::new(
        builder,
        &format!(r#"(module (func ${name} (export "run") (param i32) SPIN))"#),
    )
}

#[test]
fn another_thread_starts_snapshots_and_stops_a_running_guest() {
    for builder in each_sampler() {
        let guest = spinning(builder, "run");
        let profiler = &guest.profiler;
        let (has_begun, should_end) = (AtomicBool::new(false), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut store, run) = guest.instantiate();
                profiler.observe(&mut store, |store| {
                    has_begun.store(true, SeqCst);
                    while !should_end.load(SeqCst) {
                        run.call(&mut *store, 1_000_000).unwrap();
                    }
                })
            });
            while !has_begun.load(SeqCst) {
                std::thread::yield_now();
            }
            let record = || {
                profiler.start().unwrap();
                let second_start = profiler.start();
                let snapshot = std::iter::repeat_with(|| {
                    std::thread::sleep(Duration::from_millis(20));
                    profiler.snapshot().unwrap()
                });
                let snapshot = snapshot
                    .take(1000)
                    .find(|snapshot| snapshot.total(0) >= 100);
                (second_start, snapshot, profiler.stop().unwrap())
            };
            let recordings = [record(), record()];
            should_end.store(true, SeqCst);
            for (second_start, snapshot, profile) in recordings {
                assert!(matches!(second_start, Err(Error::AlreadyStarted)));
                assert!(profile.total(1) >= snapshot.unwrap().total(1));
                assert!(profile.total(1) as f64 <= 1.1 * profile.duration.as_nanos() as f64);
                assert_share(&profile, "run", 0.7..=1.0);
            }
        });
        assert!(matches!(profiler.stop(), Err(Error::NotStarted)));
        assert!(matches!(profiler.snapshot(), Err(Error::NotStarted)));
    }
}

#[test]
fn stores_on_many_threads_share_a_profiler_and_are_never_mixed() {
    let text = r#"(module (func $even (param i32) SPIN) (func $odd (param i32) SPIN)
      (func $run (export "run") (param i32)
        (if (local.get 0) (then (call $odd (i32.const 2000000))) (else (call $even (i32.const 2000000))))))"#;
    for builder in each_sampler() {
        let guest = &Guest::new(builder, text);
        std::thread::scope(|scope| {
            for (argument, stack) in [(0, "run;even"), (1, "run;odd")].repeat(3) {
                scope.spawn(move || {
                    let profile = guest.profile(argument, 150);
                    assert_stacks(&profile, &["run", stack, "[unsampled]"]);
                    assert_share(&profile, stack, 0.7..=1.0);
                });
            }
        });
    }
}

#[test]
fn a_store_that_runs_inside_anothers_host_call_is_host_time_to_it() {
    for builder in each_sampler() {
        let inner = spinning(builder.clone(), "inner");
        let text = r#"(module (import "plugin" "call" (func $call)) (func $run (export "run") (param i32) (call $call)))"#;
        let mut outer = Guest::new(builder, text);
        let observed = inner.clone();
        let call = move || {
            let (mut store, run) = observed.instantiate();
            observed
                .profiler
                .observe(&mut store, |store| run.call(store, 20_000_000))
                .unwrap()
        };
        outer.linker.func_wrap("plugin", "call", call).unwrap();

        inner.profiler.start().unwrap();
        let profile = outer.profile(0, 200);
        assert_stacks(&profile, &["run", "run;call", "[unsampled]"]);
        assert_share(&profile, "run;call", 0.8..=1.0);
        let profile = inner.profiler.stop().unwrap();
        assert_stacks(&profile, &["inner", "[unsampled]"]);
        assert_share(&profile, "inner", 0.7..=1.0);
    }
}

#[test]
fn host_time_can_be_left_out() {
    for builder in each_sampler() {
        let (with, stopwatch) = layers(builder.clone());
        stopwatch.assert_split(&with, ["run;app::step;util::spin", "run;app::step;burn"]);
        let (without, _) = layers(builder.host_time(false));
        assert_eq!(weight(&without, "run;app::step;burn"), 0);
        assert_share(&without, "run;app::step;util::spin", 0.9..=1.0);
    }
}

#[test]
fn hidden_functions_give_their_cost_to_their_callers() {
    for builder in each_sampler() {
        let (skipped, stopwatch) = layers(builder.clone().skip("*::spin").skip("app::*"));
        assert_stacks(&skipped, &["run", "run;burn", "run;lap", "[unsampled]"]);
        stopwatch.assert_split(&skipped, ["run", "run;burn"]);

        let (kept, stopwatch) = layers(builder.keep("util::*"));
        assert_stacks(&kept, &["util::spin", "[skipped functions]", "[unsampled]"]);
        stopwatch.assert_split(&kept, ["util::spin", "[skipped functions]"]);
    }
}

#[test]
fn a_profile_describes_itself() {
    let builder = Profiler::builder()
        .event(Event::Wall)
        .frequency(500)
        .label("tenant", "acme");
    let profile = spinning(builder, "run").profile(1_000_000, 30);
    let types: Vec<_> = profile
        .sample_types()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(types, ["samples/count", "wall/nanoseconds"]);
    assert_eq!(profile.period.as_ref().unwrap().1, 2_000_000);
    let label = Label::new("tenant", LabelValue::Text("acme".to_owned()));
    assert!(
        profile
            .samples()
            .all(|sample| profile.labels(sample.labels) == std::slice::from_ref(&label))
    );
    let (_, mapping) = profile.mappings().next().unwrap();
    assert_eq!(
        (mapping.path.as_str(), mapping.build_id.len()),
        ("test.wat", 32)
    );
}

#[test]
fn the_closures_value_comes_back_with_a_word_on_too_few_samples() {
    let guest = spinning(Profiler::builder().frequency(1), "run");
    let (value, profile) = guest.profiler.profile(&mut guest.store(), |_| 42).unwrap();
    assert_eq!(value, 42);
    assert!(
        profile.notes[0].contains("too few to trust"),
        "{:?}",
        profile.notes
    );
}

#[test]
fn a_closure_s_profile_has_no_warnings_of_other_guests() {
    let exact = Profiler::builder().event(Event::Fuel);
    for builder in each_sampler().chain([exact]) {
        let named = spinning(builder, "run");
        let text = format!(
            r#"(module (func (param i32) {SPIN}) (func (export "run") (param i32) (call 0 (local.get 0))))"#
        );
        let wasm = Wasm::from_bytes("nameless.wasm", wat::parse_str(text).unwrap()).unwrap();
        let nameless = Guest {
            module: (named.profiler.compile_module(named.module.engine(), &wasm)).unwrap(),
            ..named.clone()
        };
        let warns = |guest: &Guest| {
            let notes = guest.profile(1_000_000, 150).notes;
            notes.iter().any(|note| note.contains("no function names"))
        };
        assert_eq!([warns(&nameless), warns(&named)], [true, false]);
    }
}

#[test]
fn mistakes_are_named() {
    let message = |builder: Builder| builder.build().unwrap_err().to_string();
    assert!(message(Profiler::builder().frequency(0)).contains("frequency"));
    assert!(message(Profiler::builder().max_depth(0)).contains("depth"));

    let profiler = Profiler::builder().sampler(Sampler::Epoch).build().unwrap();
    let engine = Engine::default();
    let error = profiler
        .profile(&mut Store::new(&engine, ()), |_| repeat(1, || {}))
        .unwrap_err();
    assert!(error.to_string().contains("Builder::configure"), "{error}");

    let wasm = |text: &str| Wasm::from_bytes("other.wat", text).unwrap();
    let module = Module::new(
        &engine,
        wasm("(module (func unreachable) (func unreachable))").bytes(),
    )
    .unwrap();
    for other in [
        "(module (func))",
        r#"(module (func (export "a long name") unreachable) (func unreachable))"#,
        "(component)",
    ] {
        let error = profiler.add_module(&module, &wasm(other)).unwrap_err();
        assert!(error.to_string().contains("not made from it"), "{error}");
    }
}
