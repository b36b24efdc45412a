//! What each strategy counts, against what the program must have done.

use serde_json::json;
use wasmheat::pgo::CounterMemories;
use wasmheat::pgo::{
    Action, FeedbackCounters, Instrumentation, Instrumenter, Optimizer, Profile, Storage, Strategy,
};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Func, Instance, Module, Store};

use super::generate;
use super::support::{Guest, always, assemble, count, instrument, json, optimize, train};

/// `run(n, a, b)` calls table index `a + i % b` for each `i` from `n` down to 1.
pub const CYCLE: &str = r#"(module
  (import "host" "double" (func $double (param i32) (result i32)))
  (table 40 funcref)
  (elem (i32.const 0) $f $g $f $f $f $f $f $f $f $f $f $f $f $f $f $f $f $f $f $f $f $double)
  (func $f (param i32) (result i32) (i32.const 1))
  (func $g (param i32) (result i32) (call $double (local.get 0)))
  (func (export "run") (param $n i32) (param $a i32) (param $b i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (i32.add (local.get $sum) (call_indirect (param i32) (result i32)
        (local.get $n) (i32.add (local.get $a) (i32.rem_u (local.get $n) (local.get $b))))))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum)))"#;

#[test]
fn each_strategy_counts_the_callees_of_a_site() {
    let wasm = assemble(CYCLE);
    let site = |strategy, arguments: &[i32]| {
        json(&train(&wasm, strategy, arguments))["call_sites"]["0"].take()
    };
    let exact = json!({"total_call_count": 10, "callee_to_count": {"19": 3, "20": 4, "21": 3}});
    assert_eq!(site(Strategy::HostCalls, &[10, 19, 3]), exact);
    assert_eq!(site(Strategy::Counters, &[10, 19, 3]), exact);
    let last = json!({"total_call_count": 10, "callee_to_count": {"20": 1}});
    assert_eq!(site(Strategy::ThreeGlobals, &[10, 19, 3]), last);
    let only = json!({"total_call_count": 10, "callee_to_count": {"0": 10}});
    assert_eq!(site(Strategy::ThreeGlobals, &[10, 0, 1]), only);
    assert_eq!(site(Strategy::Counters, &[10, 0, 1]), only);
}

#[test]
fn a_callee_that_comes_late_still_gets_a_slot() {
    for storage in [Storage::Globals, Storage::Memory] {
        let mut instrumenter = Instrumenter::new();
        instrumenter.strategy(Strategy::Counters).storage(storage);
        let instrumented = instrumenter.instrument(&assemble(CYCLE)).unwrap();
        let mut guest = Guest::new(&instrumented);
        guest.call("run", &[160, 0, 16]).unwrap();
        guest.call("run", &[10_000, 18, 2]).unwrap();
        let site = json(&guest.profile(&instrumented))["call_sites"]["0"].take();
        assert_eq!(site["total_call_count"], 10_160);
        for callee in ["18", "19"] {
            let count = site["callee_to_count"][callee].as_u64().unwrap();
            assert!((4900..=5000).contains(&count), "{site}");
        }
    }
}

#[test]
fn counters_agree_with_host_calls_on_generated_programs() {
    let mut calls = 0;
    for seed in 0..12 {
        let wasm = assemble(&generate::program(seed, true));
        let [ours, exact] = [Strategy::Counters, Strategy::HostCalls].map(|strategy| {
            let instrumented = instrument(&wasm, strategy);
            let mut guest = Guest::new(&instrumented);
            (0..10).for_each(|input| drop(guest.call("run", &[input])));
            guest.profile(&instrumented)
        });
        assert_eq!(
            json(&ours)["call_sites"],
            json(&exact)["call_sites"],
            "seed {seed}"
        );
        calls += exact.indirect_calls();
    }
    assert!(calls > 1000, "{calls}");
}

