//! Generated modules behave the same instrumented and optimized, by true and by made-up profiles.
//!
//! `WASMHEAT_SEEDS=100000` tries more of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use wasmheat::pgo::{
    Action, Instrumentation, Instrumenter, Objective, Optimized, Optimizer, Pass, Profile, Reason,
    Storage, Strategy,
};
use wasmparser::{Validator, WasmFeatures};
use wasmtime::Trap;

use super::support::{Guest, assemble, fuel_burnt, instrument, train};
use super::{generate, shapes};
use crate::differential::support::{self, Outcome, call_with_zeros, seeds};

type Behaviour = Vec<(Outcome, Vec<Vec<u8>>)>;

const SEEDS: u64 = 60;
const SHAPE_SEEDS: u64 = 30;

/// Counters with any values. Small ones are often the index of a function in a table.
pub fn made_up_profile(wasm: &[u8], random: &mut Rng) -> Profile {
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

pub fn optimize(wasm: &[u8], profile: &Profile, random: &mut Rng, seed: u64) -> Optimized {
    let mut optimizer = Optimizer::new();
    optimizer
        .min_total_calls(random.u64(..3))
        .max_inline_depth(random.usize(1..5));
    optimizer.min_ratio(0.0).unwrap().max_growth(4.0).unwrap();
    optimizer
        .allow_table_exports(true)
        .emit_feedback_counters(random.u32(..8) == 0);
    if random.u32(..4) == 0 {
        optimizer.objective(Objective::Fuel);
    }
    for pass in [
        Pass::CleanUp,
        Pass::Inline,
        Pass::Devirtualize,
        Pass::Layout,
    ] {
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

pub fn assert_no_new_proposal(old: &[u8], new: &[u8], seed: u64) {
    use WasmFeatures as F;
    let proposals = [
        F::MULTI_VALUE,
        F::TAIL_CALL,
        F::EXCEPTIONS.union(F::LEGACY_EXCEPTIONS),
        F::LEGACY_EXCEPTIONS,
        F::CUSTOM_DESCRIPTORS,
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

/// How often each action was taken, and in how many modules.
#[derive(Default)]
pub struct Tally(BTreeMap<Action, u64>, u64);

impl Tally {
    pub fn add(&mut self, optimized: &Optimized) {
        self.1 += 1;
        for decision in &optimized.decisions {
            *self.0.entry(decision.action).or_default() += 1;
        }
    }

    /// Each action must have been taken at least once for so many seeds.
    pub fn assert_covers(&self, actions: &[(Action, u64)]) {
        for (action, seeds_for_each) in actions {
            let count = self.0.get(action).copied().unwrap_or(0);
            let wanted = self.1 / seeds_for_each;
            assert!(count >= wanted, "too few {action:?} in {:?}", self.0);
        }
    }
}

fn run(guest: &mut Guest) -> Behaviour {
    let inputs = -2..10;
    inputs
        .map(|input| (guest.call("run", &[input]), guest.state()))
        .collect()
}

/// Returns what was done by the true profiles, and by the made-up ones.
fn assert_same(program: impl Fn(u64) -> String, count: u64) -> [Tally; 2] {
    let (mut truthful, mut made_up) = (Tally::default(), Tally::default());
    for seed in seeds(count) {
        let mut random = Rng::with_seed(seed);
        let wasm = assemble(&program(seed));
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
    [truthful, made_up]
}

#[test]
fn programs_full_of_calls_behave_the_same() {
    for tally in assert_same(|seed| generate::program(seed, seed % 3 > 0), SEEDS) {
        tally.assert_covers(&[
            (Action::Inlined, 1),
            (Action::Devirtualized, 1),
            (Action::InlinedEarlyExit, 6),
            (Action::Peeled, 20),
        ]);
    }
}

#[test]
fn state_machines_behave_the_same_from_every_state() {
    for tally in assert_same(shapes::state_machines, SHAPE_SEEDS) {
        tally.assert_covers(&[(Action::Threaded, 1), (Action::Inlined, 1)]);
    }
    for seed in seeds(SHAPE_SEEDS) {
        let wasm = assemble(&shapes::state_machines(seed));
        let untrained = Optimizer::new()
            .optimize(&Profile::default(), &wasm)
            .unwrap();
        assert!(
            run(&mut Guest::new(&untrained)) == run(&mut Guest::new(&wasm)),
            "seed {seed}"
        );
    }
}

#[test]
fn asyncified_programs_behave_the_same_in_every_mode() {
    let [truthful, _] = assert_same(shapes::asyncified, SHAPE_SEEDS);
    truthful.assert_covers(&[(Action::Specialized, 3)]);
}

#[test]
fn copies_and_fills_behave_the_same_up_to_their_traps() {
    for tally in assert_same(shapes::bulk, SHAPE_SEEDS) {
        tally.assert_covers(&[(Action::Expanded, 3)]);
    }
}

#[test]
fn branches_on_references_behave_the_same() {
    for tally in assert_same(shapes::casts, SHAPE_SEEDS) {
        tally.assert_covers(&[(Action::Inlined, 1)]);
        assert!(
            !tally
                .0
                .contains_key(&Action::PassedOver(Reason::Unsupported))
        );
    }
}

/// A run that traps is left out, as the counts take each block to have run to its end.
#[test]
fn optimizing_for_fuel_never_burns_more_in_training() {
    let (mut before, mut after) = (0, 0);
    for seed in seeds(SEEDS) {
        let wasm = assemble(&match shapes::ALL.get(seed as usize % 6) {
            Some(shape) => shape(seed),
            None => generate::program(seed, seed % 4 == 0),
        });
        let Some(old) = fuel_burnt(&wasm, &[3]) else {
            continue;
        };
        let mut optimizer = Optimizer::new();
        optimizer
            .objective(Objective::Fuel)
            .min_total_calls(seed % 20);
        let lean = optimizer.optimize(&train(&wasm, Strategy::Counters, &[3]), &wasm);
        let new = fuel_burnt(&lean.unwrap(), &[3]).unwrap();
        assert!(new <= old, "seed {seed}: from {old} to {new}");
        (before, after) = (before + old, after + new);
    }
    assert!(after * 10 < before * 9, "from {before} to {after}");
}

fn smith(seed: u64) -> Vec<u8> {
    support::generate(seed, |config| {
        config.max_table_elements = 10;
        config.max_instructions = 150;
        config.gc_enabled = seed.is_multiple_of(3);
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
    tally.assert_covers(&[(Action::Inlined, 4), (Action::LaidOut, 8)]);
}
