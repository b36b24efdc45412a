//! Samples and counts get their names, lines, labels and notes.

use wasmheat_core::code_map::TextOffset;
use wasmheat_core::event::Event;
use wasmheat_core::guest::GuestId;
use wasmheat_core::raw::{LabelSets, Marker, RawFrame, RawProfile};
use wasmheat_core::resolve::{Options, resolve};
use wasmheat_profile::{Label, LabelValue, Profile};

use crate::support::*;

fn sampled() -> Options {
    Options {
        frequency: Some(1000),
        host_time: true,
        ..Options::default()
    }
}

/// Each stack is innermost first, and each of its samples weighs 10.
fn raw(stacks: &[(&[RawFrame], u64)]) -> RawProfile {
    let mut raw = RawProfile::default();
    for (frames, count) in stacks {
        raw.add_stack(frames, [*count, count * 10]);
    }
    raw
}

fn resolved(raw: RawProfile, options: &Options) -> Profile {
    resolve(&raw.into(), &guests(), &LabelSets::default(), options)
}

#[test]
fn machine_code_leads_to_lines_and_a_spill_to_the_line_before() {
    let stacks = raw(&[
        (&[PARSE_FIRST, MAIN_CALLS_PARSE], 100),
        (&[PARSE_SPILL, MAIN_CALLS_PARSE], 20),
        (&[PARSE_SECOND, MAIN_CALLS_PARSE], 3),
    ]);
    let profile = resolved(stacks, &sampled());
    assert_eq!(
        column(&profile, "cpu"),
        ["main:5;parse:8 1200", "main:5;parse:9 30"]
    );
    assert_eq!(profile.notes, ["a note of this guest"]);
}

#[test]
fn what_is_not_the_guest_s_own_code_is_named_for_what_it_is() {
    let stacks = raw(&[
        (&[RawFrame::Exit, MAIN_CALLS_LOG], 1),
        (&[RawFrame::Exit, GROW_HELPER, PARSE_FIRST], 2),
        (&[PARSE_FIRST, ADAPTER], 3),
        (&[], 4),
    ]);
    assert_eq!(
        column(&resolved(stacks.clone(), &sampled()), "samples"),
        [
            "[component adapter];parse:8 3",
            "[outside the guest] 4",
            "main:6;log 1",
            "parse:8;[engine] memory_grow 2"
        ]
    );
    let guest_only = Options {
        host_time: false,
        ..sampled()
    };
    assert_eq!(resolved(stacks, &guest_only).total(0), 5);
}

#[test]
fn losses_are_counted_in_notes_and_an_unknown_guest_is_one() {
    let unknown = RawFrame::Native(GuestId(8), TextOffset(15));
    let stacks = raw(&[
        (&[RawFrame::Marker(Marker::Lost)], 1),
        (&[PARSE_FIRST, RawFrame::Marker(Marker::Truncated)], 2),
        (&[unknown], 4),
    ]);
    let profile = resolved(stacks, &sampled());
    assert_eq!(
        column(&profile, "samples"),
        ["[lost] 1", "[truncated];parse:8 2", "[unregistered code] 4"]
    );
    for note in [
        "1 of 7 samples lost their stack",
        "2 of 7 samples had too deep a stack",
        "7 samples are too few",
    ] {
        assert!(has_note(&profile, note), "{:?}", profile.notes);
    }
}

#[test]
fn a_hidden_function_gives_its_caller_its_fuel_but_not_its_calls() {
    let wasm = &guests()[&ID].wasm;
    let [main, parse] = [1, 2].map(|function| RawFrame::Wasm(ID, instruction(wasm, function, 0)));
    let mut options = Options {
        event: Event::Fuel,
        ..Options::default()
    };
    options.filter.skip.push("parse".to_owned());
    let profile = resolved(raw(&[(&[main], 1), (&[parse, main], 5)]), &options);
    assert_eq!(column(&profile, "calls"), ["main:5 1"]);
    assert_eq!(column(&profile, "fuel"), ["main:5 60"]);
}

#[test]
fn a_sample_has_the_profiler_s_labels_and_those_of_its_call() {
    let (sets, mut raw, mut options) = (LabelSets::default(), RawProfile::default(), sampled());
    options.labels.insert("host".to_owned(), "a".to_owned());
    for (route, count) in [("/x", 1), ("/y", 2), ("/x", 4)] {
        let node = raw.stack(Some(sets.intern(None, &[("route", route)])), &[PARSE_FIRST]);
        raw.add(node, [count, count]);
    }
    let profile = resolve(&raw.into(), &guests(), &sets, &options);
    let samples = (profile.samples()).map(|it| (profile.labels(it.labels).to_vec(), it.values[0]));
    let label = |key, text: &str| Label::new(key, LabelValue::Text(text.to_owned()));
    let labels = |route| vec![label("host", "a"), label("route", route)];
    assert_eq!(
        Vec::from_iter(samples),
        [(labels("/x"), 5), (labels("/y"), 2)]
    );
}

#[test]
fn a_window_has_only_what_came_after_its_start() {
    let mut stacks = raw(&[
        (&[PARSE_FIRST, MAIN_CALLS_PARSE], 5),
        (&[MAIN_CALLS_LOG], 1),
    ]);
    let earlier = stacks.clone();
    stacks.add_stack(&[PARSE_FIRST, MAIN_CALLS_PARSE], [2, 20]);
    stacks.add_stack(&[PARSE_SECOND], [3, 30]);
    let window = stacks.since(&earlier, None);
    assert_eq!(window.nodes().count(), 3);
    assert_eq!(
        column(&resolved(window, &sampled()), "samples"),
        ["main:5;parse:8 2", "parse:9 3"]
    );
}
