//! Modules that count by themselves. The truth is the profile that a store's probes give, which
//! other tests hold against Wasmtime's own fuel and against known heaps.

mod dumps;
mod generated;
mod heap;
mod hosts;
mod stacks;

use std::collections::BTreeMap;

use wasmheat::standalone::{
    DUMP_EXPORT, Instrumenter, MEMORY_EXPORT, Resolver, dump_of_calls, dump_of_memory,
};
use wasmheat::{Event, Profile, Profiler, Wasm};
use wasmtime::{Engine, Instance, Module, Store};

use crate::support::{Guest, SPIN, entry, linker};

fn module(text: &str) -> Wasm {
    Wasm::from_bytes("test.wat", text.replace("SPIN", SPIN)).unwrap()
}

/// Both ways to take a dump must give the same.
fn dump<T>(store: &mut Store<T>, instance: Instance) -> Vec<u8> {
    let export = instance.get_typed_func(&mut *store, DUMP_EXPORT).unwrap();
    let dump = dump_of_calls(|position| export.call(&mut *store, position)).unwrap();
    if let Some(memory) = instance.get_memory(&mut *store, MEMORY_EXPORT) {
        assert!(dump_of_memory(memory.data(&*store)).unwrap() == dump);
    }
    dump
}

fn resolve(wasm: &Wasm, dump: &[u8]) -> Profile {
    let mut resolver = Resolver::new([wasm.clone()]);
    resolver.add(dump).unwrap();
    resolver.profile().unwrap()
}

/// The dump after a call of `run` with each argument. Calls may trap.
fn dump_on_wasmtime(instrumenter: &Instrumenter, wasm: &Wasm, arguments: &[i32]) -> Vec<u8> {
    let engine = Engine::default();
    let module = Module::new(&engine, instrumenter.instrument(wasm).unwrap()).unwrap();
    let mut store = Store::new(&engine, ());
    let instance = linker(&engine).instantiate(&mut store, &module).unwrap();
    for argument in arguments {
        _ = entry(instance, &mut store).call(&mut store, *argument);
        store.take_pending_exception();
    }
    dump(&mut store, instance)
}

/// The same on wasmi, whose only import is `call_back`.
fn dump_on_wasmi(instrumenter: &Instrumenter, wasm: &Wasm, arguments: &[i32]) -> Vec<u8> {
    let engine = wasmi::Engine::default();
    let module = wasmi::Module::new(&engine, instrumenter.instrument(wasm).unwrap()).unwrap();
    let (mut store, mut linker) = (wasmi::Store::new(&engine, ()), wasmi::Linker::new(&engine));
    let call_back = |mut caller: wasmi::Caller<'_, ()>, argument: i32| {
        let inner = caller.get_export("inner").unwrap().into_func().unwrap();
        inner.typed::<i32, ()>(&caller)?.call(&mut caller, argument)
    };
    linker.func_wrap("host", "call_back", call_back).unwrap();
    let instance = linker.instantiate_and_start(&mut store, &module).unwrap();
    let run = instance.get_typed_func::<i32, ()>(&store, "run").unwrap();
    for argument in arguments {
        _ = run.call(&mut store, *argument);
    }
    let export = instance.get_typed_func(&store, DUMP_EXPORT).unwrap();
    dump_of_calls(|position: u32| export.call(&mut store, position)).unwrap()
}

/// The profile that a store's probes give of the same calls.
fn truth(event: Event, text: &str, arguments: &[i32]) -> Profile {
    let guest = Guest::new(Profiler::builder().event(event), text);
    let work = |store: &mut Store<()>| {
        let instance = guest.linker.instantiate(&mut *store, &guest.module);
        let run = entry(instance.unwrap(), store);
        for argument in arguments {
            _ = run.call(&mut *store, *argument);
            store.take_pending_exception();
        }
    };
    guest.profiler.profile(&mut guest.store(), work).unwrap().1
}

/// All values by `outer:line;inner:line`, with so many of the innermost frames. Only Wasmtime
/// charges for an instantiation.
fn by_lines(profile: &Profile, depth: usize) -> BTreeMap<String, Vec<i64>> {
    let mut stacks = BTreeMap::new();
    for sample in profile.samples() {
        let locations = profile.stack_locations(sample.stack).take(depth);
        let frames = locations.flat_map(|id| profile.frames(profile.location(id)));
        let mut frames =
            Vec::from_iter(frames.map(|it| format!("{}:{}", it.function.name, it.line.line)));
        frames.reverse();
        let sums = (stacks.entry(frames.join(";"))).or_insert(vec![0; sample.values.len()]);
        (sums.iter_mut().zip(sample.values)).for_each(|(sum, value)| *sum += value);
    }
    stacks.retain(|stack, _| !stack.starts_with("[instantiation]"));
    stacks
}

/// Returns the profile, which is the same on Wasmtime, on wasmi and with a store's probes.
#[track_caller]
fn same_everywhere(event: Event, text: &str, arguments: &[i32]) -> Profile {
    let (wasm, instrumenter) = (module(text), Instrumenter::new(event));
    let dump = dump_on_wasmtime(&instrumenter, &wasm, arguments);
    assert!(dump == dump_on_wasmi(&instrumenter, &wasm, arguments));
    let profile = resolve(&wasm, &dump);
    assert_eq!(
        by_lines(&profile, usize::MAX),
        by_lines(&truth(event, text, arguments), usize::MAX)
    );
    profile
}
