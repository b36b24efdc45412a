//! The profiles that `/debug/pprof/` has, and its index.

use std::fmt::Write;

use wasmheat_core::event::Event;
use wasmheat_core::live::Live;
use wasmheat_profile::{Profile, ValueType};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// What is gathered while the request waits.
    Window(Event),
    /// The heap, shown by what is in use.
    Heap,
    /// The heap, shown by what has been allocated.
    Allocs,
    /// One that Go has and wasm has not, with its sample types.
    Empty(&'static [(&'static str, &'static str)]),
}

const CONTENTION: &[(&str, &str)] = &[("contentions", "count"), ("delay", "nanoseconds")];
const ALWAYS_EMPTY: &str = "Always empty. It is here for scrapers that ask for it.";

const PROFILES: [(&str, Kind, &str); 9] = [
    (
        "profile",
        Kind::Window(Event::Cpu),
        "CPU time, over the next 30 seconds or seconds=N.",
    ),
    (
        "wall",
        Kind::Window(Event::Wall),
        "Time that passes, waiting included, over the next 30 seconds or seconds=N.",
    ),
    (
        "fuel",
        Kind::Window(Event::Fuel),
        "Fuel that is burnt, over the next 30 seconds or seconds=N.",
    ),
    (
        "calls",
        Kind::Window(Event::Calls),
        "Calls and their time, over the next 30 seconds or seconds=N.",
    ),
    (
        "heap",
        Kind::Heap,
        "Memory in use. With seconds=N, how it changes in that time.",
    ),
    (
        "allocs",
        Kind::Allocs,
        "All that has been allocated. With seconds=N, what is allocated in that time.",
    ),
    ("block", Kind::Empty(CONTENTION), ALWAYS_EMPTY),
    ("mutex", Kind::Empty(CONTENTION), ALWAYS_EMPTY),
    (
        "goroutine",
        Kind::Empty(&[("goroutine", "count")]),
        ALWAYS_EMPTY,
    ),
];

pub(super) fn find(name: &str) -> Option<Kind> {
    PROFILES
        .iter()
        .find(|(known, ..)| *known == name)
        .map(|(_, kind, _)| *kind)
}

pub(super) fn empty(types: &[(&str, &str)]) -> Profile {
    let types = types
        .iter()
        .map(|(name, unit)| ValueType::new(*name, *unit));
    let mut profile = Profile::new(types.collect());
    profile.period = Some((profile.sample_types()[0].clone(), 1));
    profile.start_time = Some(std::time::SystemTime::now());
    profile
}

/// All of its text is our own.
pub(super) fn index(live: &dyn Live) -> String {
    let mut page = String::from(
        "<!doctype html><meta charset=utf-8><meta name=color-scheme content='light dark'>\
         <title>/debug/pprof/</title><style>body{font:15px/1.5 system-ui;margin:2em}\
         td,th{padding:.25em .8em;text-align:left}td:first-child{text-align:right}</style>\
         <h1>/debug/pprof/</h1><table><tr><th>Stacks<th>Profile<th><th>Description\n",
    );
    for (name, kind, description) in PROFILES {
        let count = match kind {
            Kind::Window(event) => live.stack_count(event),
            Kind::Heap | Kind::Allocs => live.stack_count(Event::Heap),
            Kind::Empty(_) => Ok(0),
        };
        let _ = match count {
            Ok(count) => writeln!(
                page,
                "<tr><td>{count}<td><a href='{name}'>{name}</a>\
                 <td><a href='{name}?format=full'>download</a><td>{description}"
            ),
            Err(why) => writeln!(
                page,
                "<tr><td>–<td>{name}<td><td>{description} <i>Off: {why}.</i>"
            ),
        };
    }
    page + "<tr><td><td><a href='cmdline'>cmdline</a><td><td>The guest's command line.\n\
        <tr><td><td><a href='symbol'>symbol</a><td><td>The functions at addresses of profiles, or at offsets in the module.\n</table>"
}
