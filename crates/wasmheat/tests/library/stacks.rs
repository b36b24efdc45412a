//! Every sample has the stack that the guest really had.

use wasmheat::{Builder, Profile, Profiler, Wasm};
use wasmtime::{Engine, Instance, Module, Store, Trap};

use crate::support::{Guest, Stopwatch, assert_share, assert_stacks, by_stack, entry, repeat};

/// Enough samples to hit windows of one instruction.
fn dense() -> Builder {
    Profiler::builder().frequency(10_000)
}

/// A module whose `run` repeats `step`.
fn looping(definitions: &str, step: &str) -> String {
    format!(
        r#"(module {definitions}
          (func $run (export "run") (param i32)
            (loop $next {step} (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#
    )
}

/// A test of what samples in a few instructions show is only one if enough have hit them.
#[track_caller]
fn assert_sampled(profile: &Profile, stacks: &[&str]) {
    let samples = by_stack(profile, 0);
    for stack in stacks {
        assert!(samples.get(*stack) >= Some(&40), "{stack} in {samples:#?}");
    }
}

#[test]
fn prologues_and_epilogues_keep_their_caller() {
    let text = looping(
        "(func $leaf) (func $middle (call $leaf) (call $leaf)) (func $outer (call $middle) (call $middle))",
        "(call $outer)",
    );
    let profile = Guest::new(dense(), &text).profile(100_000, 400);
    assert_stacks(
        &profile,
        &[
            "run",
            "run;outer",
            "run;outer;middle",
            "run;outer;middle;leaf",
        ],
    );
    assert_sampled(&profile, &["run;outer;middle", "run;outer;middle;leaf"]);
}

#[test]
fn tail_calls_that_grow_and_shrink_their_stack_arguments() {
    for count in [1, 8, 19, 40] {
        let (types, arguments) = ("i64 ".repeat(count), "(i64.const 1) ".repeat(count));
        let definitions = format!(
            "(table funcref (elem $few))
             (func $first (return_call $many {arguments}))
             (func $many (param {types}) (return_call_indirect (i32.const 0)))
             (func $few)
             (func $caller (call $first))"
        );
        let profile =
            Guest::new(dense(), &looping(&definitions, "(call $caller)")).profile(100_000, 300);
        assert_stacks(
            &profile,
            &[
                "run",
                "run;caller",
                "run;caller;first",
                "run;caller;many",
                "run;caller;few",
            ],
        );
        assert_sampled(&profile, &["run;caller;many"]);
    }
}

#[test]
fn exceptions_lie_under_the_function_that_throws() {
    let text = looping(
        "(tag $oops) (func $thrower (throw $oops)) (func $middle (call $thrower))",
        "(block $caught (try_table (catch $oops $caught) (call $middle)))",
    );
    let profile = Guest::new(dense(), &text).profile(1000, 400);
    assert_stacks(&profile, &["run", "run;middle", "run;middle;thrower"]);
    assert_share(&profile, "run;middle;thrower", 0.6..=1.0);
}

#[test]
fn garbage_collection_lies_under_the_function_that_allocates() {
    let text = looping(
        "(type $bytes (array (mut i8))) (global $kept (mut anyref) (ref.null any))
         (func $allocate (global.set $kept (array.new_default $bytes (i32.const 4000))))",
        "(call $allocate)",
    );
    let profile = Guest::new(dense(), &text).profile(1000, 400);
    assert_stacks(&profile, &["run", "run;allocate"]);
    assert_share(&profile, "run;allocate", 0.9..=1.0);
    assert!(
        by_stack(&profile, 0)
            .keys()
            .any(|stack| stack.starts_with("run;allocate;[engine] garbage collection"))
    );
}

#[test]
fn simd_memory64_and_a_second_memory() {
    let text = looping(
        &format!(
            "{} (memory $narrow 20) (memory $wide i64 20)
         (func $vector (param i32)
           (loop $spin
             (v128.store $wide (i64.const 16) (f64x2.sqrt (v128.load $narrow (i32.const 0))))
             (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
         (func $copy (memory.copy $wide $narrow (i64.const 0) (i32.const 0) (i32.const 1000000)))",
            Stopwatch::IMPORT
        ),
        "(call $lap (i32.const 2))
         (call $vector (i32.const 20000)) (call $lap (i32.const 0))
         (call $copy) (call $copy) (call $lap (i32.const 1))",
    );
    let mut guest = Guest::new(dense(), &text);
    let stopwatch = Stopwatch::on(&mut guest);
    let profile = guest.profile(10, 600);
    assert_stacks(&profile, &["run", "run;lap", "run;vector", "run;copy"]);
    stopwatch.assert_split(&profile, ["run;vector", "run;copy;[engine] memory_copy"]);
}

#[test]
fn page_faults_are_the_time_of_the_store_that_caused_them() {
    let text = r#"(module (memory 1000)
      (func $touch (param $at i32) (i32.store (local.get $at) (i32.const 1)))
      (func $run (export "run") (param i32)
        (loop $next
          (call $touch (i32.mul (local.get 0) (i32.const 4096)))
          (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    let guest = Guest::new(dense(), text);
    let (mut store, run) = guest.instantiate();
    let (_, profile) = guest
        .profiler
        .profile(&mut store, |store| run.call(store, 15_000).unwrap())
        .unwrap();
    assert_share(&profile, "run;touch", 0.8..=1.0);
}

#[test]
fn host_calls_are_named_for_their_import() {
    let text = looping(
        r#"(import "host" "burn" (func $burn (param i32)))
           (table funcref (elem $burn))
           (func $direct (call $burn (i32.const 300)))
           (func $indirect (call_indirect (param i32) (i32.const 300) (i32.const 0)))
           (func $leaves (return_call $burn (i32.const 300)))
           (func $tail (call $leaves))"#,
        "(call $direct) (call $indirect) (call $tail)",
    );
    let profile = Guest::new(dense(), &text).profile(10, 300);
    for caller in ["direct", "indirect", "tail"] {
        assert_share(&profile, &format!("run;{caller};burn"), 0.2..=0.45);
    }
}

#[test]
fn a_host_function_that_the_code_cannot_name_is_not_guessed() {
    let text = looping(
        r#"(import "host" "burn" (func $burn (param i32))) (import "host" "sleep" (func $sleep (param i32)))
           (table funcref (elem $burn $sleep))"#,
        "(call_indirect (param i32) (i32.const 300) (i32.const 0))",
    );
    assert_share(
        &Guest::new(dense(), &text).profile(10, 100),
        "run;[host function]",
        0.9..=1.0,
    );
}

#[test]
fn stacks_go_on_through_the_host_and_back_in() {
    let text = looping(
        r#"(import "host" "call_back" (func $call_back (param i32)))
           (func $inner (export "inner") (param i32) SPIN)"#,
        "(call $call_back (i32.const 100000))",
    );
    let profile = Guest::new(dense(), &text).profile(10, 300);
    assert_stacks(&profile, &["run", "run;call_back", "run;call_back;inner"]);
    assert_share(&profile, "run;call_back;inner", 0.3..=1.0);
}

const RECURSIVE: &str = r#"(module
  (func $leaf (param i32) SPIN)
  (func $run (export "run") (param i32)
    (if (local.get 0)
      (then (call $run (i32.sub (local.get 0) (i32.const 1))))
      (else (call $leaf (i32.const 5000000))))))"#;

#[test]
fn deep_stacks_are_whole() {
    let profile = Guest::new(Profiler::builder(), RECURSIVE).profile(3000, 200);
    assert_share(&profile, &format!("{}leaf", "run;".repeat(3001)), 0.7..=1.0);
}

#[test]
fn stacks_beyond_the_limit_keep_their_innermost_frames_and_say_so() {
    let profile = Guest::new(Profiler::builder().max_depth(4), RECURSIVE).profile(50, 200);
    assert_share(&profile, "[truncated];run;run;run;leaf", 0.9..=1.0);
    assert!(
        profile.notes.iter().any(|note| note.contains("too deep")),
        "{:?}",
        profile.notes
    );
}

#[test]
fn traps_and_stack_overflows_are_unchanged() {
    let text = r#"(module (memory 1)
      (func $forever (call $forever))
      (func $run (export "run") (param i32)
        (if (local.get 0) (then (call $forever)))
        (i32.store (i32.const 70000) (i32.const 0))))"#;
    let guest = Guest::new(dense().max_depth(64), text);
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut Store<()>| {
        repeat(400, || {
            let mut trap = |argument| {
                run.call(&mut *store, argument)
                    .unwrap_err()
                    .downcast::<Trap>()
                    .unwrap()
            };
            assert_eq!(trap(1), Trap::StackOverflow);
            (0..50).for_each(|_| assert_eq!(trap(0), Trap::MemoryOutOfBounds));
        });
    };
    let (_, profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert_share(&profile, "[truncated]", 0.01..=1.0);
    assert_share(&profile, "[broken stack]", 0.0..=0.01);
}

#[test]
fn code_that_was_never_added_is_shown_as_such() {
    let guest = Guest::new(
        Profiler::builder(),
        r#"(module (func (export "run") (param i32) SPIN))"#,
    );
    let stranger = Guest {
        profiler: Profiler::builder().build().unwrap(),
        ..guest
    };
    let profile = stranger.profile(1_000_000, 150);
    assert_share(&profile, "[unregistered code]", 0.9..=1.0);
    assert!(
        profile
            .notes
            .iter()
            .any(|note| note.contains("never added")),
        "{:?}",
        profile.notes
    );
}

#[test]
fn a_module_added_during_the_recording_is_seen() {
    let (engine, profiler) = (Engine::default(), Profiler::builder().build().unwrap());
    let text = format!(
        r#"(module (func $late (export "run") (param i32) {}))"#,
        crate::support::SPIN
    );
    let work = |store: &mut Store<()>| {
        let wasm = Wasm::from_bytes("late.wat", text).unwrap();
        let module = Module::new(&engine, wasm.bytes()).unwrap();
        profiler.add_module(&module, &wasm).unwrap();
        let run = entry(Instance::new(&mut *store, &module, &[]).unwrap(), store);
        repeat(200, || run.call(&mut *store, 1_000_000).unwrap());
    };
    let (_, profile) = profiler
        .profile(&mut Store::new(&engine, ()), work)
        .unwrap();
    assert_share(&profile, "late", 0.6..=1.0);
}

#[test]
fn samples_name_the_exact_instruction() {
    let text = r#"(module (global $x (mut f64) (f64.const 1e300))
      (func $run (export "run") (param i32)
        loop $next
          global.get $x
          f64.const 1.0000001
          f64.div
          global.set $x
          (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))
        end))"#;
    let profile = Guest::new(dense(), text).profile(1_000_000, 200);
    let hottest = profile
        .samples()
        .max_by_key(|sample| sample.values[1])
        .unwrap();
    let location = profile.location(profile.stack(hottest.stack).location);
    // An interrupt waits for the slow division, and finds the instruction after it.
    const GLOBAL_SET: u8 = 0x24;
    let wasm = Wasm::from_bytes("test.wat", text).unwrap();
    assert_eq!(
        (
            wasm.bytes()[location.address as usize],
            location.lines[0].line
        ),
        (GLOBAL_SET, 7)
    );
}
