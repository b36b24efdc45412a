//! A flame graph that stands alone, drawn by inferno.

use std::cmp::Ordering;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use crate::tree::{CallTree, Step};
use crate::{FrameKind, Profile, collapsed, printable};

/// A frame of less than this part of the whole is far narrower than a pixel.
const SMALLEST_PART: i64 = 10_000;
/// inferno takes each stack spelled out, so deep ones need memory by the square of their depth.
const MAX_STACKS_BYTES: u64 = 256 << 20;
/// For a value, and for what inferno keeps of a frame.
const OVERHEAD_BYTES: u64 = 24;
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="40"><text x="10" y="24">The profile has no samples.</text></svg>"#;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let column = super::unsigned_columns(profile, "a flame graph")?[0];
    let ty = &profile.sample_types()[column];
    let whole = match profile.total(column) {
        0 => return writeln!(out, "{EMPTY}"),
        i64::MAX => return Err(io::Error::other(format!("the sum of {ty} is too large"))),
        whole => whole,
    };

    let names = collapsed::FrameTexts::new(profile, frame_text);
    let mut palette = PaletteMap::default();
    let tree = CallTree::new(profile, |frame| {
        let name = names.get(&frame);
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
    let name = |node: usize| tree.keys()[tree.key_of(node)];
    let walk = || tree.walk(|node| is_drawn(node).then_some(()));
    let max_depth = affordable_depth(walk(), |node| (name(node).len(), undrawn[node] > 0));
    let mut lines = Vec::from_iter((outside > 0).then(|| format!("[small frames] {outside}")));
    let mut stack = Vec::new();
    for step in walk() {
        let Step::Enter(node) = step else {
            stack.pop();
            continue;
        };
        stack.push(name(node));
        let value = match max_depth.map_or(Ordering::Less, |most| stack.len().cmp(&most)) {
            Ordering::Less => undrawn[node],
            Ordering::Equal => totals[node],
            Ordering::Greater => 0,
        };
        lines.extend((value > 0).then(|| format!("{} {value}", stack.join(";"))));
    }

    let mut notes = profile.notes.clone();
    notes.extend(max_depth.map(|depth| format!("frames deeper than {depth} are not drawn")));
    let mut options = Options::default();
    options.title = xml_text(&format!("{}: {}", profile.title(), ty.name));
    options.subtitle = (!notes.is_empty()).then(|| xml_text(&notes.join(". ")));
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

/// The depth at which stacks must be cut, if any. `describe` gives the length of a node's name, and
/// whether a stack ends there.
fn affordable_depth(
    walk: impl Iterator<Item = Step>,
    describe: impl Fn(usize) -> (usize, bool),
) -> Option<usize> {
    // For each depth, the bytes of the stacks that end there, and of all that reach it.
    let mut levels: Vec<(u64, u64)> = Vec::new();
    let (mut depth, mut bytes) = (0, 0);
    for step in walk {
        let (Step::Enter(node) | Step::Leave(node)) = step;
        let (length, is_end) = describe(node);
        let length = length as u64 + OVERHEAD_BYTES;
        if let Step::Leave(_) = step {
            (depth, bytes) = (depth - 1, bytes - length);
            continue;
        }
        (depth, bytes) = (depth + 1, bytes + length);
        levels.resize(levels.len().max(depth), (0, 0));
        levels[depth - 1].0 += if is_end { bytes } else { 0 };
        levels[depth - 1].1 += bytes;
    }
    let mut shallower = 0;
    let too_deep = levels.into_iter().position(|(ending, reaching)| {
        let is_too_deep = shallower + reaching > MAX_STACKS_BYTES;
        shallower += ending;
        is_too_deep
    });
    too_deep.map(|depth| depth.max(1))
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

/// inferno takes a name's last word for a value if it is a number.
fn frame_text(name: &str) -> String {
    let mut text = xml_text(&collapsed::frame_text(name));
    let is_number = |word: &str| word.chars().all(|at| at.is_ascii_digit() || at == '.');
    if let Some(space) = text.rfind(' ').filter(|at| is_number(&text[at + 1..])) {
        text.replace_range(space..=space, "\u{a0}");
    }
    text
}

/// XML cannot hold these two, even escaped.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
