//! The table that holds a profile to limits.

use std::fmt::Write;

use wasmheat_profile::{FrameKind, Profile};

use crate::markdown::{markdown_code, markdown_text};
use crate::names::functions_called;
use crate::table::Table;
use crate::tally::tally;
use crate::units::{format_share, format_value};

const HEADINGS: [&str; 6] = ["used", "limit", "%", "over by", "type", "function"];

/// Limits on a profile, each with how much of it is used.
#[derive(Clone, Debug)]
pub struct Budgets<'a> {
    profile: &'a Profile,
    rows: Vec<Usage>,
}

#[derive(Clone, Debug)]
struct Usage {
    sample_type: usize,
    function: Option<String>,
    used: i64,
    limit: i64,
}

impl<'a> Budgets<'a> {
    /// With no limits yet.
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            rows: Vec::new(),
        }
    }

    /// Adds a limit on a sample type's total, or on that of the functions of one name. Returns how
    /// much is used, or `None` if the profile has no such function.
    ///
    /// The name is as for [`functions_called`]. A function's cost includes its callees', but its
    /// `calls` are its own.
    pub fn add(&mut self, sample_type: usize, function: Option<&str>, limit: i64) -> Option<i64> {
        let used = match function {
            Some(pattern) => self.cost_of(pattern, sample_type)?,
            None => self.profile.total(sample_type),
        };
        self.rows.push(Usage {
            sample_type,
            function: function.map(str::to_owned),
            used,
            limit,
        });
        Some(used)
    }

    fn cost_of(&self, pattern: &str, sample_type: usize) -> Option<i64> {
        let is_match = functions_called(self.profile, pattern);
        let costs = tally(self.profile, sample_type, |frame| {
            is_match[frame.line.function.index()]
        });
        let cost = costs.get(&true).copied().unwrap_or_default();
        let is_calls = self.is_calls(sample_type);
        is_match
            .contains(&true)
            .then_some(if is_calls { cost.own } else { cost.total })
    }

    /// Whether a limit would count the calls of a function that has run inlined, which is no call.
    pub fn misses_inlined_calls(&self, sample_type: usize, function: &str) -> bool {
        self.is_calls(sample_type) && {
            let is_match = functions_called(self.profile, function);
            let locations = self.profile.locations();
            locations
                .flat_map(|(_, location)| self.profile.frames(location))
                .any(|it| it.kind == FrameKind::Inlined && is_match[it.line.function.index()])
        }
    }

    fn is_calls(&self, sample_type: usize) -> bool {
        self.profile.sample_types()[sample_type].name == "calls"
    }

    /// How many limits are exceeded.
    pub fn exceeded(&self) -> usize {
        self.rows.iter().filter(|row| row.used > row.limit).count()
    }

    /// The same in words.
    pub fn verdict(&self) -> String {
        let noun = if self.rows.len() == 1 {
            "limit"
        } else {
            "limits"
        };
        match self.exceeded() {
            0 => format!("within {} {noun}", self.rows.len()),
            exceeded => format!("{exceeded} of {} {noun} exceeded", self.rows.len()),
        }
    }

    /// A row for each limit.
    pub fn render(&self) -> String {
        let mut table = Table::new(&HEADINGS);
        table.has_full_names = true;
        for row in &self.rows {
            let ty = &self.profile.sample_types()[row.sample_type];
            table.push(
                self.numbers(row),
                &ty.name,
                row.function.as_deref().unwrap_or(""),
            );
        }
        table.render(None)
    }

    /// The same as a Markdown table, for a pull request, with `warnings` and the profile's notes
    /// under it.
    pub fn markdown(&self, warnings: &[String]) -> String {
        let headings = HEADINGS.join(" | ");
        let mut text = format!(
            "**Budget: {}**\n\n| {headings} |\n|--:|--:|--:|--:|---|---|\n",
            self.verdict()
        );
        for row in &self.rows {
            let ty = markdown_text(&self.profile.sample_types()[row.sample_type].name);
            let function = markdown_code(row.function.as_deref().unwrap_or(""));
            let _ = writeln!(
                text,
                "| {} | {ty} | {function} |",
                self.numbers(row).join(" | ")
            );
        }
        for note in warnings.iter().chain(&self.profile.notes) {
            let _ = writeln!(text, "\nWarning: {}", markdown_code(note));
        }
        text
    }

    fn numbers(&self, row: &Usage) -> Vec<String> {
        let format =
            |value| format_value(value, &self.profile.sample_types()[row.sample_type].unit);
        let excess = (row.used > row.limit).then(|| format(row.used.saturating_sub(row.limit)));
        vec![
            format(row.used),
            format(row.limit),
            format_share(row.used, row.limit),
            excess.unwrap_or_default(),
        ]
    }
}
