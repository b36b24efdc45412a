//! Modules that come and go.

use wasmheat::{Builder, Event, Profiler, Sampler, Wasm};
use wasmtime::{Engine, Module};

use crate::support::{Guest, by_stack, repeat};

const WORK: &str = r#"(module (memory 0)
  (func $run (export "run") (param i32) (drop (memory.grow (i32.const 1))) SPIN))"#;

fn every_kind() -> [Builder; 5] {
    let builder = Profiler::builder;
    [
        builder(),
        builder().sampler(Sampler::Epoch),
        builder().event(Event::Fuel),
        builder().event(Event::Calls),
        builder().event(Event::Heap),
    ]
}

fn work(guest: &Guest) {
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut _| repeat(50, || run.call(&mut *store, 1_000_000).unwrap());
    guest.profiler.observe(&mut store, work).unwrap();
}

#[test]
fn a_recording_keeps_a_removed_module_until_it_stops() {
    for builder in every_kind() {
        let guest = Guest::new(builder, WORK);
        let (profiler, engine) = (guest.profiler.clone(), guest.module.engine().weak());
        profiler.start().unwrap();
        work(&guest);
        assert!(profiler.remove_module(&guest.module));
        assert!(!profiler.remove_module(&guest.module));
        drop(guest);

        // A module keeps its engine alive.
        assert!(engine.upgrade().is_some(), "{profiler:?}");
        let profile = profiler.stop().unwrap();
        let stacks = by_stack(&profile, profile.default_sample_type());
        assert!(stacks["run"] > 0, "{profiler:?} {stacks:?}");
        assert!(engine.upgrade().is_none(), "{profiler:?}");
    }
}

#[test]
fn a_removed_module_that_runs_on_is_unregistered() {
    let guest = Guest::new(Profiler::builder(), WORK);
    guest.profiler.remove_module(&guest.module);
    let stacks = by_stack(&guest.profile(1_000_000, 50), 0);
    assert!(stacks["[unregistered code]"] > 0 && !stacks.contains_key("run"));

    for builder in every_kind() {
        let guest = Guest::new(builder, WORK);
        work(&guest);
        guest.profiler.remove_module(&guest.module);
        guest.profiler.start().unwrap();
        work(&guest);
        let stacks = by_stack(&guest.profiler.stop().unwrap(), 0);
        assert!(!stacks.contains_key("run"), "{stacks:?}");
    }
}

#[test]
fn modules_without_code_are_told_apart() {
    let (engine, profiler) = (Engine::default(), Profiler::builder().build().unwrap());
    let wasm = Wasm::from_bytes("empty.wat", "(module)").unwrap();
    let [known, other] = [(); 2].map(|()| Module::new(&engine, wasm.bytes()).unwrap());
    profiler.add_module(&known, &wasm).unwrap();
    assert!(!profiler.remove_module(&other));
    assert!(profiler.remove_module(&known));
}
