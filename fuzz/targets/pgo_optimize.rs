//! Generated files, optimized by made-up profiles and settings.

#![no_main]

mod generated;
#[path = "../../crates/wasmheat/tests/library/pgo/generate.rs"]
mod programs;
#[path = "../../crates/wasmheat/tests/library/pgo/shapes.rs"]
mod shapes;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arbitrary::{Result, Unstructured};
use wasmheat_rewrite::pgo::{
    Action, Instrumentation, Instrumenter, Objective, Optimizer, Pass, Profile, Storage, Strategy,
};
use wasmparser::Parser;

/// So many runs in a row with nothing inlined mean that the optimizer is not being reached.
const MAX_IDLE_RUNS: u32 = 20_000;
static IDLE_RUNS: AtomicU32 = AtomicU32::new(0);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (mut optimizer, growth) = optimizer(input)?;
    let (has_feedback, counts): (bool, [u8; 61]) = input.arbitrary()?;
    let seed = input.arbitrary()?;
    let wasm = match input.int_in_range(0..=15)? {
        0 => wat::parse_str(programs::program(seed, input.arbitrary()?)).unwrap(),
        1 => wat::parse_str(programs::legacy_program(seed)).unwrap(),
        2..=4 => wat::parse_str(input.choose(&shapes::ALL)?(seed)).unwrap(),
        _ => generated::file(input)?,
    };
    let Some(profile) = made_up_profile(&wasm, &counts) else {
        return Ok(());
    };
    optimizer.emit_feedback_counters(has_feedback && !Parser::is_component(&wasm));
    let optimized = optimizer.optimize_with_report(&profile, &wasm).unwrap();
    generated::validate(&optimized.wasm).unwrap();
    if !Parser::is_component(&wasm) {
        let old = optimized.old_code_size as f64;
        assert!(optimized.new_code_size as f64 <= old + (old * growth).max(1024.0));
    }
    match (optimized.decisions.iter()).any(|decision| decision.action == Action::Inlined) {
        true => IDLE_RUNS.store(0, Relaxed),
        false => assert!(IDLE_RUNS.fetch_add(1, Relaxed) < MAX_IDLE_RUNS),
    }
    Ok(())
}

/// With the growth that it allows.
fn optimizer(input: &mut Unstructured<'_>) -> Result<(Optimizer, f64)> {
    let mut optimizer = Optimizer::new();
    let growth = *input.choose(&[4.0, 0.1, 0.0, 30.0])?;
    optimizer.max_growth(growth).unwrap();
    (optimizer.min_ratio(*input.choose(&[0.0, 0.5, 0.9, 1.0])?)).unwrap();
    optimizer
        .objective(*input.choose(&[Objective::Speed, Objective::Fuel])?)
        .min_total_calls(*input.choose(&[0, 1, 1000, u64::MAX])?)
        .max_targets(*input.choose(&[8, 1, 0, usize::MAX])?)
        .max_inline_depth(*input.choose(&[8, 1, 0, usize::MAX])?)
        .fuel(*input.choose(&[None, None, Some(3), Some(0)])?)
        .allow_table_exports(input.arbitrary()?);
    for &pass in Pass::ALL {
        if input.int_in_range(0..=7)? == 7 {
            optimizer.skip(pass);
        }
    }
    Ok((optimizer, growth))
}

/// Small counters are often the index of a function in a table. `None` if there is no module.
fn made_up_profile(wasm: &[u8], counts: &[u8]) -> Option<Profile> {
    let mut instrumenter = Instrumenter::new();
    (instrumenter.strategy(Strategy::Counters)).storage(Storage::Memory);
    let instrumented = instrumenter.instrument(wasm).ok()?;
    let instrumentation = Instrumentation::find(&instrumented).unwrap()?;
    let profile = instrumentation.read(|module, index| {
        let choice = counts[(module + index as usize) % counts.len()];
        Some(match choice {
            0..64 => 2000 - u64::from(choice),
            64..160 => u64::from(choice % 8),
            160..192 => 0,
            192..255 => 1 << (choice - 191),
            255 => u64::MAX,
        })
    });
    Some(profile.unwrap())
}
