//! The signal sampler on guests that Pulley interprets.

use std::time::Duration;

use wasmheat::profile::InstructionSet;
use wasmheat::{Builder, Event, Profile, Profiler, Wasm};
use wasmtime::{Config, Engine, Store};

use crate::support::{
    Guest, SPIN, assert_share, assert_stacks, by_stack, entry, linker, repeat, thread_cpu, weight,
};

fn guest(builder: Builder, text: &str) -> Guest {
    let engine = Engine::new(Config::new().target("pulley64").unwrap()).unwrap();
    let wasm = Wasm::from_bytes("test.wat", text.replace("SPIN", SPIN)).unwrap();
    let profiler = builder.build().unwrap();
    Guest {
        module: profiler.compile_module(&engine, &wasm).unwrap(),
        profiler,
        linker: linker(&engine),
    }
}

fn fast() -> Builder {
    Profiler::builder().frequency(5000)
}

/// A signal between the two stores that pop a frame misses one caller.
#[track_caller]
fn assert_nearly_all(profile: &Profile, possible: &[&str]) {
    let stacks = by_stack(profile, 0);
    let is_possible = |stack: &str| possible.contains(&stack) || stack == "[outside the guest]";
    let others = stacks.iter().filter(|(stack, _)| !is_possible(stack));
    assert!(
        others.map(|(_, count)| count).sum::<i64>() * 200 < profile.total(0),
        "{stacks:#?}"
    );
}

#[test]
fn time_goes_to_stacks_lines_and_bytecode() {
    let guest = guest(
        fast(),
        r#"(module
          (func $long (param i32) SPIN)
          (func $short (param i32) SPIN)
          (func $run (export "run") (param i32)
            (call $long (i32.mul (local.get 0) (i32.const 3)))
            (call $short (local.get 0))))"#,
    );
    // The first observation looks for the interpreter.
    guest.instantiate();
    let before = thread_cpu();
    let profile = guest.profile(5000, 600);
    let used = (thread_cpu() - before).as_nanos() as f64;
    assert!((0.85..1.05).contains(&(profile.total(1) as f64 / used)));
    assert_stacks(&profile, &["run", "run;long", "run;short"]);
    assert_share(&profile, "run;long", 0.68..=0.82);
    assert_share(&profile, "run;short", 0.18..=0.32);

    for sample in profile.samples() {
        let location = profile.location(profile.stack(sample.stack).location);
        if profile.function(location.lines[0].function).name == "long" {
            let code = profile.code(location.machine.unwrap().0);
            assert_eq!(
                (code.name.as_str(), code.instruction_set),
                ("long", InstructionSet::PULLEY)
            );
            assert_eq!(location.lines[0].line, 2);
        }
    }
}

#[test]
fn prologues_epilogues_and_tail_calls_keep_their_callers() {
    let guest = guest(
        fast(),
        r#"(module
          (table funcref (elem $leaf))
          (func $leaf)
          (func $tail (return_call $leaf))
          (func $indirect (return_call_indirect (i32.const 0)))
          (func $middle (call $leaf) (call $tail) (call $indirect))
          (func $run (export "run") (param i32)
            (loop $next (call $middle) (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#,
    );
    let profile = guest.profile(2000, 1000);
    let callees = ["run;middle;leaf", "run;middle;tail", "run;middle;indirect"];
    assert_nearly_all(&profile, &[&["run", "run;middle"], &callees[..]].concat());
    assert!(callees.iter().all(|stack| weight(&profile, stack) > 0));
}

#[test]
fn the_host_is_named_and_may_call_back() {
    let guest = guest(
        fast(),
        r#"(module
          (import "host" "burn" (func $burn (param i32)))
          (import "host" "call_back" (func $call_back (param i32)))
          (func $inner (export "inner") (param i32) (call $burn (local.get 0)))
          (func $run (export "run") (param i32) (call $burn (local.get 0)) (call $call_back (local.get 0))))"#,
    );
    let profile = guest.profile(1000, 500);
    let inner = "run;call_back;inner";
    assert_nearly_all(
        &profile,
        &[
            "run",
            "run;burn",
            "run;call_back",
            inner,
            &format!("{inner};burn"),
        ],
    );
    assert_share(&profile, "run;burn", 0.3..=0.65);
    assert_share(&profile, "run;call_back;inner;burn", 0.3..=0.65);
}

#[test]
fn deep_stacks_are_cut_and_a_trap_leaves_no_stale_frames() {
    let guest = guest(
        fast().max_depth(50),
        r#"(module
          (func $dive (export "run") (param i32)
            (if (local.get 0) (then (call $dive (i32.sub (local.get 0) (i32.const 1)))))
            (local.set 0 (i32.const 100000)) SPIN unreachable))"#,
    );
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut Store<()>| {
        repeat(200, || drop(run.call(&mut *store, 100).unwrap_err()));
        repeat(200, || ());
    };
    let profile = guest.profiler.profile(&mut store, work).unwrap().1;
    assert_share(
        &profile,
        &format!("[truncated]{}", ";dive".repeat(50)),
        0.25..=0.7,
    );
    assert_share(&profile, "[outside the guest]", 0.3..=0.7);
}

#[test]
fn a_fiber_has_an_interpreter_of_its_own() {
    let mut guest = guest(
        Profiler::builder().event(Event::Wall),
        r#"(module
          (import "async" "nap" (func $nap))
          (func $spin (param i32) SPIN)
          (func $run (export "run") (param i32) (call $spin (local.get 0)) (call $nap)))"#,
    );
    let nap = || Box::new(tokio::time::sleep(Duration::from_millis(20)));
    (guest
        .linker
        .func_wrap_async("async", "nap", move |_, (): ()| nap()))
    .unwrap();
    let work = async |store: &mut Store<()>| {
        let instance = guest
            .linker
            .instantiate_async(&mut *store, &guest.module)
            .await;
        let run = entry(instance.unwrap(), store);
        for _ in 0..10 {
            run.call_async(&mut *store, 1_000_000).await.unwrap();
        }
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let profile = runtime
        .block_on(guest.profiler.profile_async(&mut guest.store(), work))
        .unwrap()
        .1;
    assert_stacks(&profile, &["run", "run;spin", "run;nap"]);
    assert!(weight(&profile, "run;nap") > 190_000_000 && weight(&profile, "run;spin") > 0);
}
