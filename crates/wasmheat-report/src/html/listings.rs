//! Listings as `page/listing.js` reads them: each apart, so that only a chosen one is parsed.

use std::collections::HashSet;
use std::io::{self, Write};

use serde_json::{Value, json};
use wasmheat_profile::{LocationId, coverage, printable};

use super::base_lines::BaseLines;
use super::stacks::Stacks;
use super::write_data;
use crate::listing::{Line, Listing, Pane, Part, Row};
use crate::tally::{Cost, tally_each};
use crate::{Listings, MyCode, json};

/// How much wasm is printed, and at worst compiled, for the costliest functions.
const MAX_CODE_BYTES: usize = 400_000;
/// A listing that would pass this total has only its source, or is left out.
const MAX_LISTING_BYTES: usize = 8 << 20;
/// With less room than this, colder functions are not tried.
const MIN_LISTING_BYTES: usize = 64 << 10;
/// A function with this share of any sample type keeps its cold rows, up to the larger limit.
const HOT_SHARE: f64 = 0.005;
const WHOLE_ROWS: [usize; 2] = [80, 3000];
const CONTEXT_ROWS: usize = 5;
const LEFT_OUT: &str = "left out to keep this page small; see wasmheat annotate";

pub(super) fn write<'a>(
    listings: &mut Listings<'a>,
    my_code: &MyCode<'a>,
    columns: &[usize],
    stacks: &Stacks<'a>,
    base: Option<BaseLines<'a>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let profile = my_code.profile;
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
    // The page opens on the user's functions, with the cost of all else that they call.
    let charged = my_code.is_known().then(|| my_code.charged());
    let all = Vec::from_iter(0..profile.sample_types().len());
    let charged = (charged.as_ref()).map(|it| tally_each(it, &all, |frame| frame.key));
    let is_coverage = coverage::columns(profile).is_some();
    let functions = listings
        .functions()
        .enumerate()
        .filter_map(|(at, (key, costs))| {
            let as_mine = charged.as_ref().and_then(|it| it.get(&key));
            let heat = match as_mine {
                // Coverage has every function of every library, and is about the user's.
                Some(_) if is_coverage => 1.0,
                None if is_coverage && charged.is_some() => return None,
                _ => heat(costs).max(as_mine.map_or(0.0, |costs| heat(costs))),
            };
            Some((at, stacks.position_of(key)?, heat))
        });
    let mut functions = Vec::from_iter(functions);
    functions.sort_by(|a, b| b.2.total_cmp(&a.2));
    let mut listed = HashSet::new();
    functions.retain(|(_, on_page, _)| listed.insert(*on_page));
    let positions = Vec::from_iter(functions.iter().map(|(position, ..)| *position));
    let loaded = listings.load(&positions, MAX_CODE_BYTES, true);

    let mut room = MAX_LISTING_BYTES;
    // Most functions of a profile without lines have the same listing, which only says so.
    let mut known = indexmap::IndexMap::<String, Vec<usize>>::new();
    for (position, on_page, heat) in functions {
        if room < MIN_LISTING_BYTES {
            break;
        }
        let mut text_of = |has_instructions| {
            let mut listing = listings.listing(position, has_instructions);
            base.iter()
                .for_each(|base| base.add_to(on_page, &mut listing));
            listing_text(listing, heat >= HOT_SHARE)
        };
        let mut text = text_of(loaded.contains(&position));
        if text.len() > room && loaded.contains(&position) {
            text = text_of(false);
        }
        let bytes = if known.contains_key(&text) {
            0
        } else {
            text.len()
        };
        if let Some(rest) = room.checked_sub(bytes) {
            room = rest;
            known.entry(text).or_default().push(on_page);
        }
    }
    write_data(
        "listed",
        &json::text(&json!(Vec::from_iter(known.values()))),
        out,
    )?;
    (known.keys().enumerate())
        .try_for_each(|(at, text)| write_data(&format!("listing-{at}"), text, out))
}

fn listing_text(listing: Listing<'_>, is_hot: bool) -> String {
    let panes = [listing.source, listing.wasm, listing.machine].map(|mut pane| {
        if pane.rows.is_empty() && pane.remarks.is_empty() {
            pane.remark(LEFT_OUT);
        }
        if pane.rows.len() > WHOLE_ROWS[usize::from(is_hot)] {
            let has_cost = |line: &Line| !line.parts.is_empty() || !line.base_parts.is_empty();
            pane.shorten(has_cost, CONTEXT_ROWS);
        }
        pane_value(&pane)
    });
    json::text(&json!(panes))
}

/// A row is `[label, text, place, origin, parts, base parts]`, where a label of `null` makes a
/// heading. A part is three times its location, plus its kind.
fn pane_value(pane: &Pane) -> Value {
    let numbers = |parts: &[(LocationId, Part)]| {
        Vec::from_iter(
            parts
                .iter()
                .map(|(id, part)| 3 * id.index() + *part as usize),
        )
    };
    let rows = pane.rows.iter().map(|row| match row {
        Row::Heading(text) => json!([null, text, 0, 0, [], []]),
        Row::Gap(count, _) => json!(["⋮", format!("{count} more"), 0, 0, [], []]),
        Row::Line(line) => {
            let place =
                (line.place).map_or(0, |(file, line)| (file as u64) << 32 | u64::from(line));
            json!([
                line.label,
                line.text,
                place,
                line.origin,
                numbers(&line.parts),
                numbers(&line.base_parts)
            ])
        }
    });
    let remarks = Vec::from_iter(pane.remarks.iter().map(|remark| printable(remark)));
    json!({ "title": pane.title, "remarks": remarks, "rows": Value::from_iter(rows) })
}
