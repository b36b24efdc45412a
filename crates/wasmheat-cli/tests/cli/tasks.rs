//! WASI 0.3 commands and async components.

use std::collections::BTreeMap;
use std::time::Instant;

use wasmheat::Profile;

use crate::support::{Sandbox, as_component, built, case, under};

const EVENTS: [&[&str]; 8] = [
    &["-e", "cpu"],
    &["-e", "wall"],
    &["-e", "fuel"],
    &["-e", "calls"],
    &["-e", "cpu,heap"],
    &["-e", "wall", "--sampler", "epoch"],
    &["-e", "fuel", "--sampler", "epoch"],
    &["-e", "wall", "--engine", "pulley"],
];

fn command() -> Sandbox {
    let module = std::fs::read(built("tasks-command.wasm")).unwrap();
    Sandbox::with("app.wasm", as_component(&module))
}

/// The seconds under `wait-for`, by the nap that has begun them.
fn naps(profile: &Profile) -> BTreeMap<String, f64> {
    let mut naps = BTreeMap::new();
    for sample in profile.samples() {
        let names = profile.stack_names(sample.stack);
        // The name of a combinator further out has those of all its futures.
        let nap = names.iter().rev().find_map(|it| {
            ["short_nap", "long_nap"]
                .into_iter()
                .find(|nap| it.contains(nap))
        });
        if let Some(nap) = nap.filter(|_| names.last().unwrap().ends_with("wait-for")) {
            assert_ne!(names[0], "[uncertain wait]");
            *naps.entry(nap.to_owned()).or_default() += sample.values[1] as f64 / 1e9;
        }
    }
    naps
}

#[test]
fn a_command_of_wasi_0_3_runs_under_every_event() {
    let (sandbox, command) = (Sandbox::new(), case("wasi-p3.wat"));
    for event in EVENTS {
        sandbox.succeed(&[&["run"], event, &[&command]].concat());
    }
    sandbox.succeed(&["run", "-e", "fuel", &command]);
    assert_eq!(sandbox.profile().total(1), 4);
    sandbox.fail(&["run", "-S", "p3=n", &command], 1, "no wasi:cli command");
}

/// It imports two functions of an interface, one of them async, and adds up their results.
const IMPORTER: &str = r#"(component
  (import "a:b/c" (instance $c
    (export "slow" (func async (result u32)))
    (export "quick" (func (result u32)))))
  (core func $slow (canon lower (func $c "slow")))
  (core func $quick (canon lower (func $c "quick")))
  (core module $m
    (import "c" "slow" (func $slow (result i32))) (import "c" "quick" (func $quick (result i32)))
    (func $sum (export "sum") (result i32) (i32.add (call $slow) (call $quick))))
  (core instance $i (instantiate $m (with "c" (instance (export "slow" (func $slow)) (export "quick" (func $quick))))))
  (func (export "sum") async (result u32) (canon lift (core func $i "sum"))))"#;

const PROVIDER: &str = r#"(component
  (core module $m
    (func $slow (export "slow") (result i32) (i32.const 40))
    (func $quick (export "quick") (result i32) (i32.const 2)))
  (core instance $i (instantiate $m))
  (func $slow async (result u32) (canon lift (core func $i "slow")))
  (func $quick (result u32) (canon lift (core func $i "quick")))
  (instance $c (export "slow" (func $slow)) (export "quick" (func $quick)))
  (export "a:b/c" (instance $c)))"#;

#[test]
fn async_imports_come_from_stubs_or_from_another_component() {
    let sandbox = Sandbox::with("app.wat", IMPORTER).and("other.wat", PROVIDER);
    for event in ["wall", "fuel"] {
        let run = |options: &[&str]| {
            let call = ["--invoke", "sum()", "--repeat", "3", "app.wat"];
            sandbox
                .succeed(&[&["run", "-e", event], options, &call].concat())
                .stdout
        };
        assert_eq!(run(&["--stub", "slow=7"]), "7\n");
        assert_eq!(run(&["--preload", "other.wat"]), "42\n");
    }
    assert_eq!(sandbox.profile().total(1), 3 * (4 + 2 + 2));
}

#[test]
#[ignore = "needs guests/build"]
fn a_real_command_has_its_output_and_status_under_every_event() {
    let sandbox = command();
    for event in EVENTS {
        let finished = sandbox.succeed(&[&["run"], event, &["app.wasm"]].concat());
        assert_eq!(finished.stdout, "hello from a task\n", "{event:?}");
        sandbox.fail(&[&["run"], event, &["app.wasm", "fail"]].concat(), 1, "");
    }
}

