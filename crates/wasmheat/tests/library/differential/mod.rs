//! Generated modules behave the same with probes, and their fuel is what Wasmtime charges.
//!
//! `WASMHEAT_SEEDS=100000` tries more of them.

pub mod support;

use wasmheat::{Builder, Event, Profiler, Wasm};
use wasmtime::{Config, Engine, Instance, Linker, Module, OperatorCost, Store, StoreLimits, Trap};

use self::support::{call_with_zeros, limits, seeds, state};

const SEEDS: u64 = 120;

pub fn generate(seed: u64) -> Vec<u8> {
    support::generate(seed, |config| {
        config.max_table_elements = 300;
        config.max_instructions = 300;
        config.gc_enabled = seed % 5 < 2;
        // Only a function that nothing refers to can have its counters in its caller's node.
        if seed % 5 == 4 {
            (config.export_everything, config.min_exports) = (false, 8);
            (config.min_funcs, config.max_instructions) = (12, 30);
            config.max_element_segments = 1;
        }
    })
}

fn costs(seed: u64) -> OperatorCost {
    let mut costs = OperatorCost::new();
    if seed % 2 == 1 {
        (
            costs.End,
            costs.Else,
            costs.Block,
            costs.Loop,
            costs.Return,
            costs.Drop,
        ) = (3, 5, 7, 11, 13, 2);
        (
            costs.Call,
            costs.LocalGet,
            costs.BrIf,
            costs.I32Const,
            costs.TryTable,
        ) = (0, 0, 17, 4, 6);
        (
            costs.variable.memory_grow_per_page,
            costs.variable.memory_fill_per_byte,
        ) = (9, 0);
        (
            costs.variable.table_init_per_element,
            costs.variable.memory_init_per_byte,
        ) = (50, 2);
    }
    costs
}

pub fn new_store(engine: &Engine) -> Store<StoreLimits> {
    let mut store = Store::new(engine, limits());
    store.limiter(|limits| limits);
    store
}

pub fn instantiate(store: &mut Store<StoreLimits>, module: &Module) -> wasmtime::Result<Instance> {
    let mut linker = Linker::new(module.engine());
    linker.allow_shadowing(true);
    linker.define_unknown_imports_as_default_values(&mut *store, module)?;
    linker.instantiate(store, module)
}

/// Returns how many calls had their fuel compared.
fn check(seed: u64, builder: Builder, compares_fuel: bool) -> usize {
    check_with(seed, generate(seed), costs(seed), builder, compares_fuel)
}

