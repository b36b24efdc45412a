//! The report as one page, which needs no other file and no network.

mod listings;
mod stacks;

use std::io::{self, Write};

use serde_json::json;
use wasmheat_profile::internal::write_buffered;
use wasmheat_profile::{Profile, ValueType, printable};

use self::stacks::Stacks;
use crate::{Finder, Listings, json};

const PAGE: &str = include_str!("../../page/page.html");
const STYLE: &str = include_str!("../../page/page.css");
/// Each comes after those that it imports.
const SCRIPTS: [&str; 10] = [
    include_str!("../../page/dom.js"),
    include_str!("../../page/format.js"),
    include_str!("../../page/profile.js"),
    include_str!("../../page/branches.js"),
    include_str!("../../page/rows.js"),
    include_str!("../../page/colors.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/functions.js"),
    include_str!("../../page/listing.js"),
    include_str!("../../page/main.js"),
];

/// Writes a page with a flame graph, a table of functions, and their listings.
///
/// The page holds the source lines of the profile's functions, as far as `finder` may read them.
/// `out` needs no buffer, and is flushed.
pub fn write_html(profile: &Profile, finder: &Finder, out: impl Write) -> io::Result<()> {
    write_buffered(out, |out| write(None, profile, finder, out))
}

/// Writes the same page for `new`, coloured by what has changed since `base`.
///
/// Both must have the default sample type of `new`.
pub fn write_html_diff(
    base: &Profile,
    new: &Profile,
    finder: &Finder,
    out: impl Write,
) -> io::Result<()> {
    write_buffered(out, |out| write(Some(base), new, finder, out))
}

fn write(
    base: Option<&Profile>,
    profile: &Profile,
    finder: &Finder,
    out: &mut dyn Write,
) -> io::Result<()> {
    let all = profile.sample_types();
    let in_base = |ty: &ValueType| base?.sample_types().iter().position(|other| other == ty);
    let columns =
        Vec::from_iter((0..all.len()).filter(|at| base.is_none() || in_base(&all[*at]).is_some()));
    let default = columns
        .iter()
        .position(|at| *at == profile.default_sample_type());
    let default = default.ok_or_else(|| {
        let ty = &all[profile.default_sample_type()];
        io::Error::other(format!("the base has no sample type {ty}"))
    })?;

    let mut stacks = Stacks::new(base, profile);
    let tree = stacks.encode(profile, &columns);
    let base_tree = base.map(|base| {
        stacks.encode(
            base,
            &Vec::from_iter(columns.iter().filter_map(|at| in_base(&all[*at]))),
        )
    });
    let mut listings = Listings::new(profile, finder);
    let base_notes = base.iter().flat_map(|base| &base.notes);
    let notes = (profile.notes.iter().cloned())
        .chain(base_notes.map(|note| format!("in the base, {note}")))
        .chain(listings.warnings());
    let types = columns
        .iter()
        .map(|at| json!({ "name": printable(&all[*at].name), "unit": printable(&all[*at].unit) }));
    let summary = json!({
        "title": printable(profile.title()),
        "nanoseconds": profile.duration.as_nanos() as f64,
        "notes": Vec::from_iter(notes.map(|note| printable(&note).into_owned())),
        "types": Vec::from_iter(types),
        "defaultType": default,
        "functions": stacks.functions(finder.folders.first().map(|folder| folder.as_path())),
        "frames": stacks.frames(),
    });

    let (head, body) = PAGE
        .split_once("<!-- style -->")
        .expect("the page has the mark");
    let (body, end) = body
        .split_once("<!-- scripts -->")
        .expect("the page has the mark");
    write!(out, "{head}<style>\n{STYLE}</style>{body}")?;
    write_data("summary", &json::text(&summary), out)?;
    write_data("stacks", &tree, out)?;
    base_tree.map_or(Ok(()), |tree| write_data("base-stacks", &tree, out))?;
    listings::write(&mut listings, profile, &columns, &stacks, out)?;
    writeln!(out, "<script type=\"module\">")?;
    // The modules become one, as a page from a file may not import any.
    let lines = SCRIPTS.iter().flat_map(|script| script.lines());
    for line in lines.filter(|line| !line.starts_with("import ")) {
        writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
    }
    write!(out, "</script>{end}")
}

/// `data` has no `<` in it.
fn write_data(id: &str, data: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "<script type=\"text/plain\" id=\"{id}\">{data}</script>"
    )
}
