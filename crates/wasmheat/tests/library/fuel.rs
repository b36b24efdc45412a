//! Exact fuel and calls, by stack and line. Each figure can be counted in the text beside it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use std::collections::BTreeMap;

use wasmheat::profile::Format;
use wasmheat::{Builder, Event, Profile, Profiler, Wasm};
use wasmtime::{Config, Engine, Instance, Store, Trap};

use crate::support::{Guest, by_stack, entry, summary};

fn fuel() -> Builder {
    Profiler::builder().event(Event::Fuel)
}

/// The calls of each stack, which must be the same for both kinds of probe.
#[track_caller]
fn calls(text: &str, argument: i32) -> String {
    let [fuel, calls] = [Event::Fuel, Event::Calls].map(|event| {
        summary(
            &Guest::new(Profiler::builder().event(event), text)
                .profile_once(argument)
                .1,
            0,
        )
    });
    assert_eq!(fuel, calls);
    fuel
}

const FIBONACCI: &str = r#"(module
  (func $fib (param i32) (result i32)
    (if (result i32) (i32.lt_u (local.get 0) (i32.const 2))
      (then (local.get 0))
      (else (i32.add (call $fib (i32.sub (local.get 0) (i32.const 1))) (call $fib (i32.sub (local.get 0) (i32.const 2)))))))
  (func $run (export "run") (param i32) (drop (call $fib (local.get 0)))))"#;

