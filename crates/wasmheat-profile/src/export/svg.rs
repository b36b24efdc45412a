//! A flame graph that stands alone, drawn by inferno.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use crate::{CallTree, FrameKind, Profile, Step, collapsed, printable};

/// A frame of less than this part of the whole is far narrower than a pixel.
const SMALLEST_PART: i64 = 10_000;
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="40"><text x="10" y="24">The profile has no samples.</text></svg>"#;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let column = super::unsigned_columns(profile, "a flame graph")?[0];
    let ty = &profile.sample_types()[column];
    let whole = match profile.total(column) {
        0 => return writeln!(out, "{EMPTY}"),
        i64::MAX => return Err(io::Error::other(format!("the sum of {ty} is too large"))),
        whole => whole,
    };

    let names = Vec::from_iter(profile.functions().map(|(_, at)| frame_text(&at.name)));
    let mut palette = PaletteMap::default();
    let tree = CallTree::new(profile, |frame| {
        let name = names[frame.line.function.index()].as_str();
        if let Some(color) = color_of(frame.kind) {
            palette.insert(name, color);
        }
        name
    });
    let totals = tree.sums(|own| own[column]);
    let is_drawn = |node: usize| totals[node] > whole / SMALLEST_PART;

    // What is too narrow to draw still widens its caller.
    let mut undrawn = totals.clone();
    let mut outside = whole;
    for node in (0..tree.node_count()).filter(|node| is_drawn(*node)) {
        *tree
            .parent(node)
            .map_or(&mut outside, |at| &mut undrawn[at]) -= totals[node];
    }
    let mut lines = Vec::from_iter((outside > 0).then(|| format!("[small frames] {outside}")));
    let mut stack = Vec::new();
    for step in tree.walk(|node| is_drawn(node).then_some(())) {
        match step {
            Step::Enter(node) => {
                stack.push(tree.keys()[tree.key_of(node)]);
                if undrawn[node] > 0 {
                    lines.push(format!("{} {}", stack.join(";"), undrawn[node]));
                }
            }
            Step::Leave(_) => drop(stack.pop()),
        }
    }

    let mut options = Options::default();
    options.title = xml_text(&format!("{}: {}", profile.title(), ty.name));
    options.subtitle = (!profile.notes.is_empty()).then(|| xml_text(&profile.notes.join(". ")));
    options.count_name = xml_text(if ty.unit == "count" {
        &ty.name
    } else {
        &ty.unit
    });
    options.deterministic = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    from_lines(&mut options, lines.iter().map(String::as_str), out)
}

fn color_of(kind: FrameKind) -> Option<Color> {
    let (r, g, b) = match kind {
        FrameKind::Guest | FrameKind::Inlined => return None,
        FrameKind::Interpreted => (120, 205, 150),
        FrameKind::Host => (125, 175, 240),
        FrameKind::Engine => (185, 160, 235),
        FrameKind::Marker => (190, 190, 190),
    };
    Some(Color { r, g, b })
}

/// inferno takes a name's last word for a value if it is a number, and `# ` for a comment.
fn frame_text(name: &str) -> String {
    let mut text = xml_text(&collapsed::frame_text(name));
    let is_number = |word: &str| word.chars().all(|at| at.is_ascii_digit() || at == '.');
    if let Some(space) = text.rfind(' ').filter(|at| is_number(&text[at + 1..])) {
        text.replace_range(space..=space, "\u{a0}");
    }
    match text.strip_prefix("# ").or((text == "#").then_some("")) {
        Some(rest) => format!("\u{ff03} {rest}").trim_end().to_owned(),
        None => text,
    }
}

/// XML cannot hold these two, even escaped.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
