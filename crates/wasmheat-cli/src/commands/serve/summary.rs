//! The table of routes that `serve` prints at its end.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use wasmheat::Profile;
use wasmheat::profile::{coverage, printable};
use wasmheat_report::{format_value, label_text};

use super::routes::{LABELS, Traffic};
use crate::runner::outcome::cost_columns;

const ROWS: usize = 15;

/// A sample type, summed by method and path.
struct Costs<'a> {
    name: &'a str,
    unit: &'a str,
    sums: HashMap<[String; 2], i64>,
}

/// The routes that cost the most in all come first.
pub fn render(traffic: &[Traffic], profile: Option<&Profile>) -> String {
    // Coverage has no labels.
    let profile = profile.filter(|it| coverage::columns(it).is_none());
    let costs = profile.map_or_else(Vec::new, costs);
    let mut routes = Vec::from_iter(traffic.iter().filter(|it| !it.latencies.is_empty()));
    if routes.is_empty() {
        return String::new();
    }
    routes.sort_by_key(|it| Reverse((costs.first().map(|costs| costs.of(it)), it.latencies.len())));

    let mut headings = Vec::from(["requests", "failed", "median", "99%"].map(str::to_owned));
    headings.extend(costs.iter().map(|it| format!("{} each", it.name)));
    let mut rows = vec![(headings, "route".to_owned())];
    for route in routes.iter().take(ROWS) {
        let requests = route.latencies.len();
        let counts = [requests, route.failures].map(|it| format_value(it as i64, "count"));
        let latencies = [0.5, 0.99].map(|share| route.latencies.value_at_quantile(share));
        let latencies = latencies.map(|it| format_value(it as i64, "nanoseconds"));
        let each = (costs.iter()).map(|it| format_value(it.of(route) / requests as i64, it.unit));
        let name = format!("{} {}", route.method, printable(&route.path));
        rows.push((
            counts.into_iter().chain(latencies).chain(each).collect(),
            name,
        ));
    }
    let widest = |column: usize| rows.iter().map(|row| row.0[column].chars().count()).max();
    let mut text = String::from("\n");
    for (numbers, name) in &rows {
        for (column, number) in numbers.iter().enumerate() {
            let _ = write!(text, "{number:>0$}  ", widest(column).unwrap_or(0));
        }
        let _ = writeln!(text, "{name}");
    }
    if routes.len() > ROWS {
        let others = routes.len() - ROWS;
        let _ = writeln!(
            text,
            "… and {others} more; see `wasmheat top --by label:path`"
        );
    }
    text
}

fn costs(profile: &Profile) -> Vec<Costs<'_>> {
    let sum_up = |column: usize| {
        let mut sums = HashMap::new();
        for sample in profile.samples() {
            let value = |key| {
                profile
                    .labels(sample.labels)
                    .iter()
                    .find(|it| it.key == key)
            };
            let route =
                LABELS.map(|key| value(key).map_or_else(String::new, |it| label_text(&it.value)));
            let sum: &mut i64 = sums.entry(route).or_default();
            *sum = sum.saturating_add(sample.values[column]);
        }
        let ty = &profile.sample_types()[column];
        Costs {
            name: &ty.name,
            unit: &ty.unit,
            sums,
        }
    };
    cost_columns(profile).into_iter().map(sum_up).collect()
}

impl Costs<'_> {
    fn of(&self, route: &Traffic) -> i64 {
        let key = [route.method.to_owned(), route.path.clone()];
        self.sums.get(&key).copied().unwrap_or(0)
    }
}
