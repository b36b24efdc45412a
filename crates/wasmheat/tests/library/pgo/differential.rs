//! Generated modules behave the same instrumented and optimized, by true and by made-up profiles.
//!
//! `WASMHEAT_SEEDS=100000` tries more of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use wasmheat::pgo::{
    Action, Instrumentation, Instrumenter, Optimized, Optimizer, Pass, Profile, Storage, Strategy,
};
use wasmparser::{Validator, WasmFeatures};
use wasmtime::Trap;

use super::generate;
use super::support::{Guest, assemble, instrument};
use crate::differential::support::{self, Outcome, call_with_zeros, seeds};

type Behaviour = Vec<(Outcome, Vec<Vec<u8>>)>;

const SEEDS: u64 = 60;

/// Counters with any values. Small ones are often the index of a function in a table.
fn made_up_profile(wasm: &[u8], random: &mut Rng) -> Profile {
    let instrumented = instrument(wasm, Strategy::Counters);
    let instrumentation = Instrumentation::find(&instrumented).unwrap().unwrap();
    let profile = instrumentation.read(|_, _| {
        Some(match random.u32(..40) {
            0 => u64::MAX,
            1..8 => 0,
            8..24 => random.u64(..9),
            _ => random.u64(900..1000),
        })
    });
    profile.unwrap()
}

fn optimize(wasm: &[u8], profile: &Profile, random: &mut Rng, seed: u64) -> Optimized {
    let mut optimizer = Optimizer::new();
    optimizer
        .min_total_calls(random.u64(..3))
        .max_inline_depth(random.usize(1..5));
    optimizer.min_ratio(0.0).unwrap().max_growth(4.0).unwrap();
    optimizer
        .allow_table_exports(true)
        .emit_feedback_counters(random.u32(..8) == 0);
    for pass in [Pass::CleanUp, Pass::Inline, Pass::Devirtualize] {
        if random.u32(..6) == 0 {
            optimizer.skip(pass);
        }
    }
    let optimized = optimizer.optimize_with_report(profile, wasm);
    let optimized = optimized.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    assert!(
        optimizer.optimize(profile, wasm).unwrap() == optimized.wasm,
        "seed {seed}"
    );
    optimized
}

fn assert_no_new_proposal(old: &[u8], new: &[u8], seed: u64) {
    use WasmFeatures as F;
    let proposals = [
        F::MULTI_VALUE,
        F::TAIL_CALL,
        F::EXCEPTIONS,
        F::GC,
        F::GC.union(F::FUNCTION_REFERENCES),
        F::REFERENCE_TYPES,
        F::SIMD,
        F::MULTI_MEMORY,
        F::BULK_MEMORY,
    ];
    for proposal in proposals {
        let is_valid = |wasm| {
            Validator::new_with_features(F::all() - proposal)
                .validate_all(wasm)
                .is_ok()
        };
        assert!(
            !is_valid(old) || is_valid(new),
            "seed {seed} needs {proposal:?}"
        );
    }
}

#[derive(Default)]
struct Tally(BTreeMap<Action, u64>);

impl Tally {
    fn add(&mut self, optimized: &Optimized) {
        for decision in &optimized.decisions {
            *self.0.entry(decision.action).or_default() += 1;
        }
    }

    /// Each action must have been taken at least once for so many seeds.
    fn assert_covers(&self, actions: &[(Action, u64)]) {
        for (action, seeds_for_each) in actions {
            let count = self.0.get(action).copied().unwrap_or(0);
            let wanted = seeds(SEEDS).count() as u64 / seeds_for_each;
            assert!(count >= wanted, "too few {action:?} in {:?}", self.0);
        }
    }
}