#[test]
fn fuel_lies_on_the_line_that_burnt_it() {
    let text = r#"(module (memory 1)
      (func $run (export "run") (param i32)
        (loop $next
          (memory.fill (i32.const 0) (i32.const 0) (local.get 0))
          (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    let (_, profile) = Guest::new(fuel(), text).profile_once(10);
    let mut by_line = std::collections::BTreeMap::<u32, i64>::new();
    for sample in profile.samples() {
        *by_line
            .entry(profile.location(profile.stack(sample.stack).location).lines[0].line)
            .or_default() += sample.values[1];
    }
    assert_eq!(
        Vec::from_iter(by_line),
        [(2, 1), (4, 10 * 4 + 55), (5, 10 * 5)]
    );
}

#[test]
fn imports_show_with_their_calls_however_they_are_reached() {
    let text = r#"(module (import "host" "burn" (func $burn (param i32)))
      (table funcref (elem $burn $own))
      (func $own (param i32))
      (func $either (param i32) (call_indirect (param i32) (i32.const 0) (i32.and (local.get 0) (i32.const 1))))
      (func $run (export "run") (param i32)
        (loop (call $burn (i32.const 0)) (call $either (local.get 0))
          (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    assert_eq!(
        calls(text, 7),
        "run 1, run;burn 7, run;either 7, run;either;burn 3, run;either;own 4"
    );
}

#[test]
fn a_tail_call_takes_its_callers_place() {
    let text = r#"(module (func $leaf)
      (func $ping (param i32) (if (local.get 0) (then (return_call $pong (i32.sub (local.get 0) (i32.const 1))))))
      (func $pong (param i32) (call $leaf) (return_call $ping (local.get 0)))
      (func $run (export "run") (param i32) (call $ping (local.get 0))))"#;
    assert_eq!(
        calls(text, 1_000_000),
        "run 1, run;ping 1000001, run;pong 1000000, run;pong;leaf 1000000"
    );
}

#[test]
fn stacks_are_right_after_an_exception() {
    let text = r#"(module (tag $oops) (func $skipped) (func $after)
      (func $thrower (throw $oops))
      (func $middle (call $thrower) (call $skipped))
      (func $run (export "run") (param i32)
        (block $caught (try_table (catch $oops $caught) (call $middle) (call $skipped)))
        (call $after)))"#;
    assert_eq!(
        calls(text, 0),
        "run 1, run;after 1, run;middle 1, run;middle;thrower 1"
    );
}

#[test]
fn the_host_calls_back_and_swallows_traps() {
    let text = r#"(module (import "host" "call_back_twice" (func $host (param i32)))
      (func $deep (param i32) (if (local.get 0) (then unreachable)))
      (func $inner (export "inner") (param i32) (call $deep (local.get 0)))
      (func $after)
      (func $run (export "run") (param i32) (call $host (local.get 0)) (call $after)))"#;
    let expected = "run 1, run;after 1, run;call_back_twice 1, run;call_back_twice;inner 2, run;call_back_twice;inner;deep 2";
    assert_eq!([calls(text, 0), calls(text, 1)], [expected; 2]);
}

#[test]
fn a_start_function_is_a_root_and_instantiation_has_its_own_fuel() {
    let text = r#"(module (func $setup) (func $start (call $setup)) (start $start) (func $run (export "run") (param i32)))"#;
    assert_eq!(calls(text, 0), "run 1, start 1, start;setup 1");
    assert_eq!(
        summary(&Guest::new(fuel(), text).profile_once(0).1, 1),
        "[instantiation] 2, run 1, start 2, start;setup 1"
    );
}

#[test]
fn a_trap_is_charged_to_the_end_of_its_straight_run_and_the_store_goes_on() {
    let text = r#"(module (table 1 funcref)
      (func $divide (param i32) (drop (i32.div_u (i32.const 1) (local.get 0))) (drop (i32.const 2)))
      (func $run (export "run") (param i32) (call $divide (local.get 0)) (call_indirect (i32.const 0))))"#;
    let guest = Guest::new(fuel(), text);
    let (mut store, run) = guest.instantiate();
    for (argument, trap, fuel) in [
        (0, Trap::IntegerDivisionByZero, "run 3, run;divide 5"),
        (1, Trap::IndirectCallToNull, "run 5, run;divide 5"),
    ] {
        let (result, profile) = guest
            .profiler
            .profile(&mut store, |store| run.call(store, argument))
            .unwrap();
        assert_eq!(result.unwrap_err().downcast::<Trap>().unwrap(), trap);
        assert_eq!(
            (summary(&profile, 0).as_str(), summary(&profile, 1).as_str()),
            ("run 1, run;divide 1", fuel)
        );
    }
}

#[test]
fn calls_between_modules_keep_their_stack() {
    let mut guest = Guest::new(
        fuel(),
        r#"(module (import "lib" "work" (func $work)) (func $run (export "run") (param i32) (call $work) (call $work)))"#,
    );
    let library = Wasm::from_bytes(
        "lib.wat",
        r#"(module (func $helper) (func $work (export "work") (call $helper)))"#,
    )
    .unwrap();
    let library = guest
        .profiler
        .compile_module(guest.module.engine(), &library)
        .unwrap();
    let mut store = guest.store();
    let work = |store: &mut Store<()>| {
        guest.linker.module(&mut *store, "lib", &library)?;
        entry(guest.linker.instantiate(&mut *store, &guest.module)?, store).call(store, 0)
    };
    let (_, profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert_eq!(summary(&profile, 0), "run 1, run;work 2, run;work;helper 2");
}

#[test]
fn a_little_recursion_is_spelled_out_and_much_is_folded() {
    let guest = Guest::new(fuel(), FIBONACCI);
    let (_, small) = guest.profile_once(3);
    assert_eq!(
        summary(&small, 0),
        "run 1, run;fib 1, run;fib;fib 2, run;fib;fib;fib 2"
    );
    assert_eq!(small.notes, [""; 0]);

    // fib(30) is called 2,692,537 times. Its 1,346,269 leaves burn 6 each, and the rest 14.
    let (_, large) = guest.profile_once(30);
    assert_eq!(
        [large.total(0), large.total(1)],
        [2_692_538, 3 + 1_346_269 * 6 + 1_346_268 * 14]
    );
    assert!(
        large.stacks().len() < 100_000 && large.notes[0].contains("folded"),
        "{:?}",
        large.notes
    );
}

/// Each of `levels` functions calls the next from two places.
fn doubling(levels: u32) -> String {
    let level = |n: u32| format!("(func $f{n} (call $f{0}) (call $f{0}))\n", n + 1);
    format!(
        r#"(module {} (func $f{levels}) (func $run (export "run") (param i32)
          (call $f0)))"#,
        (0..levels).map(level).collect::<String>()
    )
}

#[test]
fn millions_of_call_sites_give_up_their_lines_and_keep_their_callers() {
    // With less room, the lines of outer calls go too.
    for (max_stacks, keeps_outer_line) in [(10_000, true), (60, false)] {
        let (_, profile) = Guest::new(fuel().max_stacks(max_stacks), &doubling(22)).profile_once(0);
        let mut stack = "run".to_owned();
        let mut expected = BTreeMap::from([(stack.clone(), 1)]);
        for level in 0..=22 {
            stack += &format!(";f{level}");
            expected.insert(stack.clone(), 1 << level);
        }
        assert_eq!(by_stack(&profile, 0), expected);
        assert_eq!(profile.total(1), 2 + 3 * ((1 << 22) - 1) + (1 << 22));
        assert!(
            profile.notes[0].contains("first line of a caller"),
            "{:?}",
            profile.notes
        );
        let under_the_call = profile.samples().filter(|sample| {
            let outermost = profile.stack_locations(sample.stack).last().unwrap();
            profile.location(outermost).lines[0].line == 24
        });
        let calls: i64 = under_the_call.map(|sample| sample.values[0]).sum();
        assert_eq!(calls == (1 << 23) - 1, keeps_outer_line, "{calls}");
    }
}

#[test]
fn too_many_stacks_of_functions_are_folded_and_each_functions_totals_stay_exact() {
    let (_, profile) = Guest::new(fuel().max_stacks(10), &doubling(22)).profile_once(0);
    // A small function that calls no other keeps its caller.
    let calls = by_stack(&profile, 0);
    assert_eq!(
        [calls["[folded];f21"], calls["[folded];f21;f22"]],
        [1 << 21, 1 << 22]
    );
    assert_eq!(profile.total(1), 2 + 3 * ((1 << 22) - 1) + (1 << 22));
    assert!(
        profile.notes.iter().any(|it| it.contains("[folded]")),
        "{:?}",
        profile.notes
    );
}

#[test]
fn every_run_gives_the_same_file() {
    let file = || {
        let (_, mut profile) = Guest::new(fuel(), FIBONACCI).profile_once(22);
        (profile.start_time, profile.duration) = Default::default();
        let mut bytes = Vec::new();
        profile.write(Format::Pprof, &mut bytes).unwrap();
        bytes
    };
    assert!(file() == file());
}

#[test]
fn a_hidden_functions_fuel_goes_to_its_caller_and_its_calls_do_not() {
    let (_, profile) = Guest::new(fuel().skip("fib"), FIBONACCI).profile_once(2);
    assert_eq!(
        [summary(&profile, 0), summary(&profile, 1)],
        ["run 1", "run 29"]
    );
}

#[test]
fn one_recording_adds_up_stores_that_come_and_go_on_many_threads() {
    let guest = Guest::new(fuel(), FIBONACCI);
    let request = || {
        let (mut store, run) = guest.instantiate();
        guest
            .profiler
            .observe(&mut store, |store| run.call(store, 2).unwrap())
            .unwrap();
    };
    request();
    guest.profiler.start().unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| (0..25).for_each(|_| request()))))
    });
    assert_eq!(
        summary(&guest.profiler.stop().unwrap(), 0),
        "run 100, run;fib 100, run;fib;fib 200"
    );
}

