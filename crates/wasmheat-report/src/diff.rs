//! The table that compares two profiles.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::Namesakes;
use wasmheat_profile::{Frame, Profile, ValueType, printable};

use crate::table::{Table, format_place};
use crate::tally::{Grouping, tally};
use crate::units::format_value;

const HEADINGS: [&str; 7] = [
    "self change",
    "%",
    "base",
    "new",
    "total change",
    "function",
    "source",
];

/// How the cost of a function or a line has changed. Each pair is the base, then the new.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The function's name.
    pub name: &'a str,
    /// The source file, or empty.
    pub file: &'a str,
    /// The source line. 0 when grouping by function.
    pub line: u32,
    /// The value of the samples that end here.
    pub own: [i64; 2],
    /// The value of the samples that pass through here.
    pub total: [i64; 2],
}

/// What grew and what shrank between two profiles.
///
/// Functions are matched by name, as their addresses and folders differ between builds. Where
/// functions of several files have one name, the ends of their paths tell them apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff<'a> {
    /// Everything that has changed, the largest change of self first.
    pub changes: Vec<Change<'a>>,
    /// The base's total, then the new one's.
    pub totals: [i64; 2],
    ty: &'a ValueType,
}

impl<'a> Diff<'a> {
    /// Compares `ty`. `None` unless both profiles have it.
    pub fn new(
        base: &'a Profile,
        new: &'a Profile,
        ty: &'a ValueType,
        grouping: Grouping,
    ) -> Option<Self> {
        let mut changes: IndexMap<_, Change<'a>, RandomState> = IndexMap::default();
        let mut totals = [0; 2];
        let namesakes = Namesakes::new(&[base, new]);
        for (side, profile) in [base, new].into_iter().enumerate() {
            let sample_type = profile
                .sample_types()
                .iter()
                .position(|other| other == ty)?;
            totals[side] = profile.total(sample_type);
            let key = |frame: Frame<'a>| {
                let file_name = frame
                    .function
                    .file
                    .rsplit(['/', '\\'])
                    .next()
                    .unwrap_or_default();
                (
                    frame.key.name,
                    (grouping == Grouping::Line).then_some((file_name, frame.line.line)),
                    namesakes.file(frame.key),
                )
            };
            for (key, cost) in tally(profile, sample_type, key) {
                let change = changes.entry(key).or_default();
                (change.name, change.line) = (key.0, key.1.map_or(0, |(_, line)| line));
                (change.own[side], change.total[side]) = (cost.own, cost.total);
            }
            for frame in profile.locations().flat_map(|(_, at)| profile.frames(at)) {
                let file = frame.function.file.as_str();
                if let Some(change) = changes.get_mut(&key(frame)).filter(|_| !file.is_empty()) {
                    change.file = file;
                }
            }
        }
        let has_changed =
            |change: &Change<'_>| growth(change.own) != 0 || growth(change.total) != 0;
        let mut changes: Vec<_> = changes.into_values().filter(has_changed).collect();
        changes.sort_by_key(|change| {
            let size = [change.own, change.total].map(|pair| growth(pair).unsigned_abs());
            (Reverse(size), change.name, change.line)
        });
        Some(Self {
            changes,
            totals,
            ty,
        })
    }

    /// How much the total has grown.
    pub fn growth(&self) -> i64 {
        growth(self.totals)
    }

    /// A heading and the first `limit` changes, as [`Top::render`](crate::Top::render) lays them out.
    pub fn render(&self, limit: usize, width: Option<usize>, folder: Option<&Path>) -> String {
        let mut text = format!("{}: {}\n", printable(&self.ty.name), self.summary());
        if !self.changes.is_empty() {
            let mut table = Table::new(&HEADINGS);
            for change in self.changes.iter().take(limit) {
                table.push(
                    self.numbers(change),
                    change.name,
                    &format_place(change.file, change.line, folder),
                );
            }
            text += &table.render(width);
        }
        text + &self.remainder(limit)
    }

    /// The same as a Markdown table, for a pull request.
    pub fn markdown(&self, limit: usize, folder: Option<&Path>) -> String {
        let mut text = format!(
            "**{}: {}**\n\n",
            markdown_text(&self.ty.name),
            self.summary()
        );
        if !self.changes.is_empty() {
            let _ = writeln!(
                text,
                "| {} |\n|--:|--:|--:|--:|--:|---|---|",
                HEADINGS.join(" | ")
            );
            for change in self.changes.iter().take(limit) {
                let [name, place] = [change.name, &format_place(change.file, change.line, folder)]
                    .map(markdown_code);
                let _ = writeln!(
                    text,
                    "| {} | {name} | {place} |",
                    self.numbers(change).join(" | ")
                );
            }
            text.push('\n');
        }
        text + &self.remainder(limit)
    }

    fn summary(&self) -> String {
        let [base, new] = self.totals.map(|total| format_value(total, &self.ty.unit));
        format!(
            "{base} → {new}, {} ({})",
            self.signed(self.totals),
            relative(self.totals)
        )
    }

    fn numbers(&self, change: &Change<'_>) -> Vec<String> {
        let [base, new] = change.own.map(|own| format_value(own, &self.ty.unit));
        vec![
            self.signed(change.own),
            relative(change.own),
            base,
            new,
            self.signed(change.total),
        ]
    }

    fn signed(&self, pair: [i64; 2]) -> String {
        let sign = if growth(pair) > 0 { "+" } else { "" };
        format!("{sign}{}", format_value(growth(pair), &self.ty.unit))
    }

    fn remainder(&self, limit: usize) -> String {
        match self.changes.len() {
            0 => "Nothing has changed.\n".to_owned(),
            changes if changes > limit => format!("… and {} smaller changes\n", changes - limit),
            _ => String::new(),
        }
    }
}

fn growth([base, new]: [i64; 2]) -> i64 {
    new.saturating_sub(base)
}

fn relative(pair: [i64; 2]) -> String {
    match pair {
        [base, new] if base == new => "0%".to_owned(),
        [0, _] => "new".to_owned(),
        [_, 0] => "gone".to_owned(),
        [base, _] => format!("{:+.2}%", 100.0 * growth(pair) as f64 / (base as f64).abs()),
    }
}

/// A code span, in which no markup, link or mention takes effect.
fn markdown_code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    // In a table, a backslash before a bar would cancel the bar's own escape for some readers.
    let text = printable(text).replace("\\|", "\\ |").replace('|', "\\|");
    let longest_run = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn markdown_text(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain {
        text.to_owned()
    } else {
        markdown_code(text)
    }
}