#[test]
fn programs_full_of_calls_behave_the_same() {
    let run = |guest: &mut Guest| -> Behaviour {
        (-2..10)
            .map(|input| (guest.call("run", &[input]), guest.state()))
            .collect()
    };
    let (mut truthful, mut made_up) = (Tally::default(), Tally::default());
    for seed in seeds(SEEDS) {
        let mut random = Rng::with_seed(seed);
        let wasm = assemble(&generate::program(seed, seed % 3 > 0));
        let expected = run(&mut Guest::new(&wasm));

        let mut instrumenter = Instrumenter::new();
        match seed % 8 {
            0 => instrumenter.strategy(Strategy::ThreeGlobals),
            1 => instrumenter.strategy(Strategy::HostCalls),
            2 => instrumenter.strategy(Strategy::Counters),
            _ => instrumenter
                .strategy(Strategy::Counters)
                .storage(Storage::Memory),
        };
        let instrumented = instrumenter.instrument(&wasm).unwrap();
        let mut guest = Guest::new(&instrumented);
        assert!(run(&mut guest) == expected, "seed {seed}, instrumented");

        let profiles = [
            (guest.profile(&instrumented), &mut truthful),
            (made_up_profile(&wasm, &mut random), &mut made_up),
        ];
        for (profile, tally) in profiles {
            let optimized = optimize(&wasm, &profile, &mut random, seed);
            assert!(
                run(&mut Guest::new(&optimized.wasm)) == expected,
                "seed {seed}"
            );
            assert_no_new_proposal(&wasm, &optimized.wasm, seed);
            tally.add(&optimized);
        }
    }
    for tally in [truthful, made_up] {
        tally.assert_covers(&[
            (Action::Inlined, 1),
            (Action::Devirtualized, 1),
            (Action::InlinedEarlyExit, 6),
            (Action::Peeled, 20),
        ]);
    }
}

fn smith(seed: u64) -> Vec<u8> {
    support::generate(seed, |config| {
        config.max_table_elements = 10;
        config.max_instructions = 150;
        config.gc_enabled = seed.is_multiple_of(5);
        config.multi_value_enabled = !seed.is_multiple_of(7);
        config.exceptions_enabled = seed % 7 > 1;
    })
}

/// Calls each of the module's own exports that takes what we can make. Fails with the trap, if any,
/// that has kept it from being instantiated.
fn call_everything(wasm: &[u8]) -> Result<Behaviour, Option<Trap>> {
    let mut guest = Guest::try_new(wasm).map_err(|error| error.downcast().ok())?;
    let module = guest.instance.module(&guest.store).clone();
    let names = module.exports().map(|export| export.name());
    let calls = names
        .filter(|name| !name.starts_with("__w"))
        .filter_map(|name| {
            Some((
                call_with_zeros(&mut guest.store, guest.instance, name)?,
                Vec::new(),
            ))
        });
    let mut behaviour: Behaviour = calls.collect();
    behaviour.push((Ok(Vec::new()), guest.state()));
    Ok(behaviour)
}

#[test]
fn modules_with_every_instruction_behave_the_same() {
    let (mut tally, mut compared) = (Tally::default(), 0);
    // Many generated modules cannot be instantiated, or export nothing that can be called.
    for seed in seeds(3 * SEEDS) {
        if compared == seeds(SEEDS).count() {
            break;
        }
        let (wasm, mut random) = (smith(seed), Rng::with_seed(seed));
        let expected = call_everything(&wasm);
        let returns = |(outcome, _): &&(Outcome, _)| outcome.is_ok();
        // The last entry is the state, and no call.
        compared += usize::from(expected.iter().flatten().filter(returns).count() > 1);
        let strategy = [
            Strategy::Counters,
            Strategy::ThreeGlobals,
            Strategy::HostCalls,
        ];
        let instrumented = instrument(&wasm, strategy[random.usize(..3)]);
        assert!(
            call_everything(&instrumented) == expected,
            "seed {seed}, instrumented"
        );

        let profile = made_up_profile(&wasm, &mut random);
        let optimized = optimize(&wasm, &profile, &mut random, seed);
        assert!(call_everything(&optimized.wasm) == expected, "seed {seed}");
        assert_no_new_proposal(&wasm, &optimized.wasm, seed);
        tally.add(&optimized);
    }
    assert!(
        compared * 2 >= seeds(SEEDS).count(),
        "only {compared} modules had a call that returned"
    );
    tally.assert_covers(&[(Action::Inlined, 4), (Action::LaidOut, 1)]);
}
