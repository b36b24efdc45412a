//! Coverage. A line of a `.wat` file is a source line, so each count can be read off the text.

use std::collections::BTreeMap;

use wasmheat::profile::LabelValue;
use wasmheat::{Event, Profile, Profiler, Sampler, Wasm};

use crate::support::Guest;

/// `;; N` says how often a line runs in `run(10)`, and what follows how its branch goes.
const TEXT: &str = r#"(module
  (func $never                                              ;; 0
    (drop (i32.const 1)))                                   ;; 0
  (func $pick (param $n i32)                                ;; 10
    (block $done
      (block $other
        (block $one
          (block $zero
            (br_table $zero $one $zero $other (local.get $n)))  ;; 10 2 1 7
          (drop (i32.const 0)))                             ;; 2
        (drop (i32.const 1))                                ;; 3
        (br $done))                                         ;; 3
      (drop (i32.const 2))))                                ;; 7
  (func (export "run") (param $n i32)                       ;; 1
    (loop $next
      (local.set $n (i32.sub (local.get $n) (i32.const 1))) ;; 10
      (call $pick (local.get $n))                           ;; 10
      (if (i32.gt_u (local.get $n) (i32.const 100))         ;; 10 0 10
        (then
          (call $never)))                                   ;; 0
      (br_if $next (local.get $n)))                         ;; 10 1 9
    (return)                                                ;; 1
    (drop (i32.const 3))))"#;

fn guest() -> Guest {
    Guest::new(Profiler::builder().event(Event::Coverage), TEXT)
}

/// By line: its runs, and then the arms of its branch.
fn counts(profile: &Profile) -> BTreeMap<u32, Vec<i64>> {
    let mut lines = BTreeMap::<_, Vec<i64>>::new();
    for sample in profile.samples() {
        let line = profile.location(profile.stack(sample.stack).location).lines[0].line;
        let arm = profile
            .labels(sample.labels)
            .iter()
            .find(|it| it.key == "arm");
        let (position, value) = match arm.map(|it| &it.value) {
            Some(LabelValue::Number(arm, _)) => (*arm as usize, sample.values[1]),
            _ => (0, sample.values[2]),
        };
        let counts = lines.entry(line).or_default();
        counts.resize(counts.len().max(position + 1), 0);
        counts[position] += value;
    }
    lines
}

fn expected(times: i64) -> BTreeMap<u32, Vec<i64>> {
    let lines = (1..).zip(TEXT.lines()).filter_map(|(number, line)| {
        let counts = line.split_once(";;")?.1.split_whitespace();
        Some((
            number,
            counts
                .map(|it| times * it.parse::<i64>().unwrap())
                .collect(),
        ))
    });
    lines.collect()
}

#[test]
fn each_line_and_arm_has_its_count_and_dead_code_has_none() {
    let (result, profile) = guest().profile_once(10);
    result.unwrap();
    assert_eq!(counts(&profile), expected(1));
    assert_eq!((profile.total(0), &profile.notes[..]), (11, &[][..]));
}

#[test]
fn what_never_ran_survives_storing_and_merging() {
    let mut bytes = Vec::new();
    let (_, profile) = guest().profile_once(10);
    (profile.write(wasmheat::profile::Format::Pprof, &mut bytes)).unwrap();
    let mut sum = Profile::from_bytes(&bytes).unwrap();
    sum.merge(&profile).unwrap();
    assert_eq!(counts(&sum), expected(2));
}

#[test]
fn a_recording_has_all_stores_and_nothing_from_before_its_start() {
    let guest = guest();
    let (mut early, run) = guest.instantiate();
    let mut call_early = || {
        guest
            .profiler
            .observe(&mut early, |store| run.call(store, 10))
    };
    call_early().unwrap().unwrap();
    guest.profiler.start().unwrap();
    call_early().unwrap().unwrap();
    for _ in 0..2 {
        let (mut store, run) = guest.instantiate();
        let result = guest
            .profiler
            .observe(&mut store, |store| run.call(store, 10));
        result.unwrap().unwrap();
    }
    assert_eq!(counts(&guest.profiler.stop().unwrap()), expected(3));
}

#[test]
fn guests_of_one_store_keep_their_own_counters_and_an_idle_one_is_left_out() {
    let guest = guest();
    let compile = |name| {
        let wasm = Wasm::from_bytes(name, TEXT).unwrap();
        (guest.profiler.compile_module(guest.module.engine(), &wasm)).unwrap()
    };
    let (twin, _idle) = (compile("twin.wat"), compile("idle.wat"));
    let work = |store: &mut wasmtime::Store<()>| {
        for module in [&guest.module, &twin, &twin] {
            let instance = guest.linker.instantiate(&mut *store, module).unwrap();
            crate::support::entry(instance, store)
                .call(&mut *store, 10)
                .unwrap();
        }
    };
    let ((), profile) = guest.profiler.profile(&mut guest.store(), work).unwrap();
    let mut calls = BTreeMap::new();
    for sample in profile.samples() {
        let mapping = profile
            .location(profile.stack(sample.stack).location)
            .mapping;
        *calls
            .entry(&*profile.mapping(mapping.unwrap()).path)
            .or_insert(0) += sample.values[0];
    }
    assert_eq!(calls, BTreeMap::from([("test.wat", 11), ("twin.wat", 22)]));
}

#[test]
fn it_goes_with_no_sampler_and_no_heap() {
    let builder = || Profiler::builder().event(Event::Coverage);
    for (builder, cause) in [
        (builder().sampler(Sampler::Epoch), "takes no sampler"),
        (builder().with_heap(), "beside coverage"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
