//! Generating modules, and seeing what they do. The optimizer's tests use this too.

use std::ops::Range;

use arbitrary::Unstructured;
use wasmtime::{Extern, Func, Instance, Store, StoreLimits, StoreLimitsBuilder, Trap, Val};

/// The results, or the trap. Any other failure is an uncaught exception.
pub type Outcome = Result<Vec<String>, Option<Trap>>;

/// `count` of them, unless the environment asks for others.
pub fn seeds(count: u64) -> Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("WASMHEAT_FIRST_SEED", 0);
    first..first + number("WASMHEAT_SEEDS", count)
}

/// A deterministic module that exports everything, and whose calls all end.
pub fn generate(seed: u64, adjust: impl FnOnce(&mut wasm_smith::Config)) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let entropy = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(6000));
    let mut config = wasm_smith::Config {
        min_funcs: 4,
        min_types: 2,
        max_imports: if seed.is_multiple_of(4) { 5 } else { 0 },
        max_memories: 2,
        max_tables: 2,
        max_memory32_bytes: 1 << 18,
        max_memory64_bytes: 1 << 18,
        export_everything: true,
        canonicalize_nans: true,
        disallow_traps: !seed.is_multiple_of(3),
        threads_enabled: false,
        relaxed_simd_enabled: false,
        custom_page_sizes_enabled: false,
        wide_arithmetic_enabled: false,
        custom_descriptors_enabled: false,
        ..Default::default()
    };
    adjust(&mut config);
    let mut module = wasm_smith::Module::new(config, &mut Unstructured::new(&entropy)).unwrap();
    module.ensure_termination(300).unwrap();
    module.to_bytes()
}

pub fn limits() -> StoreLimits {
    let limits = StoreLimitsBuilder::new().memory_size(64 << 20);
    limits.table_elements(100_000).build()
}

pub fn call<T>(store: &mut Store<T>, function: Func, arguments: &[Val]) -> Outcome {
    let mut results = vec![Val::I32(0); function.ty(&*store).results().len()];
    let outcome = function.call(&mut *store, arguments, &mut results);
    store.take_pending_exception();
    outcome.map_err(|error| error.downcast().ok())?;
    Ok(results.iter().map(describe).collect())
}

/// `None` unless the export is a function that takes what we can make.
pub fn call_with_zeros<T>(store: &mut Store<T>, instance: Instance, name: &str) -> Option<Outcome> {
    let function = instance.get_func(&mut *store, name)?;
    let ty = function.ty(&*store);
    let arguments: Option<Vec<_>> = ty.params().map(|ty| Val::default_for_ty(&ty)).collect();
    Some(call(store, function, &arguments?))
}

/// What the exports hold, other than those that instrumenting adds.
pub fn state<T>(store: &mut Store<T>, instance: Instance) -> Vec<Vec<u8>> {
    let exports = instance.exports(&mut *store);
    let is_added = |name: &str| name.starts_with("__w") || name.starts_with("wasmheat_");
    let exports = exports.filter(|export| !is_added(export.name()));
    let exports = Vec::from_iter(exports.map(|export| export.into_extern()));
    let content = |export| match export {
        Extern::Global(global) => describe(&global.get(&mut *store)).into_bytes(),
        Extern::Memory(memory) => memory.data(&*store).to_vec(),
        Extern::Table(table) => table.size(&*store).to_le_bytes().to_vec(),
        _ => Vec::new(),
    };
    exports.into_iter().map(content).collect()
}

fn describe(value: &Val) -> String {
    match value {
        Val::I32(number) => number.to_string(),
        Val::I64(number) => number.to_string(),
        _ => match value.ref_() {
            Some(reference) => format!("null: {}", reference.is_null()),
            None => format!("{value:?}"),
        },
    }
}