#[test]
#[ignore = "needs guests/build"]
fn exact_figures_of_tasks_are_the_engine_s_and_the_program_s() {
    let sandbox = command();
    let run = |options: &[&str]| {
        sandbox.succeed(&[&["run"], options, &["app.wasm", "work", "1000"]].concat());
        sandbox.profile()
    };
    let (exact, metered) = (
        run(&["-e", "fuel"]),
        run(&["-e", "fuel", "--sampler", "epoch"]),
    );
    assert_eq!(exact.total(1), metered.total(1));
    for profile in [exact, run(&["-e", "calls"])] {
        assert_eq!(under(&profile, 0, &["tasks::heavy", "tasks::spin"]), 20);
        assert_eq!(under(&profile, 0, &["tasks::light", "tasks::spin"]), 20);
    }
    let heap = run(&["-e", "heap"]);
    assert_eq!(
        under(
            &heap,
            heap.sample_type("inuse_space").unwrap(),
            &["tasks::leak"]
        ),
        123_456
    );
}

#[test]
#[ignore = "needs guests/build"]
fn a_waiting_task_lies_under_what_it_waits_for() {
    let sandbox = command();
    // While a task waits for two things, each has half of the time.
    let ways = [
        ("in-turn", 0.2, 0.8),
        ("joined", 0.1, 0.7),
        ("spawned", 0.1, 0.7),
        ("blocking", 0.0, 0.8),
    ];
    for ((way, short, long), sampler) in ways
        .into_iter()
        .flat_map(|it| [(it, &[][..]), (it, &["--sampler", "epoch"])])
    {
        let start = Instant::now();
        sandbox.succeed(&[&["run", "-e", "wall"], sampler, &["app.wasm", way]].concat());
        let (profile, elapsed) = (sandbox.profile(), start.elapsed().as_secs_f64());
        let naps = naps(&profile);
        let [found_short, found_long] =
            ["short_nap", "long_nap"].map(|it| naps.get(it).copied().unwrap_or(0.0));
        let is_right = found_short >= 0.7 * short
            && found_long >= 0.7 * long
            && found_long > 2.0 * found_short;
        assert!(
            is_right && (short > 0.0 || found_short == 0.0),
            "{way} {sampler:?}: {naps:?}"
        );
        assert!(
            profile.total(1) as f64 / 1e9 < elapsed.min(profile.duration.as_secs_f64() * 1.05),
            "{way} {sampler:?}"
        );
    }
}

#[test]
#[ignore = "needs guests/build"]
fn a_wait_that_has_lost_a_race_takes_no_more_time() {
    let sandbox = command();
    sandbox.succeed(&["run", "-e", "wall", "app.wasm", "raced"]);
    // The long nap has half of the first of four short ones. Had it gone on, the two would be level.
    let naps = naps(&sandbox.profile());
    assert!(
        naps["long_nap"] > 0.07 && naps["short_nap"] - naps["long_nap"] > 0.5,
        "{naps:?}"
    );
}

#[test]
#[ignore = "needs guests/build"]
fn a_task_that_still_waits_at_the_end_has_its_place() {
    let sandbox = command();
    sandbox.fail(
        &["run", "-e", "wall", "--timeout", "3s", "app.wasm", "stuck"],
        134,
        "timed out",
    );
    assert!(naps(&sandbox.profile())["long_nap"] > 1.5);
}

#[test]
#[ignore = "needs guests/build"]
fn an_async_component_is_trained_and_optimized() {
    let sandbox = command();
    sandbox.succeed(&[
        "pgo",
        "profile",
        "-o",
        "counts.json",
        "app.wasm",
        "--",
        "work",
        "100000",
    ]);
    sandbox.succeed(&[
        "pgo",
        "optimize",
        "--profile",
        "counts.json",
        "app.wasm",
        "-o",
        "fast.wasm",
    ]);
    assert_eq!(
        sandbox.succeed(&["run", "fast.wasm"]).stdout,
        "hello from a task\n"
    );
    sandbox.succeed(&["run", "-e", "heap", "fast.wasm", "work", "10"]);
    assert_ne!(
        std::fs::read(sandbox.path("fast.wasm")).unwrap(),
        std::fs::read(sandbox.path("app.wasm")).unwrap()
    );
}
