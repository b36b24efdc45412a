use std::sync::LazyLock;

use wasmheat::pgo::{
    Action, Instrumentation, Instrumenter, Optimized, Optimizer, Profile, ProfileBuilder, Strategy,
};
use wasmtime::{
    Caller, Config, Engine, Extern, Instance, Linker, Module, Store, StoreLimits,
    StoreLimitsBuilder, Trap, Val,
};

pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(Config::new().wasm_branch_hinting(true)).unwrap());

/// The results, or the trap. Any other failure is an uncaught exception.
pub type Outcome = Result<Vec<String>, Option<Trap>>;

pub struct Host {
    limits: StoreLimits,
    pub calls: ProfileBuilder,
}

pub struct Guest {
    pub store: Store<Host>,
    pub instance: Instance,
}

impl Guest {
    pub fn new(wasm: &[u8]) -> Self {
        Self::try_new(wasm).unwrap()
    }

    /// It must compile, but may fail to instantiate.
    pub fn try_new(wasm: &[u8]) -> wasmtime::Result<Self> {
        let module = Module::new(&ENGINE, wasm).unwrap();
        let limits = StoreLimitsBuilder::new()
            .memory_size(64 << 20)
            .table_elements(100_000);
        let (limits, calls) = (limits.build(), ProfileBuilder::new());
        let mut store = Store::new(&ENGINE, Host { limits, calls });
        store.limiter(|host| &mut host.limits);
        let mut linker = Linker::new(&ENGINE);
        let add = |mut caller: Caller<'_, Host>, callee: u32, site: u32| {
            caller.data_mut().calls.add_indirect_call(callee, site);
        };
        linker
            .allow_shadowing(true)
            .func_wrap("winliner", "add_indirect_call", add)?;
        linker.func_wrap("host", "double", |value: i32| value.wrapping_mul(2))?;
        linker.define_unknown_imports_as_default_values(&mut store, &module)?;
        let instance = linker.instantiate(&mut store, &module)?;
        Ok(Self { store, instance })
    }

    pub fn call(&mut self, name: &str, arguments: &[i32]) -> Outcome {
        self.call_with(
            name,
            &Vec::from_iter(arguments.iter().map(|&it| Val::I32(it))),
        )
    }

    pub fn call_with(&mut self, name: &str, arguments: &[Val]) -> Outcome {
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        let outcome = function.call(&mut self.store, arguments, &mut results);
        self.store.take_pending_exception();
        outcome.map_err(|error| error.downcast().ok())?;
        Ok(results.iter().map(describe).collect())
    }

    pub fn global(&mut self, name: &str) -> Option<u64> {
        match self
            .instance
            .get_global(&mut self.store, name)?
            .get(&mut self.store)
        {
            Val::I32(value) => Some((value as u32).into()),
            value => Some(value.unwrap_i64() as u64),
        }
    }

    /// What the exports hold, other than those that instrumenting adds.
    pub fn state(&mut self) -> Vec<Vec<u8>> {
        let exports = self.instance.exports(&mut self.store);
        let exports = exports.filter(|export| !export.name().starts_with("__w"));
        let exports = Vec::from_iter(exports.map(|export| export.into_extern()));
        let content = |export| match export {
            Extern::Global(global) => describe(&global.get(&mut self.store)).into_bytes(),
            Extern::Memory(memory) => memory.data(&self.store).to_vec(),
            Extern::Table(table) => table.size(&self.store).to_le_bytes().to_vec(),
            _ => Vec::new(),
        };
        exports.into_iter().map(content).collect()
    }

    /// What an instance of `instrumented` has counted.
    pub fn profile(&mut self, instrumented: &[u8]) -> Profile {
        let instrumentation = Instrumentation::find(instrumented).unwrap().unwrap();
        let profile = match instrumentation.strategy() {
            Strategy::HostCalls => self.store.data().calls.clone().build(),
            Strategy::ThreeGlobals => Profile::from_three_globals(|it| self.global(it)).unwrap(),
            Strategy::Counters => {
                let read = (self.instance)
                    .get_typed_func::<u32, u64>(&mut self.store, Instrumentation::READER)
                    .unwrap();
                instrumentation
                    .read(|_, index| read.call(&mut self.store, index).ok())
                    .unwrap()
            }
        };
        instrumentation.stamp(profile)
    }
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

pub fn assemble(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

pub fn instrument(wasm: &[u8], strategy: Strategy) -> Vec<u8> {
    Instrumenter::new()
        .strategy(strategy)
        .instrument(wasm)
        .unwrap()
}

/// The profile of one call of `run`.
pub fn train(wasm: &[u8], strategy: Strategy, arguments: &[i32]) -> Profile {
    let instrumented = instrument(wasm, strategy);
    let mut guest = Guest::new(&instrumented);
    guest.call("run", arguments).unwrap();
    guest.profile(&instrumented)
}

pub fn optimize(wasm: &[u8], profile: &Profile) -> Optimized {
    Optimizer::new()
        .optimize_with_report(profile, wasm)
        .unwrap()
}

/// A profile in which each site, from the first, always calls one table index.
pub fn always(callees: &[u32]) -> Profile {
    let mut builder = ProfileBuilder::new();
    for (site, &callee) in (0..).zip(callees) {
        (0..5000).for_each(|_| builder.add_indirect_call(callee, site));
    }
    builder.build()
}

pub fn count(optimized: &Optimized, action: Action) -> usize {
    optimized
        .decisions
        .iter()
        .filter(|decision| decision.action == action)
        .count()
}

pub fn json(profile: &Profile) -> serde_json::Value {
    serde_json::to_value(profile).unwrap()
}

/// How many calls of any kind `run` makes.
pub fn calls_made(wasm: &[u8], arguments: &[i32]) -> u64 {
    let profile = json(&train(wasm, Strategy::Counters, arguments));
    let entries = profile["functions"]
        .as_object()
        .unwrap()
        .values()
        .map(|function| {
            let counts = function.as_object().unwrap().iter();
            let first = counts.min_by_key(|(offset, _)| offset.parse::<u32>().unwrap());
            first.unwrap().1.as_u64().unwrap()
        });
    entries.sum::<u64>() - 1
}
