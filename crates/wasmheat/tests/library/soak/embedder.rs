//! A host that knows of no profiler, and ends its guests by epoch deadlines.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::time::Duration;

use wasmheat::Wasm;
use wasmtime::{Caller, Config, Engine, Linker, Module, Store, Trap, TypedFunc};

const EXPORTS: [&str; 9] = [
    "mix",
    "floats",
    "tail_calls",
    "exception",
    "trap",
    "overflow",
    "grow",
    "host",
    "forever",
];
const SEEDS: u32 = 6;

pub type Outcome = Result<u32, Trap>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    export: &'static str,
    seed: u32,
}

pub struct Embedder {
    pub engine: Engine,
    pub wasm: Wasm,
    pub expected: HashMap<Job, Outcome>,
    linker: Linker<()>,
    async_linker: Linker<()>,
}

impl Job {
    pub fn random() -> Self {
        Self {
            export: fastrand::choice(EXPORTS).unwrap(),
            seed: fastrand::u32(..SEEDS),
        }
    }

    pub fn ends(self) -> bool {
        self.export != "forever"
    }
}

impl Embedder {
    pub fn new() -> (Self, Module) {
        let engine = Engine::new(Config::new().epoch_interruption(true)).unwrap();
        let wasm = Wasm::from_bytes("guest.wat", include_str!("guest.wat")).unwrap();
        let module = Module::new(&engine, wasm.bytes()).unwrap();
        let mut embedder = Self {
            linker: linker(&engine).unwrap(),
            async_linker: async_linker(&engine).unwrap(),
            expected: HashMap::new(),
            engine,
            wasm,
        };
        for job in EXPORTS
            .iter()
            .flat_map(|export| (0..SEEDS).map(|seed| Job { export, seed }))
        {
            let outcome = match job.ends() {
                true => embedder.run(&mut embedder.store(job), &module, job),
                false => Err(Trap::Interrupt),
            };
            embedder.expected.insert(job, outcome);
        }
        (embedder, module)
    }

    pub fn copy_of(&self, module: &Module) -> Module {
        // SAFETY: This very engine has just made the bytes.
        unsafe { Module::deserialize(&self.engine, module.serialize().unwrap()) }.unwrap()
    }

    pub fn store(&self, job: Job) -> Store<()> {
        let mut store = Store::new(&self.engine, ());
        store.set_epoch_deadline(if job.ends() { u64::MAX / 2 } else { 2 });
        store
    }

    pub fn yielding_store(&self) -> Store<()> {
        let mut store = Store::new(&self.engine, ());
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        store
    }

    pub fn run(&self, store: &mut Store<()>, module: &Module, job: Job) -> Outcome {
        let instance = self.linker.instantiate(&mut *store, module).map_err(trap)?;
        let export = instance.get_typed_func(&mut *store, job.export).unwrap();
        export.call(store, job.seed).map_err(trap)
    }

    pub async fn run_async(&self, store: &mut Store<()>, module: &Module, job: Job) -> Outcome {
        let instance = self.async_linker.instantiate_async(&mut *store, module);
        let export = instance
            .await
            .unwrap()
            .get_typed_func(&mut *store, job.export)
            .unwrap();
        export.call_async(store, job.seed).await.map_err(trap)
    }
}

fn trap(error: wasmtime::Error) -> Trap {
    error.downcast().unwrap()
}

fn mix(caller: &mut Caller<'_, ()>) -> TypedFunc<u32, u32> {
    let export = caller.get_export("mix").unwrap();
    export.into_func().unwrap().typed(caller).unwrap()
}

fn linker(engine: &Engine) -> wasmtime::Result<Linker<()>> {
    let mut linker = Linker::new(engine);
    linker.func_wrap("host", "pause", |microseconds: u32| {
        std::thread::sleep(Duration::from_micros(microseconds.into()))
    })?;
    linker.func_wrap(
        "host",
        "call_back",
        |mut caller: Caller<'_, ()>, seed: u32| mix(&mut caller).call(caller, seed),
    )?;
    Ok(linker)
}

fn async_linker(engine: &Engine) -> wasmtime::Result<Linker<()>> {
    let mut linker = Linker::new(engine);
    linker.func_wrap_async("host", "pause", |_, (microseconds,): (u32,)| {
        Box::new(tokio::time::sleep(Duration::from_micros(
            microseconds.into(),
        )))
    })?;
    linker.func_wrap_async("host", "call_back", |mut caller, (seed,): (u32,)| {
        Box::new(async move { mix(&mut caller).call_async(caller, seed).await })
    })?;
    Ok(linker)
}
