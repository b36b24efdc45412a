//! Profiles, feedback counters, and the manifest and counters of an instrumented module.
//!
//! An input is two JSON texts with a line break between them. The second is also the counters.

#![no_main]

use std::sync::LazyLock;

use serde_json::{from_slice, to_vec};
use wasm_encoder::{CustomSection, Module};
use wasmheat_rewrite::pgo::{Error, FeedbackCounters, Instrumentation, Optimizer, Profile};

static MODULE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = r#"(module (table funcref (elem $half $same))
      (func $half (param i32) (result i32)
        (if (local.get 0) (then (return (i32.shr_u (local.get 0) (i32.const 1))))) (i32.const 0))
      (func $same (param i32) (result i32)
        (block (block (br_table 0 1 (local.get 0))) (return (call $half (i32.const 9)))) (local.get 0))
      (func (export "run") (param i32)
        (loop (br_if 0 (local.tee 0 (call_indirect (param i32) (result i32) (local.get 0) (local.get 0)))))))"#;
    wat::parse_str(text).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut texts = bytes.splitn(2, |&byte| byte == b'\n');
    let (first, second) = (texts.next().unwrap(), texts.next().unwrap_or_default());
    let counter = |index: usize| {
        let word = second.get(index.checked_mul(8)?..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    };
    let globals = || {
        let mut indices = 0..;
        move |_: &str| counter(indices.next()?)
    };

    let mut module = Module::new();
    let (name, data) = ("wasmheat.pgo".into(), first.into());
    module.section(&CustomSection { name, data });
    let instrumentation = Instrumentation::find(module.as_slice()).ok().flatten();
    let counted = instrumentation.and_then(|it| it.read(|_, index| counter(index as usize)).ok());
    let profiles = [
        from_slice(first).ok(),
        from_slice(second).ok(),
        Profile::from_three_globals(globals()).ok(),
        counted,
    ];
    check_profiles(profiles.into_iter().flatten());

    let feedback = [
        from_slice(first).ok(),
        from_slice(second).ok(),
        FeedbackCounters::from_instance(globals()).ok(),
    ];
    check_feedback(feedback.into_iter().flatten());
});

fn check_profiles(profiles: impl Iterator<Item = Profile>) {
    let mut sum = Profile::default();
    for profile in profiles {
        let before = sum.clone();
        match sum.merge(&profile) {
            Ok(()) => {
                let calls = (before.indirect_calls()).saturating_add(profile.indirect_calls());
                assert_eq!(sum.indirect_calls(), calls);
                assert_eq!(sum.is_empty(), before.is_empty() && profile.is_empty());
            }
            Err(_) => assert_eq!(sum, before),
        }
        for profile in [&profile, &sum] {
            assert_eq!(
                from_slice::<Profile>(&to_vec(profile).unwrap()).unwrap(),
                *profile
            );
        }
        if !profile.is_empty() {
            let outcome = Optimizer::new().optimize(&profile, &MODULE);
            assert!(
                matches!(outcome, Ok(_) | Err(Error::OtherModule(_))),
                "{outcome:?}"
            );
        }
    }
}

fn check_feedback(all: impl Iterator<Item = FeedbackCounters>) {
    let mut sum: Option<FeedbackCounters> = None;
    for counters in all {
        let written = to_vec(&counters).unwrap();
        assert_eq!(from_slice::<FeedbackCounters>(&written).unwrap(), counters);
        assert!((counters.sum().correct_ratio()).is_none_or(|it| (0.0..=1.0).contains(&it)));
        let sum = sum.get_or_insert_with(|| counters.clone());
        let before = sum.sum().total();
        let added = sum.merge(&counters).map_or(0, |()| counters.sum().total());
        assert_eq!(sum.sum().total(), before.saturating_add(added));
    }
}
