//! Timed calls. Most tests replace the clock by one that the guest advances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use wasmheat::{Builder, Event, Profiler};
use wasmtime::Caller;

use crate::support::{Guest, by_stack, summary, weight};

fn calls() -> Builder {
    Profiler::builder().event(Event::Calls)
}

/// `(call $pass (i32.const N))` lets N nanoseconds go by in an import.
fn guest(builder: Builder, functions: &str) -> Guest {
    let now = Arc::new(AtomicU64::new(0));
    let clock = now.clone();
    let text = format!(
        r#"(module (import "time" "pass" (func $pass (param i32))) (import "test" "hook" (func $hook)) {functions})"#
    );
    let mut guest = Guest::new(builder.clock(move || clock.load(SeqCst)), &text);
    guest.linker.allow_shadowing(true);
    guest
        .linker
        .func_wrap("time", "pass", move |time: u32| {
            _ = now.fetch_add(time.into(), SeqCst)
        })
        .unwrap();
    guest.linker.func_wrap("test", "hook", || {}).unwrap();
    guest
}

/// With the import hidden, its time is its caller's own.
fn times(builder: Builder, functions: &str) -> String {
    summary(&guest(builder.skip("pass"), functions).profile_once(0).1, 1)
}

const NESTED: &str = r#"
  (func $leaf (call $pass (i32.const 100)))
  (func $middle (call $pass (i32.const 10)) (call $leaf) (call $leaf) (call $pass (i32.const 20)) (br 0))
  (func $run (export "run") (param i32) (call $middle) (call $pass (i32.const 1)) (call $leaf) (return))"#;

#[test]
fn each_stack_has_its_self_time() {
    assert_eq!(
        times(calls(), NESTED),
        "run 1, run;leaf 100, run;middle 30, run;middle;leaf 200"
    );
}

#[test]
fn host_time_is_under_its_import_or_left_out() {
    let (_, profile) = guest(calls(), NESTED).profile_once(0);
    assert_eq!(by_stack(&profile, 1)["run;middle;leaf;pass"], 200);
    assert_eq!(
        guest(calls().host_time(false), NESTED)
            .profile_once(0)
            .1
            .total(1),
        0
    );
}

#[test]
fn functions_are_kept_or_skipped() {
    assert_eq!(
        times(calls().skip("middle"), NESTED),
        "run 31, run;leaf 300"
    );
    assert_eq!(
        times(calls().keep("middle"), NESTED),
        "[skipped functions] 101, middle 230"
    );
}

/// Each reading is a nanosecond later, so a function's time is its number of intervals.
fn intervals(functions: &str, argument: i32) -> String {
    let now = AtomicU64::new(0);
    let guest = Guest::new(
        calls().clock(move || now.fetch_add(1, SeqCst)),
        &format!("(module {functions})"),
    );
    summary(&guest.profile_once(argument).1, 1)
}

#[test]
fn time_goes_to_the_right_frame_after_tail_calls_exceptions_and_traps() {
    let tail = r#"(func $last) (func $first (return_call $last)) (func $run (export "run") (param i32) (call $first))"#;
    assert_eq!(intervals(tail, 0), "run 3, run;first 1, run;last 1");

    let common =
        "(tag $oops) (func $after) (func $thrower (throw $oops)) (func $middle (call $thrower))";
    let to_block = "(block $caught (try_table (catch_all $caught) (call $middle))) (call $after)";
    let to_loop = "(loop $again (if (local.get 0) (then (local.set 0 (i32.const 0)) (try_table (catch_all $again) (call $middle))))) (call $after)";
    for body in [to_block, to_loop] {
        let functions = format!(r#"{common} (func $run (export "run") (param i32) {body})"#);
        assert_eq!(
            intervals(&functions, 1),
            "run 3, run;after 1, run;middle 1, run;middle;thrower 1"
        );
    }

    let trap = r#"(func $fails unreachable) (func $run (export "run") (param i32) (call $fails))"#;
    assert_eq!(intervals(trap, 0), "run 1, run;fails 1");
}

#[test]
fn a_recording_starts_and_stops_inside_open_calls() {
    let functions = r#"
      (func $inner (call $pass (i32.const 20)) (call $hook) (call $pass (i32.const 3000)))
      (func $run (export "run") (param i32)
        (call $pass (i32.const 1000)) (call $hook) (call $pass (i32.const 1)) (call $inner))"#;
    let mut guest = guest(calls().skip("pass").skip("hook"), functions);
    let (profiler, (send, stopped)) = (guest.profiler.clone(), std::sync::mpsc::channel());
    let toggle = move |_: Caller<'_, ()>| {
        if profiler.start().is_err() {
            send.send(profiler.stop().unwrap()).unwrap();
        }
    };
    guest.linker.func_wrap("test", "hook", toggle).unwrap();
    let (mut store, run) = guest.instantiate();
    guest
        .profiler
        .observe(&mut store, |store| run.call(store, 0))
        .unwrap()
        .unwrap();
    let profile = stopped.recv().unwrap();
    assert_eq!(
        [summary(&profile, 0), summary(&profile, 1)],
        ["run;inner 1", "run 1, run;inner 20"]
    );
}

