//! Generated modules compute the same with standalone probes, and give the same profile.

use wasmheat::standalone::{DUMP_EXPORT, Instrumenter, Storage, dump_of_calls};
use wasmheat::{Event, HeapSummary, Profiler, Wasm};
use wasmtime::{Config, Engine, Module, Store, StoreLimits};

use super::{by_lines, dump, resolve};
use crate::differential::support::{self, Outcome, call_with_zeros, seeds, state};
use crate::differential::{generate, instantiate, new_store};

const SEEDS: u64 = 60;

/// In text, each instruction has a line of its own.
fn with_lines(seed: u64, binary: Vec<u8>) -> Wasm {
    let text = wasmprinter::print_bytes(binary).unwrap();
    Wasm::from_bytes(format!("seed {seed}"), text).unwrap()
}

/// What a module has computed, and its dump if it has probes of its own.
type Ran = ((Vec<Option<Outcome>>, Vec<Vec<u8>>), Option<Vec<u8>>);

/// With `stops`, no call follows one that has failed.
fn call_all(store: &mut Store<StoreLimits>, module: &Module, stops: bool) -> Option<Ran> {
    let instance = instantiate(store, module).ok()?;
    let mut outcomes = Vec::new();
    for name in module.exports().map(|export| export.name()) {
        let has_stopped = stops && matches!(outcomes[..], [.., Some(Err(_))]);
        if !has_stopped && !name.starts_with("wasmheat_") {
            outcomes.push(call_with_zeros(store, instance, name));
        }
    }
    let dump = module
        .get_export(DUMP_EXPORT)
        .map(|_| dump(store, instance));
    Some(((outcomes, state(store, instance)), dump))
}

/// `depth` is how many frames of each stack are compared. Returns how many samples were.
fn compare(seed: u64, event: Event, storage: Storage, depth: usize) -> usize {
    let (wasm, stops) = (with_lines(seed, generate(seed)), depth > 1);
    let max_stacks = if stops {
        [1000, 1000, 8][seed as usize % 3]
    } else {
        1000
    };
    let builder = Profiler::builder().event(event).max_stacks(max_stacks);
    let mut config = Config::new();
    builder.configure(&mut config);
    let (engine, profiler) = (Engine::new(&config).unwrap(), builder.build().unwrap());
    let module = profiler.compile_module(&engine, &wasm).unwrap();
    let work = |store: &mut _| call_all(store, &module, stops);
    let (expected, truth) = profiler.profile(&mut new_store(&engine), work).unwrap();

    let instrumenter = Instrumenter::new(event).storage(storage);
    let probed = instrumenter.max_stacks(max_stacks).instrument(&wasm);
    let engine = Engine::default();
    let module = Module::new(&engine, probed.unwrap()).unwrap();
    let (computed, dump) = call_all(&mut new_store(&engine), &module, stops).unzip();
    assert!(computed == expected.unzip().0, "seed {seed}");
    let Some(dump) = dump else {
        return 0;
    };
    let [mut ours, mut theirs] =
        [resolve(&wasm, &dump.unwrap()), truth].map(|it| by_lines(&it, depth));
    // A call through a table that has trapped has entered nothing, and may pass for one of the host.
    for stacks in [&mut ours, &mut theirs] {
        stacks.retain(|stack, _| !stack.ends_with(":0"));
    }
    // A store's probes spend some of their room on the instantiation.
    if max_stacks < 1000 {
        let fuel = |stacks: &std::collections::BTreeMap<_, Vec<i64>>| {
            stacks.values().map(|values| values[1]).sum::<i64>()
        };
        assert_eq!(fuel(&ours), fuel(&theirs), "seed {seed}");
    } else {
        assert_eq!(ours, theirs, "seed {seed}");
    }
    ours.len()
}

#[test]
fn fuel_has_the_stacks_that_a_store_has() {
    let compared = seeds(SEEDS).map(|seed| compare(seed, Event::Fuel, Storage::Memory, usize::MAX));
    assert!(compared.sum::<usize>() > 1000);
}

#[test]
fn each_line_has_its_fuel_after_traps_and_in_globals() {
    let storage = |seed: u64| [Storage::Memory, Storage::Globals][seed as usize % 2];
    let compared = seeds(SEEDS).map(|seed| compare(seed, Event::Fuel, storage(seed), 1));
    assert!(compared.sum::<usize>() > 1000);
}

#[test]
fn coverage_is_that_of_a_store() {
    let storage = |seed: u64| [Storage::Memory, Storage::Globals][seed as usize % 2];
    let compared = seeds(SEEDS / 2).map(|seed| compare(seed, Event::Coverage, storage(seed), 1));
    assert!(compared.sum::<usize>() > 1000);
}

#[test]
fn heap_probes_change_nothing() {
    let engine = Engine::default();
    for seed in seeds(SEEDS / 2) {
        let wasm = with_lines(seed, support::generate(seed, |it| it.min_memories = 1));
        let probed = Instrumenter::new(Event::Heap).instrument(&wasm).unwrap();
        let [plain, probed] = [wasm.bytes(), &probed].map(|bytes| {
            let module = Module::new(&engine, bytes).unwrap();
            call_all(&mut new_store(&engine), &module, false).unzip()
        });
        assert!(plain.0 == probed.0, "seed {seed}");
        if let Some(dump) = probed.1 {
            let profile = resolve(&wasm, &dump.unwrap());
            assert!(HeapSummary::of(&profile).is_some(), "seed {seed}");
        }
    }
}

#[test]
fn wasmi_gives_the_dump_that_wasmtime_gives() {
    let mut compared = 0;
    for seed in seeds(SEEDS) {
        let binary = support::generate(seed, |config| {
            (config.gc_enabled, config.exceptions_enabled) = (false, false);
            (config.simd_enabled, config.max_imports) = (false, 0);
            // The engines need not agree on when a table or a memory can grow.
            (
                config.table_max_size_required,
                config.memory_max_size_required,
            ) = (true, true);
            config.max_table_elements = 300;
        });
        let event = [Event::Fuel, Event::Fuel, Event::Coverage][seed as usize % 3];
        let probed = Instrumenter::new(event).instrument(&with_lines(seed, binary));
        let (probed, engine) = (probed.unwrap(), Engine::default());
        let module = Module::new(&engine, &probed).unwrap();
        let Some((_, expected)) =
            call_all(&mut Store::new(&engine, Default::default()), &module, false)
        else {
            continue;
        };

        let engine = wasmi::Engine::default();
        let mut store = wasmi::Store::new(&engine, ());
        let instance = wasmi::Instance::new(
            &mut store,
            &wasmi::Module::new(&engine, &probed).unwrap(),
            &[],
        )
        .unwrap();
        for name in module
            .exports()
            .map(|it| it.name())
            .filter(|it| *it != DUMP_EXPORT)
        {
            if let Some(function) = instance.get_func(&store, name) {
                let ty = function.ty(&store);
                let [arguments, mut results] = [ty.params(), ty.results()].map(|types| {
                    Vec::from_iter(types.iter().copied().map(wasmi::Val::default_for_ty))
                });
                _ = function.call(&mut store, &arguments, &mut results);
            }
        }
        let export = instance.get_typed_func(&store, DUMP_EXPORT).unwrap();
        let dump = dump_of_calls(|position: u32| export.call(&mut store, position)).unwrap();
        assert!(Some(dump) == expected, "seed {seed}");
        compared += 1;
    }
    assert!(compared > seeds(SEEDS).count() / 2);
}
