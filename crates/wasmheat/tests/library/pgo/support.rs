use std::sync::LazyLock;

use wasmheat::pgo::{
    Action, Instrumentation, Instrumenter, Optimized, Optimizer, Profile, ProfileBuilder, Strategy,
};
use wasmtime::{Caller, Config, Engine, Instance, Linker, Module, Store, StoreLimits, Val};

use crate::differential::support::{Outcome, call, limits, state};

pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(Config::new().wasm_branch_hinting(true)).unwrap());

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
        let (limits, calls) = (limits(), ProfileBuilder::new());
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
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        let arguments = Vec::from_iter(arguments.iter().map(|&it| Val::I32(it)));
        call(&mut self.store, function, &arguments)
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

    pub fn state(&mut self) -> Vec<Vec<u8>> {
        state(&mut self.store, self.instance)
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
            other => panic!("no way to read {other:?}"),
        };
        instrumentation.stamp(profile)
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

/// What Wasmtime charges for one call of `run`, unless that fails.
pub fn fuel_burnt(wasm: &[u8], arguments: &[i32]) -> Option<u64> {
    static METERED: LazyLock<Engine> =
        LazyLock::new(|| Engine::new(Config::new().consume_fuel(true)).unwrap());
    let mut store = Store::new(&METERED, ());
    store.set_fuel(u64::MAX).unwrap();
    let instance = Instance::new(&mut store, &Module::new(&METERED, wasm).unwrap(), &[]).unwrap();
    let (run, before) = (
        instance.get_func(&mut store, "run")?,
        store.get_fuel().unwrap(),
    );
    let arguments = Vec::from_iter(arguments.iter().map(|&it| Val::I32(it)));
    call(&mut store, run, &arguments).ok()?;
    Some(before - store.get_fuel().unwrap())
}