#[test]
fn another_thread_starts_and_stops_while_the_guest_runs() {
    let guest = Guest::new(fuel(), FIBONACCI);
    let should_end = AtomicBool::new(false);
    let profile: Profile = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut store, run) = guest.instantiate();
            guest.profiler.observe(&mut store, |store| {
                while !should_end.load(SeqCst) {
                    run.call(&mut *store, 2).unwrap()
                }
            })
        });
        guest.profiler.start().unwrap();
        while guest.profiler.snapshot().unwrap().total(0) < 4000 {}
        let profile = guest.profiler.stop().unwrap();
        should_end.store(true, SeqCst);
        profile
    });
    assert!(
        by_stack(&profile, 0)
            .keys()
            .all(|stack| "run;fib;fib".starts_with(stack))
            && profile.total(0) >= 4000
    );
}

#[test]
fn an_async_store_keeps_its_stack_across_suspensions() {
    let text = r#"(module (import "async" "pause" (func $pause)) (func $step (call $pause))
      (func $run (export "run") (param i32) (call $step) (call $step)))"#;
    let mut guest = Guest::new(fuel(), text);
    guest
        .linker
        .func_wrap_async("async", "pause", |_, ()| Box::new(tokio::task::yield_now()))
        .unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .build()
        .unwrap();
    let task = |guest: Guest| async move {
        let work = async |store: &mut Store<()>| {
            let instance = guest
                .linker
                .instantiate_async(&mut *store, &guest.module)
                .await
                .unwrap();
            entry(instance, store).call_async(store, 0).await.unwrap();
        };
        guest
            .profiler
            .profile_async(&mut guest.store(), work)
            .await
            .unwrap()
            .1
    };
    for task in [(); 6].map(|()| runtime.spawn(task(guest.clone()))) {
        assert_eq!(
            summary(&runtime.block_on(task).unwrap(), 0),
            "run 1, run;step 2, run;step;pause 2"
        );
    }
}