/// What is compared with the fuel is the profile's default sample type.
fn check_with(
    seed: u64,
    wasm: Vec<u8>,
    costs: OperatorCost,
    builder: Builder,
    compares_fuel: bool,
) -> usize {
    let wasm = Wasm::from_bytes(format!("seed {seed}"), wasm).unwrap();
    let reference = Engine::new(
        Config::new()
            .consume_fuel(true)
            .operator_cost(costs.clone()),
    )
    .unwrap();
    let plain = Module::new(&reference, wasm.bytes()).unwrap();
    let builder = builder.operator_cost(costs);
    let mut config = Config::new();
    builder.configure(&mut config);
    let (engine, profiler) = (Engine::new(&config).unwrap(), builder.build().unwrap());
    let probed = profiler.compile_module(&engine, &wasm).unwrap();

    let (mut theirs, mut ours) = (new_store(&reference), new_store(&engine));
    let burnt = |store: &mut Store<StoreLimits>| {
        let left = store.get_fuel().unwrap();
        store.set_fuel(1 << 62).unwrap();
        (1_i64 << 62) - left as i64
    };
    burnt(&mut theirs);
    let expected = instantiate(&mut theirs, &plain);
    let (instance, profile) = profiler
        .profile(&mut ours, |store| instantiate(store, &probed))
        .unwrap();
    assert_eq!(
        instance.is_ok(),
        expected.is_ok(),
        "seed {seed}: {instance:?}, not {expected:?}"
    );
    let (Ok(instance), Ok(expected)) = (instance, expected) else {
        return 0;
    };
    let fuel = burnt(&mut theirs);
    // Elsewhere, Wasmtime copies the data that it maps on Linux, and charges for that.
    let has_fuel = profile.sample_type("fuel").is_some();
    assert!(
        !has_fuel || !cfg!(target_os = "linux") || profile.total(1) == fuel,
        "seed {seed}: {} to instantiate, not {fuel}",
        profile.total(1)
    );

    let mut compared = 0;
    for name in plain.exports().map(|export| export.name()) {
        let expected = call_with_zeros(&mut theirs, expected, name);
        if expected == Some(Err(Some(Trap::OutOfFuel))) {
            // A 64-bit length can use up any fuel. Only the reference is metered, so they part here.
            return compared;
        }
        let (outcome, profile) = profiler
            .profile(&mut ours, |store| call_with_zeros(store, instance, name))
            .unwrap();
        assert_eq!(outcome, expected, "seed {seed}, {name:?}");
        let (counted, fuel) = (
            profile.total(profile.default_sample_type()),
            burnt(&mut theirs),
        );
        match outcome {
            _ if !compares_fuel => {}
            None => {}
            Some(Ok(_) | Err(None | Some(Trap::UnreachableCodeReached))) => {
                assert_eq!(counted, fuel, "seed {seed}, {name:?}, {outcome:?}");
                compared += usize::from(fuel > 0);
            }
            // Wasmtime forgets what the trapping function burnt since its last call.
            Some(Err(_)) => assert!(counted >= fuel, "seed {seed}, {name:?}: {counted} < {fuel}"),
        }
    }
    assert!(
        state(&mut ours, instance) == state(&mut theirs, expected),
        "seed {seed}"
    );
    compared
}

#[test]
fn fuel_probes_change_nothing_and_count_what_wasmtime_charges() {
    // Some runs have room for so few stacks that they lose their lines, or nearly all are folded.
    let builder = |seed: u64| {
        Profiler::builder()
            .event(Event::Fuel)
            .max_stacks([2, 8, 30, 1000, 1000, 1000, 1000][seed as usize % 7])
    };
    let compared: usize = seeds(SEEDS)
        .map(|seed| check(seed, builder(seed), true))
        .sum();
    assert!(
        compared > seeds(SEEDS).count(),
        "only {compared} calls were compared"
    );
}

#[test]
fn timing_probes_change_nothing() {
    for seed in seeds(SEEDS).step_by(3).map(|seed| seed + seed % 2) {
        let builder = Profiler::builder()
            .event(Event::Calls)
            .sample_ratio(if seed % 4 == 0 { 0.5 } else { 1.0 });
        check(seed, builder, false);
    }
}

/// With each instruction on a line of its own, the runs of all lines are the instructions that ran.
#[test]
fn coverage_changes_nothing_and_counts_each_instruction_that_wasmtime_runs() {
    let mut costs = OperatorCost::new();
    (costs.Drop, costs.Return, costs.Unreachable, costs.TryTable) = (1, 1, 1, 0);
    let sized = &mut costs.variable;
    for cost in [
        &mut sized.memory_copy_per_byte,
        &mut sized.memory_fill_per_byte,
        &mut sized.memory_init_per_byte,
        &mut sized.table_copy_per_element,
        &mut sized.table_fill_per_element,
        &mut sized.table_init_per_element,
        &mut sized.table_grow_per_element,
        &mut sized.array_copy_per_element,
        &mut sized.array_fill_per_element,
        &mut sized.array_new_data_per_element,
        &mut sized.array_init_data_per_element,
        &mut sized.array_new_elem_per_element,
        &mut sized.array_init_elem_per_element,
        &mut sized.array_new_default_per_element,
        &mut sized.array_new_per_element,
    ] {
        *cost = 0;
    }
    let compared = seeds(SEEDS).step_by(2).map(|seed| {
        let text = wasmprinter::print_bytes(generate(seed)).unwrap();
        let builder = Profiler::builder().event(Event::Coverage);
        check_with(seed, text.into(), costs.clone(), builder, true)
    });
    let compared: usize = compared.sum();
    assert!(
        compared > seeds(SEEDS).count() / 2,
        "only {compared} calls were compared"
    );
}