#[test]
fn sampling_is_unbiased_even_for_a_guest_with_the_ratios_own_period() {
    let functions = r#"
      (func $rare (call $pass (i32.const 1800)))
      (func $common (call $pass (i32.const 100)))
      (func $run (export "run") (param i32)
        (loop (if (i32.rem_u (local.get 0) (i32.const 19)) (then (call $common)) (else (call $rare)))
          (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))"#;
    let (_, profile) = guest(calls().sample_ratio(1.0 / 19.0), functions).profile_once(19 * 20_000);
    assert_eq!(by_stack(&profile, 0)["run;rare"], 20_000);
    for stack in ["run;rare", "run;common"] {
        let ratio = weight(&profile, stack) as f64 / 36e6;
        assert!((0.85..1.15).contains(&ratio), "{stack}: {ratio}");
    }
}

#[test]
fn the_real_clock_gives_nanoseconds() {
    let text = r#"(module (import "host" "sleep" (func $sleep (param i32)))
      (func $run (export "run") (param i32) (call $sleep (i32.const 200000))))"#;
    let (_, profile) = Guest::new(calls(), text).profile_once(0);
    let slept = weight(&profile, "run;sleep");
    assert!(
        slept >= 198_000_000 && slept as f64 <= 1.01 * profile.duration.as_nanos() as f64,
        "{slept}"
    );
}

#[test]
fn the_probes_own_time_is_taken_out() {
    // A chain of divisions takes as long in many short calls as in one, where the probes take about
    // half as long again. Calls of an empty function take next to nothing without them.
    let text = r#"(module (global $chain (mut f64) (f64.const 1e300)) (func $empty)
      (func $divide (param i32)
        (loop (global.set $chain (f64.div (global.get $chain) (f64.const 1.0000001)))
          (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
      (func $quiet (param i32) (call $divide (i32.mul (local.get 0) (i32.const 10))))
      (func $chatty (param i32)
        (loop (call $divide (i32.const 10)) (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
      (func $idle (param i32) (loop (call $empty) (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
      (func $run (export "run") (param i32)
        (call $chatty (local.get 0)) (call $idle (local.get 0)) (call $quiet (local.get 0))))"#;
    // Being preempted counts as time, so runs are short, and the middle one of many is judged.
    let runs = Vec::from_iter((0..41).map(|_| Guest::new(calls(), text).profile_once(3000).1));
    let against_quiet = |stack| {
        let ratio = |run| weight(run, stack) as f64 / weight(run, "run;quiet") as f64;
        let mut ratios = Vec::from_iter(runs.iter().map(ratio));
        ratios.sort_by(f64::total_cmp);
        ratios[ratios.len() / 2]
    };
    let [chatty, idle] = ["run;chatty", "run;idle"].map(against_quiet);
    // A processor runs some of a probe beside the divisions, so a little too much is taken out.
    assert!((0.55..1.15).contains(&chatty), "{chatty}");
    assert!(idle < 0.15, "{idle}");
}
