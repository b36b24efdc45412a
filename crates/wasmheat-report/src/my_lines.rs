//! The table of the user's hottest lines, and of what those call.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::{CallTree, FunctionKey, Step};
use wasmheat_profile::printable;

use crate::my_code::MyCode;
use crate::names::short_name;
use crate::package::place;
use crate::table::{Table, format_place};
use crate::units::{format_share, format_value};

/// A callee is shown under its line if it has this share of the profile.
const CALLEE_SHARE: f64 = 0.05;

#[derive(Default)]
struct LineCost<'a> {
    /// With all that it calls, up to the next of the user's functions.
    value: i64,
    /// One line can hold a closure, and a template's instances.
    functions: IndexMap<FunctionKey<'a>, i64, RandomState>,
    callees: IndexMap<&'a str, i64, RandomState>,
}

impl<'a> LineCost<'a> {
    fn costliest_function(&self) -> Option<FunctionKey<'a>> {
        let functions = self.functions.iter();
        let costliest = functions.max_by_key(|(_, value)| value.unsigned_abs());
        costliest.map(|(function, _)| *function)
    }

    /// The name of its costliest function, or of the one around that if it is a closure.
    fn name(&self) -> Option<&'a str> {
        let costliest = short_name(self.costliest_function()?.name);
        // A closure has the name of the function around it, and more.
        let is_around = |name: &&str| {
            let rest = costliest.strip_prefix(&short_name(name));
            rest.is_some_and(|rest| !rest.starts_with(|it: char| it.is_alphanumeric() || it == '_'))
        };
        let names = self.functions.keys().map(|it| it.name).filter(is_around);
        names.min_by_key(|name| (short_name(name).len(), *name))
    }
}

/// A file and a line. Code with no line is told apart by its function.
type Place<'a> = (&'a str, u32, &'a str);

impl<'a> MyCode<'a> {
    /// The costliest first. Each has the cost of the other people's code that it calls.
    fn lines(&self, sample_type: usize) -> Vec<(Place<'a>, LineCost<'a>)> {
        let tree = CallTree::new(self.profile, |frame| {
            (frame.key, self.has(&frame).then(|| place(&frame)))
        });
        let mut lines = IndexMap::<Place<'a>, LineCost<'a>, RandomState>::default();
        // For each open node: the nearest of the user's functions and lines, and what that has called.
        let mut open: Vec<Option<(_, _, Option<&str>)>> = Vec::new();
        for step in tree.walk(|_| Some(())) {
            let Step::Enter(node) = step else {
                open.pop();
                continue;
            };
            let nearest = match tree.keys()[tree.key_of(node)] {
                (function, Some(place)) => Some((function, place, None)),
                (other, None) => {
                    (open.last().copied().flatten()).map(|(function, place, callee)| {
                        (function, place, callee.or(Some(other.name)))
                    })
                }
            };
            open.push(nearest);
            let value = tree.own(node)[sample_type];
            if let Some((function, (file, line), callee)) = nearest.filter(|_| value != 0) {
                let place = (file, line, if line == 0 { function.name } else { "" });
                let cost = lines.entry(place).or_default();
                let of_callee = callee.map(|name| cost.callees.entry(name).or_default());
                let sums = [&mut cost.value, cost.functions.entry(function).or_default()];
                (sums.into_iter().chain(of_callee))
                    .for_each(|sum| *sum = sum.saturating_add(value));
            }
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|(place, cost)| (Reverse(cost.value.unsigned_abs()), *place));
        lines
    }

    /// The function that has most of the costliest line.
    pub(crate) fn hottest_function(&self, sample_type: usize) -> Option<FunctionKey<'a>> {
        let (_, cost) = self.lines(sample_type).into_iter().next()?;
        cost.costliest_function()
    }

    /// The costliest line and its share, if the profile has lines.
    pub(crate) fn hottest(&self, sample_type: usize, folder: Option<&Path>) -> Option<String> {
        let ((file, line @ 1.., _), cost) = self.lines(sample_type).into_iter().next()? else {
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
        let lines = self.lines(sample_type);
        let unit = &self.profile.sample_types()[sample_type].unit;
        let whole = self.profile.total(sample_type);
        let mut table = Table::new(&["cost", "%", "your function", "line"]);
        for ((file, line, _), cost) in lines.iter().take(limit) {
            let numbers = vec![
                format_value(cost.value, unit),
                format_share(cost.value, whole),
            ];
            table.push(
                numbers,
                cost.name().unwrap_or_default(),
                &format_place(file, *line, folder),
            );
            let mut sums = IndexMap::<String, i64, RandomState>::default();
            for (name, value) in &cost.callees {
                let sum = sums.entry(short_name(name)).or_default();
                *sum = sum.saturating_add(*value);
            }
            sums.sort_by_cached_key(|name, value| (Reverse(value.unsigned_abs()), name.clone()));
            for (name, value) in sums.iter().take(callees) {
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
