//! Readings of a long recording become a bounded number of slices, and lose nothing.

use std::time::Duration;

use wasmheat_core::history::History;
use wasmheat_core::raw::{LabelSets, RawProfile};
use wasmheat_core::resolve::{Options, Recorded, resolve};

use crate::support::*;

#[test]
fn a_day_has_as_few_slices_as_a_second_and_its_spike_stays_in_place() {
    const DAY: Duration = Duration::from_secs(86_400);
    const SPIKE: Duration = Duration::from_secs(50_000);
    let (mut raw, mut history) = (RawProfile::default(), History::default());
    let (mut now, mut readings) = (Duration::ZERO, 0);
    while now < DAY {
        let step = history.interval();
        raw.add_stack(
            &[PARSE_FIRST, MAIN_CALLS_PARSE],
            [1, step.as_nanos() as u64],
        );
        if (now..now + step).contains(&SPIKE) {
            raw.add_stack(&[PARSE_SECOND, MAIN_CALLS_PARSE], [1000, 0]);
        }
        (now, readings) = (now + step, readings + 1);
        history.add(now, &raw.clone().into(), None);
    }
    let mut recorded = Recorded::from(raw);
    history.finish(now, &mut recorded, None);
    let profile = resolve(
        &recorded,
        &guests(),
        &LabelSets::default(),
        &Options::default(),
    );

    assert!(
        (80..=161).contains(&profile.history.len()) && readings < 2000,
        "{readings}"
    );
    assert!(profile.history_adds_up());
    let mut start = Duration::ZERO;
    for slice in &profile.history {
        let time: i64 = slice.samples().map(|it| it.values[1]).sum();
        assert_eq!(time as u128, (slice.end - start).as_nanos());
        let has_spike = slice.samples().any(|it| it.values[0] == 1000);
        assert_eq!(has_spike, (start..slice.end).contains(&SPIKE));
        assert!(slice.end - start < DAY / 40);
        start = slice.end;
    }
}

#[test]
fn a_reading_after_the_end_leaves_the_slices_in_order() {
    let (mut raw, mut history) = (RawProfile::default(), History::default());
    for second in [1, 3] {
        raw.add_stack(&[PARSE_FIRST], [1, 1]);
        history.add(Duration::from_secs(second), &raw.clone().into(), None);
    }
    let mut recorded = Recorded::from(raw);
    history.finish(Duration::from_secs(2), &mut recorded, None);
    let profile = resolve(
        &recorded,
        &guests(),
        &LabelSets::default(),
        &Options::default(),
    );
    let ends = profile.history.iter().map(|slice| slice.end.as_secs());
    assert_eq!(Vec::from_iter(ends), [1, 2, 2]);
}
