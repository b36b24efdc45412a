//! The table of the hottest functions or lines.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

use serde_json::json;
use wasmheat_profile::{Profile, printable};

use crate::json;
use crate::my_code::MyCode;
use crate::table::Table;
use crate::tally::{self, Grouping, Row};
use crate::units::{format_share, format_value};

/// Which value ranks the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The cost of the function or line itself.
    Own,
    /// Its cost with all that it calls.
    Total,
}

/// The functions or lines of a profile, hottest first.
#[derive(Clone, Debug)]
pub struct Top<'a> {
    /// Every function or line that has any cost.
    pub rows: Vec<Row<'a>>,
    /// Whether [`render`](Self::render) leaves long names as they are.
    pub has_full_names: bool,
    profile: &'a Profile,
    sample_type: usize,
    grouping: Grouping,
    start_up_rows: usize,
}

impl<'a> Top<'a> {
    /// Ranks by the sample type at this position, in [`Order::Own`].
    pub fn new(profile: &'a Profile, sample_type: usize, grouping: Grouping) -> Self {
        let rows = tally::rows(profile, sample_type, grouping);
        let mut top = Self {
            rows,
            profile,
            sample_type,
            grouping,
            has_full_names: false,
            start_up_rows: 0,
        };
        top.sort(Order::Own);
        top
    }

    /// Ranks the rows anew.
    pub fn sort(&mut self, order: Order) {
        self.rows.sort_by_key(|row| {
            let (own, total) = (row.own.unsigned_abs(), row.total.unsigned_abs());
            let rank = if order == Order::Own {
                (own, total)
            } else {
                (total, own)
            };
            (Reverse(rank), row.name, row.file, row.line)
        });
    }

    /// Drops the rows of the functions that do next to nothing but lead to the user's code.
    pub fn leave_out_start_up(&mut self, my_code: &MyCode<'_>) {
        let (start_up, before) = (my_code.start_up(self.sample_type), self.rows.len());
        self.rows.retain(|row| {
            let [own, total] = [row.own, row.total].map(|it| (it as f64).abs());
            let leading = start_up.get(row.name).map_or(0.0, |it| (*it as f64).abs());
            own >= 0.01 * total || leading < 0.99 * total
        });
        self.start_up_rows += before - self.rows.len();
    }

    /// A heading and the first `limit` rows.
    ///
    /// Lines are cut to `width`, if there is one. Files under `folder` are shown relative to it.
    pub fn render(&self, limit: usize, width: Option<usize>, folder: Option<&Path>) -> String {
        heading(self.profile, self.sample_type) + &self.table(limit, width, folder)
    }

    /// The same without the heading.
    pub fn table(&self, limit: usize, width: Option<usize>, folder: Option<&Path>) -> String {
        let unit = &self.profile.sample_types()[self.sample_type].unit;
        let whole = self.profile.total(self.sample_type);
        if self.rows.is_empty() {
            return String::new();
        }
        let [name, place] = self.grouping.headings();
        let mut table = Table::new(&["self", "%", "total", "%", name, place]);
        table.has_full_names = self.has_full_names || place.is_empty();
        let mut modules = (self.rows.iter().map(|row| row.module)).filter(|it| !it.is_empty());
        let first = modules.next();
        let names_modules = modules.any(|other| Some(other) != first);
        for row in self.rows.iter().take(limit) {
            let file = if row.file.is_empty() && names_modules {
                row.module
            } else {
                row.file
            };
            let numbers = [row.own, row.total]
                .into_iter()
                .flat_map(|value| [format_value(value, unit), format_share(value, whole)]);
            let [name, place] = tally::cells(self.grouping, row.name, (file, row.line), folder);
            table.push(numbers.collect(), &name, &place);
        }
        let mut text = table.render(width);
        if let Some(rest) = self.rows.get(limit..).filter(|rest| !rest.is_empty()) {
            let own = rest.iter().map(|row| row.own).fold(0, i64::saturating_add);
            let share = format_share(own, whole);
            let _ = writeln!(text, "… and {} more, with {share} of self", rest.len());
        } else if self.start_up_rows > 0 {
            let _ = writeln!(text, "… and {} of start-up code", self.start_up_rows);
        }
        text
    }

    /// The first `limit` rows as one line of JSON, with exact values and the profile's notes.
    pub fn json(&self, limit: usize) -> String {
        let rows = self
            .rows
            .iter()
            .take(limit)
            .map(|row| match self.grouping.headings() {
                [name, ""] => json!({ name: row.name, "self": row.own, "total": row.total }),
                _ => json!({
                    "function": row.name,
                    "file": row.file,
                    "line": row.line,
                    "self": row.own,
                    "total": row.total,
                }),
            });
        let omitted = self.rows.len().saturating_sub(limit);
        json::table(self.profile, self.sample_type, rows.collect(), omitted)
    }
}

/// The line that sums a profile up.
pub(crate) fn heading(profile: &Profile, sample_type: usize) -> String {
    let whole = profile.total(sample_type);
    let ty = &profile.sample_types()[sample_type];
    let mut heading = format!("{}: {}", printable(&ty.name), format_value(whole, &ty.unit));
    // A count belongs to the column after it, and not to those of the heap.
    for name in ["samples", "calls"] {
        if let Some(column) = profile
            .sample_type(name)
            .filter(|at| *at + 1 == sample_type)
        {
            let count = profile.total(column);
            let noun = if count == 1 {
                &name[..name.len() - 1]
            } else {
                name
            };
            // The type has wzprof's name, though probes read a clock that goes on while a call waits.
            if name == "calls" && ty.name == "cpu" {
                heading += " of elapsed time";
            }
            let _ = write!(heading, " in {} {noun}", format_value(count, "count"));
        }
    }
    if let Ok(duration @ 1..) = i64::try_from(profile.duration.as_nanos()) {
        let _ = write!(heading, ", over {}", format_value(duration, "nanoseconds"));
    }
    heading + "\n"
}
