//! The table that compares two profiles.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::Endings;
use wasmheat_profile::{Frame, Profile, ValueType, printable};

use crate::line_match::LineMatcher;
use crate::markdown::{markdown_code, markdown_text};
use crate::my_code::MyCode;
use crate::names::shortened;
use crate::noise::{Noise, is_within_chance};
use crate::package::place;
use crate::table::{MAX_NAME_WIDTH, Table};
use crate::tally::{Grouping, cells, tally_each};
use crate::units::format_value;

const HEADINGS: [&str; 5] = ["self change", "%", "base", "new", "total change"];
const CHANCE_MARK: &str = "~";

/// How the cost of a function or a line has changed. Each pair is the base, then the new.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The function's name.
    pub name: &'a str,
    /// The source file, or empty.
    pub file: &'a str,
    /// The source line: in the new profile, or in the base if it is gone. 0 unless grouping by line.
    pub line: u32,
    /// Whether the line has no match in the new profile.
    pub is_gone: bool,
    /// The value of the samples that end here.
    pub own: [i64; 2],
    /// The value of the samples that pass through here.
    pub total: [i64; 2],
    /// Whether the profiles are sampled, and chance alone could give the change of its self.
    pub is_within_chance: bool,
}

/// What grew and what shrank between two profiles.
///
/// Functions are matched by name, as their addresses and folders differ between builds. Where
/// functions of several files have one name, the ends of their paths tell them apart. Lines are
/// matched by their place in their function, their columns and their callees, and so survive edits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff<'a> {
    /// Everything that has changed, the largest change of self first.
    pub changes: Vec<Change<'a>>,
    /// The base's total, then the new one's.
    pub totals: [i64; 2],
    /// Whether long names are left as they are.
    pub has_full_names: bool,
    is_within_chance: bool,
    ty: &'a ValueType,
    grouping: Grouping,
}

impl<'a> Diff<'a> {
    /// Compares `ty`. `None` unless both profiles have it.
    pub fn new(
        base: &'a Profile,
        new: &'a Profile,
        ty: &'a ValueType,
        grouping: Grouping,
    ) -> Option<Self> {
        let profiles = [base, new];
        let column = |it: &Profile| it.sample_types().iter().position(|other| other == ty);
        let columns = [column(base)?, column(new)?];
        let lines = LineMatcher::new(profiles, (grouping == Grouping::Line).then_some(columns));
        // Two builds may lie in different folders.
        let mut files = Endings::default();
        for profile in profiles.into_iter().filter(|_| grouping == Grouping::File) {
            let frames = profile.locations().flat_map(|(_, it)| profile.frames(it));
            files.add(frames.map(|frame| place(&frame).0).collect());
        }
        let mut changes: IndexMap<_, (Change<'a>, f64), RandomState> = IndexMap::default();
        let (mut totals, mut variance) = ([0; 2], 0.0);
        for (side, (profile, column)) in profiles.into_iter().zip(columns).enumerate() {
            let (noise, name_of) = (Noise::of(profile, column), grouping.namer(profile));
            let counts = noise.count_column().unwrap_or(column);
            totals[side] = profile.total(column);
            variance += noise.variance(totals[side], profile.total(counts));
            // A line that is gone must not be taken for the one that has its number now.
            let key = |frame: Frame<'a>| match (lines.scope(&frame), &name_of) {
                (_, Some(name_of)) if grouping == Grouping::File => {
                    ((files.of(name_of(frame)), "", ""), 0, false)
                }
                (_, Some(name_of)) => ((name_of(frame), "", ""), 0, false),
                ((name, file, _), None) if grouping != Grouping::Line => {
                    ((name, file, ""), 0, false)
                }
                (scope, None) => {
                    let line = if side == 0 {
                        lines.new_line(&frame)
                    } else {
                        Some(frame.line.line)
                    };
                    (scope, line.unwrap_or(frame.line.line), line.is_none())
                }
            };
            for (key, costs) in tally_each(profile, &[column, counts], key) {
                let (change, variance) = changes.entry(key).or_default();
                (change.name, change.line, change.is_gone) = (key.0.0, key.1, key.2);
                (change.own[side], change.total[side]) = (costs[0].own, costs[0].total);
                *variance += noise.variance(costs[0].own, costs[1].own);
            }
            for frame in profile.locations().flat_map(|(_, at)| profile.frames(at)) {
                let Some((change, _)) = changes.get_mut(&key(frame)) else {
                    continue;
                };
                match (&name_of, place(&frame).0) {
                    (Some(name_of), _) => change.name = name_of(frame),
                    (None, "") => {}
                    (None, file) => change.file = file,
                }
            }
        }
        let changes = changes.into_values().map(|(change, variance)| Change {
            is_within_chance: is_within_chance(growth(change.own), variance),
            ..change
        });
        let has_changed =
            |change: &Change<'_>| growth(change.own) != 0 || growth(change.total) != 0;
        let mut changes: Vec<_> = changes.filter(has_changed).collect();
        changes.sort_by_key(|change| {
            let size = [change.own, change.total].map(|pair| growth(pair).unsigned_abs());
            (Reverse(size), change.name, change.line)
        });
        Some(Self {
            changes,
            totals,
            has_full_names: false,
            is_within_chance: is_within_chance(growth(totals), variance),
            ty,
            grouping,
        })
    }

