//! A host of many tenants: precompiled modules, the pooling allocator, deadlines, hooks and limits.

use wasmheat::Event;
use wasmheat::standalone::{Instrumenter, MEMORY_EXPORT, dump_of_memory};
use wasmtime::{
    Config, Engine, InstanceAllocationStrategy, Module, PoolingAllocationConfig, Store,
    StoreLimitsBuilder, Trap, UpdateDeadline,
};

use super::{by_lines, dump, module, resolve, truth};
use crate::support::{entry, summary};

const TENANT: &str = r#"(module (memory 1) (data (i32.const 0) "image")
  (func $work (param i32) SPIN)
  (func $run (export "run") (param i32)
    (call $work (i32.const 10))
    (call $work (local.get 0))))"#;

/// The module is compiled on one engine, and loaded on another that has a pool of one instance.
fn precompiled(bytes: &[u8]) -> Module {
    let mut config = Config::new();
    config.epoch_interruption(true).memory_init_cow(true);
    let compiled = Engine::new(&config)
        .unwrap()
        .precompile_module(bytes)
        .unwrap();
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(2)
        .total_tables(1)
        .total_gc_heaps(1)
        .max_memories_per_module(2);
    config.allocation_strategy(InstanceAllocationStrategy::Pooling(pool));
    // SAFETY: Wasmtime has just written these bytes.
    #[allow(unsafe_code)]
    unsafe {
        Module::deserialize(&Engine::new(&config).unwrap(), compiled).unwrap()
    }
}

#[test]
fn each_tenant_of_a_pooled_slot_has_only_its_own_counts_and_keeps_its_hooks() {
    let wasm = module(TENANT);
    let module = precompiled(&Instrumenter::new(Event::Fuel).instrument(&wasm).unwrap());
    for turns in [1000, 3] {
        let mut store = Store::new(module.engine(), [0; 2]);
        store.call_hook(|mut store, _| {
            store.data_mut()[0] += 1;
            Ok(())
        });
        store.epoch_deadline_callback(|mut store| {
            store.data_mut()[1] += 1;
            Ok(UpdateDeadline::Continue(1))
        });
        let instance = wasmtime::Instance::new(&mut store, &module, &[]).unwrap();
        let run = instance
            .get_typed_func::<i32, ()>(&mut store, "run")
            .unwrap();
        run.call(&mut store, turns).unwrap();
        assert!(store.data().iter().all(|calls| *calls > 0));
        assert_eq!(
            by_lines(&resolve(&wasm, &dump(&mut store, instance)), usize::MAX),
            by_lines(&truth(Event::Fuel, TENANT, &[turns]), usize::MAX)
        );
    }
}

#[test]
fn a_tenant_that_has_run_out_of_time_is_read_without_running_it() {
    let wasm = module(TENANT);
    let module = precompiled(&Instrumenter::new(Event::Fuel).instrument(&wasm).unwrap());
    // The deadline is met at each check, and so falls on every function and loop of the probes once.
    for checks in 1..150 {
        let mut store = Store::new(module.engine(), ());
        store.set_epoch_deadline(1);
        let instance = wasmtime::Instance::new(&mut store, &module, &[]).unwrap();
        let mut left = checks;
        store.set_epoch_deadline(0);
        store.epoch_deadline_callback(move |_| {
            left -= 1;
            Ok(if left == 0 {
                UpdateDeadline::Interrupt
            } else {
                UpdateDeadline::Continue(0)
            })
        });
        let error = entry(instance, &mut store).call(&mut store, 0).unwrap_err();
        assert_eq!(error.downcast::<Trap>().unwrap(), Trap::Interrupt);
        let memory = instance.get_memory(&mut store, MEMORY_EXPORT).unwrap();
        let profile = resolve(&wasm, &dump_of_memory(memory.data(&store)).unwrap());
        let calls = summary(&profile, 0);
        assert!(
            ["", "run 1", "run 1, run;work 1", "run 1, run;work 2"].contains(&calls.as_str()),
            "{calls}"
        );
        assert!(checks < 149 || calls.ends_with("work 2"), "{calls}");
    }
}

#[test]
fn a_limit_on_memory_folds_stacks_and_loses_no_fuel() {
    let calls = |callee: usize| format!("(call {callee} (i32.const 0))").repeat(8);
    let levels =
        String::from_iter((1..=5).map(|callee| format!("(func (param i32) {})", calls(callee))));
    let text = format!(r#"(module (export "run" (func 0)) {levels} (func (param i32)))"#);
    let (wasm, engine) = (module(&text), Engine::default());
    let module = Module::new(
        &engine,
        Instrumenter::new(Event::Fuel).instrument(&wasm).unwrap(),
    )
    .unwrap();
    let initial = module.resources_required().max_initial_memory_size.unwrap() << 16;
    let mut store = Store::new(
        &engine,
        StoreLimitsBuilder::new()
            .memory_size(initial as usize)
            .build(),
    );
    store.limiter(|limits| limits);
    let instance = wasmtime::Instance::new(&mut store, &module, &[]).unwrap();
    let run = instance
        .get_typed_func::<i32, ()>(&mut store, "run")
        .unwrap();
    run.call(&mut store, 0).unwrap();

    let profile = resolve(&wasm, &dump(&mut store, instance));
    assert_eq!(
        by_lines(&profile, 1),
        by_lines(&truth(Event::Fuel, &text, &[0]), 1)
    );
    assert!(
        profile.notes.iter().any(|it| it.contains("under [folded]")),
        "{:?}",
        profile.notes
    );
}
