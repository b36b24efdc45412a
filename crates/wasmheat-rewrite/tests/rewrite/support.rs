use wasm_encoder::{CodeSection, Function, FunctionSection, Module, TypeSection, ValType};
use wasmheat_rewrite::pgo::{
    Instrumentation, Instrumenter, Objective, Optimized, Optimizer, Profile, Storage, Strategy,
};
use wasmheat_rewrite::probes::{self, Costs, Limits, Measure};
use wasmheat_rewrite::{Error, heap};
use wasmparser::{Operator, Validator, WasmFeatures};

struct OneEach;

impl Costs for OneEach {
    fn of(&self, _: &Operator<'_>) -> (u64, u64) {
        (1, 0)
    }
}

pub fn assemble(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

/// A module of one function, with no parameters or results.
pub fn module_of(locals: u32, instructions: &[&[u8]]) -> Vec<u8> {
    let mut function = Function::new([(locals, ValType::I32)]);
    function.raw(instructions.concat()).instructions().end();
    let (mut types, mut module) = (TypeSection::new(), Module::new());
    types.ty().function([], []);
    module
        .section(&types)
        .section(FunctionSection::new().function(0))
        .section(CodeSection::new().function(&function));
    module.finish()
}

pub fn valid(wasm: Vec<u8>) -> Vec<u8> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    validator.validate_all(&wasm).unwrap();
    wasm
}

pub fn with_fuel(wasm: &[u8]) -> Result<Vec<u8>, Error> {
    with_probes(wasm, Measure::Fuel(&OneEach))
}

pub fn with_timing(wasm: &[u8]) -> Result<Vec<u8>, Error> {
    with_probes(
        wasm,
        Measure::Time {
            threshold: None,
            pauses: true,
        },
    )
}

fn with_probes(wasm: &[u8], measure: Measure<'_>) -> Result<Vec<u8>, Error> {
    let (rewritten, _) = probes::instrument(wasm, measure, Limits::default(), 1, &|_| true)?;
    Ok(valid(rewritten.bytes))
}

pub fn with_counters(wasm: &[u8]) -> Result<Vec<u8>, Error> {
    let mut instrumenter = Instrumenter::new();
    (instrumenter.strategy(Strategy::Counters)).storage(Storage::Memory);
    instrumenter.instrument(wasm)
}

/// The error of each pass.
pub fn refusals(wasm: &[u8]) -> [Option<String>; 5] {
    let outcomes = [
        with_fuel(wasm),
        with_timing(wasm),
        heap::instrument(wasm, &[]).map(|(rewritten, _)| valid(rewritten.bytes)),
        with_counters(wasm),
        Optimizer::new().optimize(&Profile::default(), wasm),
    ];
    outcomes.map(|outcome| outcome.err().map(|error| error.to_string()))
}

/// Optimizes as if every counter had reached `count`.
pub fn optimize_all(wasm: &[u8], count: u64) -> Optimized {
    optimize_for(Objective::Speed, wasm, count)
}

pub fn optimize_for(objective: Objective, wasm: &[u8], count: u64) -> Optimized {
    let instrumentation = Instrumentation::find(&with_counters(wasm).unwrap());
    let profile = instrumentation.unwrap().unwrap().read(|_, _| Some(count));
    let mut optimizer = Optimizer::new();
    optimizer.objective(objective).max_growth(10.0).unwrap();
    optimizer
        .optimize_with_report(&profile.unwrap(), wasm)
        .unwrap()
}
