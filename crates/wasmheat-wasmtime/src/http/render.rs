//! A profile in the shape that a request asks for.

use std::io;
use std::time::Duration;

use wasmheat_profile::{Format, Profile, printable};
use wasmheat_report::{Finder, Grouping, Top, write_html};

use super::addresses::Addresses;
use super::export::Export;
use super::query::{Query, Shape};
use super::routes::Kind;

const TEXT_ROWS: usize = 100;
/// Those of Go's heap, in its order. Alloy fails on a sample of `allocs` that has more values.
const GO_HEAP_TYPES: [&str; 4] = [
    "alloc_objects",
    "alloc_space",
    "inuse_objects",
    "inuse_space",
];

/// Chooses the sample type that viewers show first.
pub(super) fn shown_as(mut profile: Profile, kind: Kind) -> Profile {
    let column = match kind {
        Kind::Heap => profile.sample_type("inuse_space"),
        Kind::Allocs => profile.sample_type("alloc_space"),
        Kind::Window(_) | Kind::Empty(_) => None,
    };
    profile.set_default_sample_type(column.unwrap_or(profile.default_sample_type()));
    profile
}

pub(super) fn for_scrapers(
    mut profile: Profile,
    kind: Kind,
    query: &Query,
    addresses: &mut Addresses,
) -> Profile {
    if matches!(kind, Kind::Allocs) {
        profile = with_go_types(profile);
    }
    if matches!(kind, Kind::Heap | Kind::Allocs) && query.window.is_none() {
        // Servers file a profile under its time, and Parca adds up all that have a duration.
        profile.start_time = Some(std::time::SystemTime::now());
        profile.duration = Duration::ZERO;
    }
    let export = Export::new(profile);
    export.copy(&export.samples(), addresses)
}

/// A type that could not be measured stays out, as zeros would be wrong. If that is all four, the
/// growth of memory is the one that is left.
fn with_go_types(profile: Profile) -> Profile {
    let columns = GO_HEAP_TYPES.map(|name| profile.sample_type(name));
    let columns = Vec::from_iter(columns.into_iter().flatten());
    if columns.is_empty() {
        return profile;
    }
    let types = columns.iter().map(|it| profile.sample_types()[*it].clone());
    profile.with_values(types.collect(), |values, kept| {
        (kept.iter_mut().zip(&columns)).for_each(|(kept, column)| *kept = values[*column]);
    })
}

pub(super) fn bytes(profile: &Profile, shape: Shape) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    match shape {
        Shape::Pprof | Shape::Full => profile.write(Format::Pprof, &mut body)?,
        Shape::Folded => profile.write(Format::Collapsed, &mut body)?,
        // Whoever can reach the listener need not be allowed to read the source.
        Shape::Html => write_html(profile, &Finder::default(), &mut body)?,
        Shape::Text => {
            let top = Top::new(profile, profile.default_sample_type(), Grouping::Function);
            let notes = profile.notes.iter();
            let notes = notes.map(|note| format!("warning: {}\n", printable(note)));
            body = (top.render(TEXT_ROWS, None, None) + &String::from_iter(notes)).into_bytes();
        }
    }
    Ok(body)
}