    /// Drops the rows of the functions that only lead to the user's code, and whose self is unchanged.
    /// `my_code` is of the new profile.
    pub fn leave_out_start_up(&mut self, my_code: &MyCode<'_>) {
        let column = my_code
            .profile
            .sample_types()
            .iter()
            .position(|it| it == self.ty);
        let start_up = column.map(|it| my_code.start_up(it)).unwrap_or_default();
        (self.changes).retain(|it| growth(it.own) != 0 || !start_up.contains_key(it.name));
    }

    /// How much the total has grown.
    pub fn growth(&self) -> i64 {
        growth(self.totals)
    }

    /// A heading and the first `limit` changes, as [`Top::render`](crate::Top::render) lays them out.
    pub fn render(&self, limit: usize, width: Option<usize>, folder: Option<&Path>) -> String {
        let mut text = format!("{}: {}\n", printable(&self.ty.name), self.summary());
        if !self.changes.is_empty() {
            let mut table = Table::new(&self.headings());
            table.has_full_names = self.has_full_names || self.grouping.headings()[1].is_empty();
            for change in self.changes.iter().take(limit) {
                let [name, place] = self.cells(change, folder);
                table.push(self.numbers(change), &name, &place);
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
                self.headings().join(" | ")
            );
            for change in self.changes.iter().take(limit) {
                let [mut name, place] = self.cells(change, folder);
                if !self.has_full_names && !self.grouping.headings()[1].is_empty() {
                    name = shortened(&name, MAX_NAME_WIDTH).into_owned();
                }
                let [name, place] = [name, place].map(|it| markdown_code(&it));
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

    fn headings(&self) -> Vec<&'static str> {
        [&HEADINGS[..], &self.grouping.headings()].concat()
    }

    fn cells(&self, change: &Change<'_>, folder: Option<&Path>) -> [String; 2] {
        let [name, place] = cells(
            self.grouping,
            change.name,
            (change.file, change.line),
            folder,
        );
        [
            name,
            if change.is_gone {
                format!("was {place}")
            } else {
                place
            },
        ]
    }

    fn summary(&self) -> String {
        let [base, new] = self.totals.map(|total| format_value(total, &self.ty.unit));
        format!(
            "{base} → {new}, {} ({}){}",
            self.signed(self.totals),
            relative(self.totals),
            if self.is_within_chance {
                ", which chance could give"
            } else {
                ""
            }
        )
    }

    fn numbers(&self, change: &Change<'_>) -> Vec<String> {
        let [base, new] = change.own.map(|own| format_value(own, &self.ty.unit));
        vec![
            format!(
                "{}{}",
                if change.is_within_chance {
                    CHANCE_MARK
                } else {
                    ""
                },
                self.signed(change.own)
            ),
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
        let mut text = match self.changes.len() {
            0 => "Nothing has changed.\n".to_owned(),
            changes if changes > limit => format!("… and {} smaller changes\n", changes - limit),
            _ => String::new(),
        };
        if self
            .changes
            .iter()
            .take(limit)
            .any(|it| it.is_within_chance)
        {
            let _ = writeln!(
                text,
                "{CHANCE_MARK} marks a change that chance alone could give."
            );
        }
        text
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
        [base, new] if base > 0 && new / base >= 100 => {
            format!("×{}", format_value(new / base, "count"))
        }
        [base, _] => format!("{:+.2}%", 100.0 * growth(pair) as f64 / (base as f64).abs()),
    }
}
