//! A history follows its samples through files and filters.

use std::time::Duration;

use wasmheat_profile::{Format, Profile, Slice};

use crate::{collapsed, example, written};

/// The first slice has one sample of each stack, and the second has the rest.
fn with_history() -> Profile {
    let mut profile = example();
    let [mut first, mut second] = [100, 250].map(|it| Slice::new(Duration::from_millis(it)));
    (first.live_bytes, second.linear_memory) = (Some(0), Some(65536));
    for sample in profile.samples() {
        first.add_sample(sample.stack, sample.labels, &[1, 1000]);
        second.add_sample(
            sample.stack,
            sample.labels,
            &[sample.values[0] - 1, sample.values[1] - 1000],
        );
    }
    profile.history = vec![first, second];
    profile
}

fn counts(profile: &Profile) -> Vec<i64> {
    assert!(profile.history_adds_up());
    let sum = |slice: &Slice| slice.samples().map(|it| it.values[0]).sum();
    profile.history.iter().map(sum).collect()
}

#[test]
fn it_survives_pprof_and_leaves_the_samples_as_they_are() {
    let read = Profile::from_bytes(&written(&with_history(), Format::Pprof)).unwrap();
    assert_eq!(
        (counts(&read), collapsed(&read)),
        (vec![3, 4], collapsed(&example()))
    );
    let levels = read
        .history
        .iter()
        .map(|it| (it.end.as_millis(), it.live_bytes, it.linear_memory));
    assert_eq!(
        Vec::from_iter(levels),
        [(100, Some(0), None), (250, None, Some(65536))]
    );
}

#[test]
fn filters_apply_to_it_and_a_sum_has_none() {
    let mut profile = with_history();
    assert_eq!(
        counts(&profile.with_frames("rest", |it| it.function.name == "main")),
        [3, 4]
    );
    profile.retain_labelled(|labels| !labels.is_empty());
    assert_eq!(counts(&profile), [2, 4]);
    profile.focus(|function| function.name.starts_with("a;b"));
    assert_eq!(counts(&profile), [1, 3]);
    profile.merge(&with_history()).unwrap();
    assert!(profile.history.is_empty());
}

#[test]
fn one_that_does_not_add_up_is_dropped_with_a_note() {
    let mut profile = with_history();
    let (stack, labels) = profile
        .samples()
        .next()
        .map(|it| (it.stack, it.labels))
        .unwrap();
    profile.history[0].add_sample(stack, labels, &[5, 0]);
    let read = Profile::from_bytes(&written(&profile, Format::Pprof)).unwrap();
    assert!(read.history.is_empty() && read.total(0) == 7);
    assert!(
        read.notes.iter().any(|note| note.contains("history")),
        "{:?}",
        read.notes
    );
}