#[test]
fn the_counts_of_direct_calls_follow_from_those_of_branches() {
    let wasm = assemble(
        r#"(module
          (import "env" "a" (func $a)) (import "env" "b" (func $b)) (import "env" "c" (func $c))
          (import "env" "d" (func $d)) (import "env" "e" (func $e))
          (tag $skip)
          (func $every_fifth (param i32) (if (i32.rem_u (local.get 0) (i32.const 5)) (then (throw $skip))))
          (func (export "run") (param $n i32)
            (loop $next
              (if (i32.rem_u (local.get $n) (i32.const 3)) (then (call $a)) (else (call $b)))
              (block $out (block $one (br_table $out $one $out (i32.and (local.get $n) (i32.const 3))))
                (call $c))
              (block $caught (try_table (catch $skip $caught) (call $every_fifth (local.get $n)) (call $d)))
              (call $e)
              (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"#,
    );
    let optimized = optimize(&wasm, &train(&wasm, Strategy::Counters, &[60_000]));
    let count_of = |callee| {
        optimized
            .decisions
            .iter()
            .find(|it| it.callee == Some(callee))
            .unwrap()
            .count
    };
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(count_of),
        [40_000, 20_000, 15_000, 12_000, 60_000, 60_000]
    );
}

#[test]
fn a_component_is_counted_and_optimized_module_by_module() {
    let module = |name: &str, value: u32| {
        format!(
            r#"(core module ${name} (table funcref (elem $f)) (func $f (result i32) (i32.const {value}))
              (func (export "run") (param i32) (result i32) (local $sum i32)
                (loop $next
                  (local.set $sum (i32.add (local.get $sum) (call_indirect (result i32) (i32.const 0))))
                  (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))
                (local.get $sum)))
            (core instance ${name} (instantiate ${name}))
            (func (export "{name}") (param "n" u32) (result u32) (canon lift (core func ${name} "run")))"#
        )
    };
    let wasm = assemble(&format!(
        r#"(component (core module) {} (component $nested {})
          (instance $one (instantiate $nested)) (instance $two (instantiate $nested))
          (export "one" (func $one "inner")) (export "two" (func $two "inner")))"#,
        module("outer", 2),
        module("inner", 3),
    ));
    let run = |engine: &Engine, wasm: &[u8]| {
        let (component, mut store) = (
            Component::new(engine, wasm).unwrap(),
            Store::new(engine, ()),
        );
        let instance = Linker::new(engine)
            .instantiate(&mut store, &component)
            .unwrap();
        [("outer", 1000), ("one", 2000), ("two", 3000)].map(|(name, rounds)| {
            let function = instance
                .get_typed_func::<(u32,), (u32,)>(&mut store, name)
                .unwrap();
            function.call(&mut store, (rounds,)).unwrap().0
        })
    };
    let (instrumented, mut config) = (instrument(&wasm, Strategy::Counters), Config::new());
    let counters = CounterMemories::new(
        &Instrumentation::find(&instrumented).unwrap().unwrap(),
        &mut config,
    );
    assert_eq!(
        run(&Engine::new(&config).unwrap(), &instrumented),
        [2000, 6000, 9000]
    );
    let profile = counters.profile().unwrap();
    let sites = json(&profile)["call_sites"].take();
    assert_eq!(
        [
            &sites["0"]["total_call_count"],
            &sites["1"]["total_call_count"]
        ],
        [1000, 5000]
    );

    let optimized = optimize(&wasm, &profile);
    let inlined = optimized
        .decisions
        .iter()
        .filter(|it| it.action == Action::Inlined);
    assert_eq!(
        Vec::from_iter(inlined.map(|it| (it.module, it.count))),
        [(1, 1000), (2, 5000)]
    );
    assert_eq!(run(&Engine::default(), &optimized.wasm), [2000, 6000, 9000]);
    assert!(Instrumenter::new().instrument(&wasm).is_err());
}

