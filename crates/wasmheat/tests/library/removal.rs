//! Modules that come and go.

use wasmheat::{Builder, Event, Profiler, Sampler, Wasm};
use wasmtime::{Engine, Module, Store};

use crate::support::{Guest, SPIN, by_stack, entry, repeat};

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

#[test]
fn a_module_that_is_compiled_again_has_its_names_in_a_store_that_ran_it_before() {
    let builder = Profiler::builder().event(Event::Fuel);
    let Guest {
        profiler,
        mut module,
        linker,
    } = Guest::new(builder, WORK);
    let wasm = Wasm::from_bytes("test.wat", WORK.replace("SPIN", SPIN)).unwrap();
    let mut store = Store::new(module.engine(), ());
    for _ in 0..2 {
        let work =
            |store: &mut _| entry(linker.instantiate(&mut *store, &module)?, store).call(store, 10);
        let stacks = by_stack(&profiler.profile(&mut store, work).unwrap().1, 1);
        assert!(stacks["run"] > 50 && !stacks.contains_key("[unregistered code]"));
        profiler.remove_module(&module);
        module = profiler.compile_module(module.engine(), &wasm).unwrap();
    }
}

#[test]
fn a_removed_module_no_longer_limits_what_a_heap_profile_shows() {
    let collected =
        "(module (memory 1) (func $runtime.alloc (param i32 i32 i32) (result i32) (i32.const 16)))";
    let freed = "(module (memory 1) (func $malloc (param i32) (result i32) (i32.const 16)) (func $free (param i32)))";
    let guest = Guest::new(Profiler::builder().event(Event::Heap), collected);
    let wasm = Wasm::from_bytes("freed.wat", freed).unwrap();
    (guest.profiler.compile_module(guest.module.engine(), &wasm)).unwrap();
    let shows_use = || {
        guest.profiler.start().unwrap();
        let profile = guest.profiler.stop().unwrap();
        profile.sample_type("inuse_space").is_some()
    };
    assert!(!shows_use());
    guest.profiler.remove_module(&guest.module);
    assert!(shows_use());
}
