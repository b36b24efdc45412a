//! Exact profiles. Their truth is the total of the epoch sampler, which is Wasmtime's own figure.

use crate::real_programs::command_line;
use crate::support::{
    Sandbox, as_component, assert_share, built, case, finish, in_repository, under,
};

/// Checks that probes change no output, and that the fuel is Wasmtime's to the unit.
fn assert_exact(sandbox: &Sandbox, guest: &[String]) {
    let run = |options: &[&str]| {
        let finished = finish(
            sandbox
                .command(&["run", "-q", "--fixed-clock", "--seed", "1"])
                .args(options)
                .args(guest),
        );
        assert!(
            matches!(finished.status, Some(0 | 7)),
            "{}",
            finished.stderr
        );
        ((finished.status, finished.stdout), sandbox.profile())
    };
    let (expected, metered) = run(&["-e", "fuel", "--sampler", "epoch"]);
    let (timed_output, timed) = run(&["-e", "calls"]);
    let (output, exact) = run(&["-e", "fuel", "--native"]);
    assert_eq!([&output, &timed_output], [&expected; 2]);
    assert_eq!(exact.total(0), timed.total(0), "{guest:?}");
    // Elsewhere, Wasmtime copies the data that it maps on Linux, and charges for that.
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        assert_eq!(exact.total(1), metered.total(1), "{guest:?}");
    }
}

#[test]
fn two_loops_cost_exactly_nine_to_one() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-e", "fuel", &case("two-loops.wat")]);
    let profile = sandbox.profile();
    assert_eq!(profile.total(1), 2_700_000_009);
    assert_eq!(
        ["long", "short"].map(|name| under(&profile, 1, &["main", name]) - 3),
        [2_430_000_000, 270_000_000]
    );
}

#[test]
fn the_example_is_exact_as_a_module_and_as_a_component() {
    let module = std::fs::read(in_repository("examples/raytrace.wasm")).unwrap();
    let sandbox = Sandbox::with("component.wasm", as_component(&module)).and("module.wasm", module);
    for (name, import) in [
        ("module.wasm", "fd_write"),
        (
            "component.wasm",
            "[method]output-stream.blocking-write-and-flush",
        ),
    ] {
        assert_exact(&sandbox, &[name.to_owned(), "5".to_owned()]);
        let profile = sandbox.profile();
        assert_eq!(under(&profile, 0, &[import]), 18);
        assert_eq!(
            under(&profile, 0, &["main", "shade", "trace"])
                - under(&profile, 0, &["trace", "nearest_hit"])
                - under(&profile, 0, &["trace", "scatter"]),
            72 * 18 * 5
        );
        assert_share(&profile, &["nearest_hit", "distance_to", "dot"], 0.1..=0.5);
    }
}

#[test]
fn calls_that_are_open_at_an_exit_or_a_timeout_get_their_time() {
    let sandbox = Sandbox::with(
        "spin.wat",
        r#"(module (func $spin (loop (br 0))) (func $main (export "_start") (call $spin)))"#,
    );
    assert_exact(&sandbox, &[case("sleep-then-exit.wat")]);
    sandbox.fail(
        &["run", "-e", "calls", &case("sleep-then-exit.wat")],
        7,
        "wrote",
    );
    assert!(under(&sandbox.profile(), 1, &["main", "nap", "poll_oneoff"]) > 295_000_000);

    sandbox.fail(
        &["run", "-e", "calls", "--timeout", "1s", "spin.wat"],
        134,
        "timed out",
    );
    assert!(under(&sandbox.profile(), 1, &["main", "spin"]) > 300_000_000);
    sandbox.fail(
        &["run", "-e", "fuel", "--timeout", "1s", "spin.wat"],
        134,
        "timed out",
    );
    assert_share(&sandbox.profile(), &["main", "spin"], 0.99..=1.0);
}

#[test]
fn a_fixed_clock_and_seed_repeat_and_sleeping_moves_the_clock() {
    let text = r#"(module
      (import "wasi_snapshot_preview1" "clock_time_get" (func $now (param i32 i64 i32) (result i32)))
      (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "read") (result i64 i64)
        (i64.store (i32.const 24) (i64.const 5000000))
        (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))
        (drop (call $now (i32.const 0) (i64.const 0) (i32.const 0)))
        (drop (call $random (i32.const 8) (i32.const 8)))
        (i64.load (i32.const 0)) (i64.load (i32.const 8))))"#;
    let sandbox = Sandbox::with("app.wat", text);
    let read = |seed| {
        sandbox
            .succeed(&[
                "run",
                "--fixed-clock",
                "--seed",
                seed,
                "--invoke",
                "read",
                "app.wat",
            ])
            .stdout
    };
    assert!(read("1").starts_with("946684800005"), "{}", read("1"));
    assert_eq!(read("1"), read("1"));
    assert_ne!(read("1"), read("2"));
}

#[test]
fn options_that_do_not_fit_the_event_are_refused() {
    let (sandbox, module) = (Sandbox::new(), case("two-loops.wat"));
    sandbox.fail(
        &["run", "--sample", "1/19", &module],
        1,
        "only for the calls event",
    );
    sandbox.fail(
        &["run", "-e", "calls", "--sample", "2", &module],
        1,
        "sample ratio",
    );
    sandbox.fail(
        &["run", "-e", "calls", "--sampler", "epoch", &module],
        1,
        "no sampler",
    );
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_are_exact() {
    for name in [
        "sqlite",
        "lua",
        "quickjs",
        "json",
        "markdown",
        "shapes",
        "primes-as",
    ] {
        assert_exact(&Sandbox::new(), &command_line(name, 1));
    }
    assert_exact(&Sandbox::new(), &[built("primes-zig.wasm")]);
}
