//! The summary of a profile of a file's size.

use std::fmt::Write;
use std::path::Path;

use wasmheat_profile::size::{NEVER_RAN, Part};
use wasmheat_profile::{FrameKind, Profile};

use crate::table::Table;
use crate::tally::Grouping;
use crate::top::{Order, Top, heading};
use crate::units::{format_share, format_value};

const ROWS: usize = 10;

/// The file's parts, and its largest packages and functions. `column` has the size.
pub(crate) fn summary(
    profile: &Profile,
    column: usize,
    width: Option<usize>,
    folder: Option<&Path>,
) -> String {
    let mut functions = Top::new(profile, column, Grouping::Function);
    let mut parts = Table::new(&["size", "%", "part", ""]);
    for name in Part::ALL.map(Part::name) {
        if let Some(row) = functions.rows.iter().find(|row| row.name == name) {
            let share = format_share(row.total, profile.total(column));
            parts.push(vec![format_value(row.total, "bytes"), share], name, "");
        }
    }
    let mut text = format!("\n{}{}", heading(profile, column), parts.render(width));

    let markers = profile.locations().flat_map(|(_, it)| profile.frames(it));
    let markers = markers.filter(|frame| frame.kind == FrameKind::Marker);
    let markers = std::collections::HashSet::<&str>::from_iter(markers.map(|it| it.key.name));
    let table = |mut top: Top<'_>| {
        top.rows.retain(|row| !markers.contains(row.name));
        top.table(ROWS, width, folder)
    };
    let packages = |column| table(Top::new(profile, column, Grouping::Package));
    functions.sort(Order::Total);
    let _ = write!(text, "\n{}\n{}", packages(column), table(functions));
    if let Some(column) = profile.sample_type(NEVER_RAN) {
        let _ = write!(text, "\n{}{}", heading(profile, column), packages(column));
    }
    text
}
