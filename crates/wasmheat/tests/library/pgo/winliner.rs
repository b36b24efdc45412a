//! Files and names go both ways between wasmheat and the winliner crate.

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmheat::pgo::{Action, FeedbackCounters, Instrumentation, Optimizer, Profile, Strategy};
use winliner::InstrumentationStrategy;

use super::support::{Guest, assemble, count, instrument, json, optimize, train};

/// Two sites in two functions, which call indices 1 and 0.
const TWO_SITES: &str = r#"(module
  (type $get (func (result i32)))
  (table 2 funcref) (elem (i32.const 0) $one $two)
  (global (mut i32) (i32.const 0))
  (func $one (type $get) (i32.const 1))
  (func $two (type $get) (i32.const 2))
  (func $first (type $get) (call_indirect (type $get) (i32.const 1)))
  (func (export "run") (param $n i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (i32.add (local.get $sum)
        (i32.add (call $first) (call_indirect (type $get) (i32.const 0)))))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum)))"#;

fn through_json<T: DeserializeOwned>(value: &impl Serialize) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[test]
fn each_reads_the_other_s_three_globals() {
    let wasm = assemble(TWO_SITES);
    let mut instrumenter = winliner::Instrumenter::new();
    let theirs = instrumenter
        .strategy(InstrumentationStrategy::ThreeGlobals)
        .instrument(&wasm)
        .unwrap();
    assert_eq!(
        Instrumentation::find(&theirs).unwrap().unwrap().strategy(),
        Strategy::ThreeGlobals
    );
    let exact = json(&train(&wasm, Strategy::HostCalls, &[2000]))["call_sites"].take();
    for instrumented in [theirs, instrument(&wasm, Strategy::ThreeGlobals)] {
        let mut guest = Guest::new(&instrumented);
        assert_eq!(guest.call("run", &[2000]).unwrap(), ["6000"]);
        let ours = Profile::from_three_globals(|name| guest.global(name)).unwrap();
        let theirs = winliner::Profile::from_three_globals(|name| guest.global(name)).unwrap();
        assert_eq!(json(&ours), serde_json::to_value(theirs).unwrap());
        assert_eq!(json(&ours)["call_sites"], exact);
    }
}

#[test]
fn winliner_s_profile_guides_our_optimizer() {
    let mut builder = winliner::ProfileBuilder::new();
    (0..1000).for_each(|_| builder.add_indirect_call(1, 0));
    let optimized = optimize(&assemble(TWO_SITES), &through_json(&builder.build()));
    let inlined = optimized
        .decisions
        .iter()
        .filter(|it| it.action == Action::Inlined);
    assert_eq!(Vec::from_iter(inlined.map(|it| it.callee)), [Some(1)]);
    assert_eq!(
        Guest::new(&optimized.wasm).call("run", &[5]).unwrap(),
        ["15"]
    );
}

#[test]
fn our_profile_guides_winliner_and_each_reads_the_other_s_feedback() {
    let wasm = assemble(TWO_SITES);
    let profile = train(&wasm, Strategy::Counters, &[2000]);
    let mut optimizer = winliner::Optimizer::new();
    let theirs = optimizer
        .emit_feedback_counters(true)
        .optimize(&through_json(&profile), &wasm);
    let ours = Optimizer::new()
        .emit_feedback_counters(true)
        .optimize_with_report(&profile, &wasm)
        .unwrap();
    assert_eq!(count(&ours, Action::Devirtualized), 2);

    for optimized in [theirs.unwrap(), ours.wasm] {
        let mut guest = Guest::new(&optimized);
        assert_eq!(guest.call("run", &[7]).unwrap(), ["21"]);
        let ours = FeedbackCounters::from_instance(|name| guest.global(name)).unwrap();
        let theirs = winliner::FeedbackCounters::from_instance(|name| guest.global(name)).unwrap();
        assert_eq!((theirs.total_correct(), theirs.total_incorrect()), (14, 0));
        assert_eq!(through_json::<FeedbackCounters>(&theirs), ours);
        assert_eq!(
            through_json::<winliner::FeedbackCounters>(&ours).total_correct(),
            14
        );
    }
}