#[test]
fn a_memory_that_outgrows_its_reservation_keeps_its_content() {
    let mut config = Config::new();
    fuel().configure(config.memory_reservation(0).memory_guard_size(0));
    let (engine, profiler) = (Engine::new(&config).unwrap(), fuel().build().unwrap());
    let text = r#"(module (memory 1) (data (i32.const 9) "\2a")
      (func (export "run") (result i32) (drop (memory.grow (i32.const 99))) (i32.add (i32.load8_u (i32.const 9)) (i32.load (i32.const 6000000)))))"#;
    let module = profiler
        .compile_module(&engine, &Wasm::from_bytes("grow.wat", text).unwrap())
        .unwrap();
    let work = |store: &mut Store<()>| {
        Instance::new(&mut *store, &module, &[])?
            .get_typed_func::<(), i32>(&mut *store, "run")?
            .call(store, ())
    };
    assert_eq!(
        profiler
            .profile(&mut Store::new(&engine, ()), work)
            .unwrap()
            .0
            .unwrap(),
        42
    );
}

#[test]
fn a_memory_with_the_limits_of_the_probes_own_is_a_memory_like_any_other() {
    let guest = Guest::new(
        fuel(),
        r#"(module (func $run (export "run") (param i32) nop))"#,
    );
    let forged = r#"(module (memory (export "memory") 3 54321))"#;
    let forged = wasmtime::Module::new(guest.module.engine(), wat::parse_str(forged).unwrap());
    let work = |store: &mut Store<()>| {
        let run = entry(
            Instance::new(&mut *store, &guest.module, &[]).unwrap(),
            store,
        );
        let memories = [(); 2].map(|()| {
            let instance = Instance::new(&mut *store, forged.as_ref().unwrap(), &[]).unwrap();
            instance.get_memory(&mut *store, "memory").unwrap()
        });
        memories[0].data_mut(&mut *store).fill(0xff);
        run.call(&mut *store, 0).unwrap();
        assert!(memories[1].data(&*store).iter().all(|byte| *byte == 0));
        assert_eq!(memories[1].grow(store, 1).unwrap(), 3);
    };
    let ((), profile) = guest.profiler.profile(&mut guest.store(), work).unwrap();
    assert_eq!(summary(&profile, 0), "run 1");
}

#[test]
fn replacing_the_call_hook_keeps_the_counts_and_gets_a_note() {
    let guest = Guest::new(fuel(), FIBONACCI);
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut Store<()>| {
        store.call_hook(|_, _| Ok(()));
        run.call(store, 10).unwrap();
    };
    let (_, profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert!(
        profile.total(0) == 178 && profile.notes[0].starts_with("a store's call hook was replaced"),
        "{:?}",
        profile.notes
    );
}

#[test]
fn a_module_from_another_profiler_runs_and_is_reported_missing() {
    let (owner, other) = (
        Guest::new(fuel(), FIBONACCI),
        Guest::new(fuel(), "(module (func) (func))"),
    );
    let (result, profile) = Guest {
        profiler: other.profiler,
        ..owner
    }
    .profile_once(10);
    assert!(
        result.is_ok() && profile.total(1) == 0 && profile.notes[1].contains("the same profiler"),
        "{:?}",
        profile.notes
    );
}

#[test]
fn mistakes_are_named() {
    let guest = Guest::new(fuel(), FIBONACCI);
    let (engine, profiler) = (guest.module.engine(), &guest.profiler);
    let compile = |engine: &Engine, text: &str| {
        profiler
            .compile_module(engine, &Wasm::from_bytes("bad.wat", text).unwrap())
            .unwrap_err()
            .to_string()
    };
    assert!(compile(&Engine::default(), "(module)").contains("Builder::configure"));
    assert!(compile(engine, "(module (func try catch_all end))").contains("legacy exceptions"));
    assert!(
        compile(engine, "(module (type $f (func)) (type (cont $f)))").contains("stack switching")
    );
    // With the probe memory appended, this would have become valid.
    assert!(
        compile(engine, "(module (func (drop (i32.load (i32.const 0)))))")
            .contains("unknown memory")
    );

    let outside = guest
        .linker
        .instantiate(guest.store(), &guest.module)
        .unwrap_err();
    assert!(
        format!("{outside:#}").contains("inside Profiler::observe"),
        "{outside:#}"
    );
}
