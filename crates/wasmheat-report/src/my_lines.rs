//! The table of the user's hottest lines, and of what those call.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::{CallTree, FunctionKey, Step};
use wasmheat_profile::printable;

use crate::my_code::MyCode;
use crate::table::{Table, format_place};
use crate::units::{format_share, format_value};

/// A callee is shown under its line if it has this share of the profile.
const CALLEE_SHARE: f64 = 0.05;

#[derive(Default)]
struct LineCost<'a> {
    /// With all that it calls, up to the next of the user's functions.
    value: i64,
    callees: IndexMap<&'a str, i64, RandomState>,
}

/// A function, and a file and a line in it.
type Place<'a> = (FunctionKey<'a>, (&'a str, u32));

impl<'a> MyCode<'a> {
    /// The costliest first. Each has the cost of the other people's code that it calls.
    fn lines(&self, sample_type: usize) -> Vec<(Place<'a>, LineCost<'a>)> {
        let tree = CallTree::new(self.profile, |frame| {
            let place = (frame.function.file.as_str(), frame.line.line);
            (frame.key, self.has(&frame).then_some(place))
        });
        let mut lines = IndexMap::<usize, LineCost<'_>, RandomState>::default();
        // For each open node: the nearest of the user's lines, and what that has called.
        let mut open: Vec<Option<(usize, Option<&str>)>> = Vec::new();
        for step in tree.walk(|_| Some(())) {
            let Step::Enter(node) = step else {
                open.pop();
                continue;
            };
            let nearest = match tree.keys()[tree.key_of(node)] {
                (_, Some(_)) => Some((tree.key_of(node), None)),
                (function, None) => (open.last().copied().flatten())
                    .map(|(line, callee)| (line, callee.or(Some(function.name)))),
            };
            open.push(nearest);
            let value = tree.own(node)[sample_type];
            if let Some((line, callee)) = nearest.filter(|_| value != 0) {
                let cost = lines.entry(line).or_default();
                cost.value = cost.value.saturating_add(value);
                if let Some(sum) = callee.map(|name| cost.callees.entry(name).or_default()) {
                    *sum = sum.saturating_add(value);
                }
            }
        }
        let mut lines = Vec::from_iter(lines.into_iter().map(|(key, cost)| {
            let (function, place) = tree.keys()[key];
            ((function, place.unwrap_or_default()), cost)
        }));
        lines.sort_by_key(|(place, cost)| (Reverse(cost.value.unsigned_abs()), *place));
        lines
    }

    /// The costliest line and its share, if the profile has lines.
    pub(crate) fn hottest(&self, sample_type: usize, folder: Option<&Path>) -> Option<String> {
        let ((_, (file, line @ 1..)), cost) = self.lines(sample_type).into_iter().next()? else {
            return None;
        };
        let share = format_share(cost.value, self.profile.total(sample_type));
        Some(format!(
            "{}, with {share}",
            printable(&format_place(file, line, folder))
        ))
    }

    /// A table of `limit` lines, each with up to so many `callees`. `None` if no line has any cost.
    pub(crate) fn render(
        &self,
        sample_type: usize,
        [limit, callees]: [usize; 2],
        width: Option<usize>,
        folder: Option<&Path>,
    ) -> Option<String> {
        let mut lines = self.lines(sample_type);
        let unit = &self.profile.sample_types()[sample_type].unit;
        let whole = self.profile.total(sample_type);
        let mut table = Table::new(&["cost", "%", "your function", "line"]);
        for ((function, (file, line)), cost) in lines.iter_mut().take(limit) {
            let numbers = vec![
                format_value(cost.value, unit),
                format_share(cost.value, whole),
            ];
            table.push(numbers, function.name, &format_place(file, *line, folder));
            (cost.callees).sort_by_cached_key(|name, value| (Reverse(value.unsigned_abs()), *name));
            for (name, value) in cost.callees.iter().take(callees) {
                if (*value as f64).abs() >= CALLEE_SHARE * (whole as f64).abs() {
                    table.push_detail(&format!("  {} in ", format_share(*value, whole)), name);
                }
            }
        }
        let mut text = (!lines.is_empty()).then(|| table.render(width))?;
        let sum = |skipped| {
            (lines.iter().skip(skipped)).fold(0, |sum: i64, it| sum.saturating_add(it.1.value))
        };
        let (outside, others) = (
            whole.saturating_sub(sum(0)),
            lines.len().saturating_sub(limit),
        );
        let rest = [
            (others > 0).then(|| {
                format!(
                    "{} in {others} more of your lines",
                    format_share(sum(limit), whole)
                )
            }),
            (outside != 0)
                .then(|| format!("{} under none of your lines", format_share(outside, whole))),
        ];
        let rest = Vec::from_iter(rest.into_iter().flatten());
        if !rest.is_empty() {
            let _ = writeln!(text, "… and {}", rest.join(", and "));
        }
        Some(text)
    }
}