#[test]
fn no_two_live_instances_have_the_same_counters_and_all_are_summed() {
    let mut instrumenter = Instrumenter::new();
    (instrumenter.strategy(Strategy::Counters)).storage(Storage::Memory);
    let instrumented = instrumenter.instrument(&assemble(CYCLE)).unwrap();
    let instrumentation = Instrumentation::find(&instrumented).unwrap().unwrap();
    let mut config = Config::new();
    let counters = CounterMemories::new(&instrumentation, &mut config);
    let engine = Engine::new(&config).unwrap();
    let module = Module::new(&engine, &instrumented).unwrap();
    let run_in_new_store = |calls: i32| {
        let mut store = Store::new(&engine, ());
        let double = Func::wrap(&mut store, |n: i32| n * 2);
        let instance = Instance::new(&mut store, &module, &[double.into()]).unwrap();
        let run = instance
            .get_typed_func::<_, i32>(&mut store, "run")
            .unwrap();
        run.call(&mut store, (calls, 0, 1)).unwrap();
        store
    };
    drop(run_in_new_store(1));
    let _alive = [20, 300].map(run_in_new_store);

    let (minimum, maximum) = instrumentation.memories().next().unwrap().unwrap();
    let forged = assemble(&format!(
        r#"(module (memory (export "m") {minimum} {maximum}))"#
    ));
    let (forged, mut store) = (
        Module::new(&engine, forged).unwrap(),
        Store::new(&engine, ()),
    );
    let [first, second] = [(); 2].map(|()| {
        let instance = Instance::new(&mut store, &forged, &[]).unwrap();
        let memory = instance.get_memory(&mut store, "m").unwrap();
        assert!(memory.data(&store).iter().all(|byte| *byte == 0));
        memory.data_ptr(&store)
    });
    assert_ne!(first, second);
    let profile = json(&counters.profile().unwrap());
    assert_eq!(profile["call_sites"]["0"]["total_call_count"], 321);
}

#[test]
fn feedback_counters_count_right_and_wrong_guesses() {
    let mut optimizer = Optimizer::new();
    let optimized = optimizer
        .emit_feedback_counters(true)
        .optimize_with_report(&always(&[1]), &assemble(CYCLE));
    let optimized = optimized.unwrap();
    assert_eq!(count(&optimized, Action::Inlined), 1);
    let mut guest = Guest::new(&optimized.wasm);
    guest.call("run", &[100, 0, 4]).unwrap();
    let mut counters = FeedbackCounters::from_instance(|name| guest.global(name)).unwrap();
    counters.merge(&counters.clone()).unwrap();
    let [only] = counters.counters() else {
        panic!("{counters:?}")
    };
    assert_eq!(
        (only.correct(), only.incorrect(), only.correct_ratio()),
        (50, 150, Some(0.25))
    );
    assert!(counters.merge(&FeedbackCounters::default()).is_err());
}

#[test]
fn merging_adds_and_does_not_overflow() {
    let profile = |count: u64, other: u64| -> Profile {
        let site = json!({"total_call_count": count, "callee_to_count": {"1": count, "2": other}});
        serde_json::from_value(json!({"call_sites": {"0": site}, "functions": {"0": {"1": count}}}))
            .unwrap()
    };
    let mut sum = profile(u64::MAX - 1, 1);
    sum.merge(&profile(5, 2)).unwrap();
    assert_eq!(sum, profile(u64::MAX, 3));
}

#[test]
fn globals_that_contradict_each_other_are_refused() {
    let read = |values: [Option<u64>; 3]| {
        Profile::from_three_globals(|name| match name.strip_prefix("__winliner_call_site_0_")? {
            "total" => values[0],
            "last_callee" => values[1],
            _ => values[2],
        })
    };
    assert_eq!(
        read([Some(5), Some(1), Some(5)]).unwrap().indirect_calls(),
        5
    );
    assert!(read([Some(5), Some(1), Some(6)]).is_err());
    assert!(read([Some(5), Some(1 << 32), Some(5)]).is_err());
    assert!(read([Some(5), None, Some(5)]).is_err());
}
