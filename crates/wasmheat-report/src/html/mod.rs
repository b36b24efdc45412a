//! The report as one page, which needs no other file and no network.

mod base_lines;
mod listings;
mod stacks;

use std::io::{self, Write};

use serde_json::json;
use wasmheat_profile::internal::write_buffered;
use wasmheat_profile::{HeapSummary, Profile, ValueType, coverage, printable};

use self::base_lines::BaseLines;
use self::stacks::Stacks;
use crate::{Corrections, Finder, Listings, MyCode, heap, json};

const PAGE: &str = include_str!("../../page/page.html");
const STYLE: &str = include_str!("../../page/page.css");
/// Each comes after those that it imports.
const SCRIPTS: [&str; 19] = [
    include_str!("../../page/dom.js"),
    include_str!("../../page/format.js"),
    include_str!("../../page/profile.js"),
    include_str!("../../page/recording.js"),
    include_str!("../../page/measure.js"),
    include_str!("../../page/address.js"),
    include_str!("../../page/branches.js"),
    include_str!("../../page/rows.js"),
    include_str!("../../page/colors.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/functions.js"),
    include_str!("../../page/highlight.js"),
    include_str!("../../page/costs.js"),
    include_str!("../../page/pane.js"),
    include_str!("../../page/listing.js"),
    include_str!("../../page/strip.js"),
    include_str!("../../page/controls.js"),
    include_str!("../../page/splitters.js"),
    include_str!("../../page/main.js"),
];

/// A page with a flame graph, a table of functions, and their listings.
///
/// It holds the source lines of the profile's functions, as far as its finder may read them.
#[non_exhaustive]
pub struct Page<'a> {
    /// With one, the page is coloured by what has changed since. It must have the profile's default
    /// sample type.
    pub base: Option<&'a Profile>,
    /// What the user says of their code.
    pub corrections: Corrections,
    /// Whether it opens on the default sample type, even if another view of a heap says more.
    pub keeps_sample_type: bool,
    profile: &'a Profile,
    finder: &'a Finder,
}

impl<'a> Page<'a> {
    /// The page of one profile.
    pub fn new(profile: &'a Profile, finder: &'a Finder) -> Self {
        Self {
            base: None,
            corrections: Corrections::default(),
            keeps_sample_type: false,
            profile,
            finder,
        }
    }

    /// `out` needs no buffer, and is flushed.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        write_buffered(out, |out| write(self, out))
    }
}

/// Writes the [`Page`] of a profile.
pub fn write_html(profile: &Profile, finder: &Finder, out: impl Write) -> io::Result<()> {
    Page::new(profile, finder).write(out)
}

/// Writes the [`Page`] of `new`, coloured by what has changed since `base`.
pub fn write_html_diff(
    base: &Profile,
    new: &Profile,
    finder: &Finder,
    out: impl Write,
) -> io::Result<()> {
    let mut page = Page::new(new, finder);
    page.base = Some(base);
    page.write(out)
}

fn write(page: &Page<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (base, profile, finder) = (page.base, page.profile, page.finder);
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

    let heap = HeapSummary::of(profile);
    let pointer = heap.as_ref().filter(|_| base.is_none()).map(heap::pointer);
    let is_free = !page.keeps_sample_type && all[columns[default]].name == "alloc_space";
    let pointed = pointer
        .as_ref()
        .and_then(|(name, _)| profile.sample_type(name));

    let my_code = MyCode::new(profile, &page.corrections);
    let mut stacks = Stacks::new(base, profile);
    let tree = stacks.encode(&my_code, &columns);
    let base_tree = base.map(|base| {
        let in_base = Vec::from_iter(columns.iter().filter_map(|at| in_base(&all[*at])));
        stacks.encode(&MyCode::new(base, &page.corrections), &in_base)
    });
    let mut listings = Listings::new(profile, finder);
    let base_notes = base.iter().flat_map(|base| &base.notes);
    let notes = (profile.notes.iter().cloned())
        .chain(base_notes.map(|note| format!("in the base, {note}")))
        .chain(listings.warnings());
    let types = columns.iter().map(|at| {
        let ValueType { name, unit, .. } = &all[*at];
        let view = heap::VIEWS.iter().find(|it| it.0 == name);
        let lead = (base.is_none() && my_code.is_known()).then(|| my_code.hottest_function(*at));
        json!({
            "lead": lead.flatten().and_then(|key| stacks.position_of(key)),
            "name": printable(name),
            "unit": printable(unit),
            "title": view.map(|it| it.1),
            "explanation": view.map(|it| it.2),
        })
    });
    let history = profile.history.iter().filter(|_| base.is_none());
    let slices =
        history.map(|it| json!([it.end.as_nanos() as f64, it.live_bytes, it.linear_memory]));
    let folder = finder.folders.first().map(|folder| folder.as_path());
    let summary = json!({
        "title": printable(profile.title()),
        "nanoseconds": profile.duration.as_nanos() as f64,
        "notes": Vec::from_iter(notes.map(|note| printable(&note).into_owned())),
        "types": Vec::from_iter(types),
        "defaultType": pointed.filter(|_| is_free).unwrap_or(default),
        "functions": stacks.functions(folder),
        "frames": stacks.frames(),
        "labelSets": stacks.label_sets(),
        "isCoverage": base.is_none() && coverage::columns(profile).is_some(),
        // What fills a file or keeps a guest waiting is mostly a library or an import.
        "opensOnMine": !["size", "wall"].contains(&&*profile.sample_types()[profile.default_sample_type()].name),
        "myCode": my_code.is_known().then(|| my_code.describe(folder)),
        "slices": Vec::from_iter(slices),
        "heap": heap.as_ref().zip(pointer).map(|(heap, (_, finding))| json!({
            "finding": finding,
            "view": pointed,
            "totals": heap::totals(heap),
        })),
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
    let base_column = in_base(&all[columns[default]]);
    let changes = (base.zip(base_column))
        .map(|(base, column)| BaseLines::new([base, profile], [column, columns[default]], &stacks));
    listings::write(&mut listings, &my_code, &columns, &stacks, changes, out)?;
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
