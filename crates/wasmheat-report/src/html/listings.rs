//! Listings as `page/listing.js` reads them: each apart, so that only a chosen one is parsed.

use std::collections::HashSet;
use std::io::{self, Write};

use serde_json::{Value, json};
use wasmheat_profile::{Profile, printable};

use super::stacks::Stacks;
use super::write_data;
use crate::listing::{Pane, Row};
use crate::tally::Cost;
use crate::{Listings, json};

/// How much wasm is printed, and at worst compiled, for the costliest functions.
const MAX_CODE_BYTES: usize = 400_000;
/// After this much, colder functions get no listing.
const MAX_LISTING_BYTES: usize = 8 << 20;
/// A function with this share of any sample type keeps its cold rows, up to the larger limit.
const HOT_SHARE: f64 = 0.005;
const WHOLE_ROWS: [usize; 2] = [80, 3000];
const CONTEXT_ROWS: usize = 5;
const LEFT_OUT: &str = "left out to keep this page small; see wasmheat annotate";

pub(super) fn write<'a>(
    listings: &mut Listings<'a>,
    profile: &Profile,
    columns: &[usize],
    stacks: &Stacks<'a>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let wholes = Vec::from_iter(
        columns
            .iter()
            .map(|at| (profile.total(*at) as f64).abs().max(1.0)),
    );
    let heat = |costs: &[Cost]| {
        // A caller matters less than a function that does the same work itself.
        let size = |cost: Cost| (cost.own as f64).abs() + (cost.total as f64).abs() / 20.0;
        let shares = (columns.iter().zip(&wholes)).map(|(at, whole)| size(costs[*at]) / whole);
        shares.fold(0.0, f64::max)
    };
    let functions = listings.functions().enumerate();
    let mut functions = Vec::from_iter(
        functions
            .filter_map(|(at, (key, costs))| Some((at, stacks.position_of(key)?, heat(costs)))),
    );
    functions.sort_by(|a, b| b.2.total_cmp(&a.2));
    let mut listed = HashSet::new();
    functions.retain(|(_, on_page, _)| listed.insert(*on_page));
    let positions = Vec::from_iter(functions.iter().map(|(position, ..)| *position));
    let loaded = listings.load(&positions, MAX_CODE_BYTES, true);

    let mut bytes = 0;
    // Most functions of a profile without lines have the same listing, which only says so.
    let mut known = indexmap::IndexMap::<String, Vec<usize>>::new();
    for (rank, (position, on_page, heat)) in functions.into_iter().enumerate() {
        if bytes > MAX_LISTING_BYTES {
            break;
        }
        let listing = listings.listing(position, rank < loaded);
        let panes = [listing.source, listing.wasm, listing.machine].map(|mut pane| {
            if pane.rows.is_empty() && pane.remarks.is_empty() {
                pane.remark(LEFT_OUT);
            }
            if pane.rows.len() > WHOLE_ROWS[usize::from(heat >= HOT_SHARE)] {
                pane.shorten(
                    |costs| costs.iter().any(|at| *at != Cost::default()),
                    CONTEXT_ROWS,
                );
            }
            pane_value(&pane, columns)
        });
        let text = json::text(&json!(panes));
        bytes += if known.contains_key(&text) {
            0
        } else {
            text.len()
        };
        known.entry(text).or_default().push(on_page);
    }
    write_data(
        "listed",
        &json::text(&json!(Vec::from_iter(known.values()))),
        out,
    )?;
    (known.keys().enumerate())
        .try_for_each(|(at, text)| write_data(&format!("listing-{at}"), text, out))
}

/// A row is `[label, text, place, origin, costs]`, where a label of `null` makes a heading.
fn pane_value(pane: &Pane, columns: &[usize]) -> Value {
    let pairs = |costs: &[Cost]| {
        let costs = columns.iter().filter_map(|at| costs.get(*at));
        Vec::from_iter(costs.flat_map(|cost| [cost.own, cost.total]))
    };
    let rows = pane.rows.iter().map(|row| match row {
        Row::Heading(text) => json!([null, text, 0, 0, []]),
        Row::Gap(count, costs) => json!(["⋮", format!("{count} more"), 0, 0, pairs(costs)]),
        Row::Line(line) => {
            let place =
                (line.place).map_or(0, |(file, line)| (file as u64) << 32 | u64::from(line));
            json!([
                line.label,
                line.text,
                place,
                line.origin,
                pairs(&line.costs)
            ])
        }
    });
    let remarks = Vec::from_iter(pane.remarks.iter().map(|remark| printable(remark)));
    json!({ "title": pane.title, "remarks": remarks, "rows": Value::from_iter(rows) })
}
