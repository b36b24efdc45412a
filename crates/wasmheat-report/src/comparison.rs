//! The verdict on builds that have run in turns: which is faster, and how sure that is.
//!
//! Each round gives one ratio to the first build's time in that same round, so a machine whose speed
//! drifts moves both. The speed-up is the median of these ratios. Its interval comes from their order
//! alone, which assumes nothing of how they are distributed.

use std::ops::RangeInclusive;

use serde_json::json;
use wasmheat_profile::printable;

use crate::table::Table;
use crate::units::format_value;

/// The chance that the true median lies beyond one end of the interval.
const TAIL: f64 = 0.025;
/// Where the system puts code and memory moves a time by about this share, the same way in each round.
const LEAST_DIFFERENCE: f64 = 0.01;

/// What was measured of one build.
#[derive(Clone, Debug, Default)]
pub struct Build {
    /// What the user calls it.
    pub name: String,
    /// The nanoseconds of each round.
    pub times: Vec<f64>,
    /// That of one run, if it could be counted.
    pub fuel: Option<u64>,
    /// The size of its code sections, if it is not precompiled.
    pub code_bytes: Option<u64>,
    /// The size of its file.
    pub file_bytes: u64,
}

/// Builds against the first of them.
pub struct Comparison<'a> {
    /// The one that the others are compared with.
    pub base: &'a Build,
    /// The times of the same build loaded again, which show the noise.
    pub control: &'a [f64],
    /// The others.
    pub builds: &'a [Build],
}

struct SpeedUp {
    median: f64,
    interval: RangeInclusive<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Faster,
    Slower,
    NoDifferenceShown,
}

impl SpeedUp {
    fn of(base: &[f64], times: &[f64]) -> Self {
        let ratios = base
            .iter()
            .zip(times)
            .map(|(base, time)| base.max(1.0) / time.max(1.0));
        let ratios = sorted(ratios.collect());
        let outside = outside_interval(ratios.len());
        Self {
            median: median(&ratios),
            interval: ratios[outside]..=ratios[ratios.len() - 1 - outside],
        }
    }

    fn cells(&self) -> [String; 2] {
        let (low, high) = (self.interval.start(), self.interval.end());
        [
            format!("{:.3}", self.median),
            format!("{low:.3} to {high:.3}"),
        ]
    }

    fn json(&self) -> serde_json::Value {
        json!({"median": self.median, "low": self.interval.start(), "high": self.interval.end()})
    }
}

impl Comparison<'_> {
    /// With fewer, not even the lowest and the highest ratio make an interval of 95%.
    pub const MIN_ROUNDS: usize = 6;

    /// A table, and then a sentence for each build.
    pub fn render(&self, width: Option<usize>) -> String {
        let headings = [
            "time",
            "speed-up",
            "95% interval",
            "fuel",
            "change",
            "code",
            "change",
            "file",
        ];
        let mut table = Table::new(&[&headings[..], &["build", ""]].concat());
        table.has_full_names = true;
        let cells = |build: &Build, [speed_up, interval]: [String; 2], is_base: bool| {
            let amount = |of: fn(&Build) -> Option<u64>, unit: &str| {
                let change = (of(self.base)
                    .zip(of(build))
                    .filter(|(old, _)| !is_base && *old > 0))
                .map(|(old, new)| format!("{:+.1}%", 100.0 * (new as f64 / old as f64 - 1.0)));
                [of(build).map(|it| format_value(it as i64, unit)), change]
                    .map(Option::unwrap_or_default)
            };
            let ([fuel, fuel_change], [code, code_change]) = (
                amount(|it| it.fuel, "count"),
                amount(|it| it.code_bytes, "bytes"),
            );
            let file = format_value(build.file_bytes as i64, "bytes");
            vec![
                time(&build.times),
                speed_up,
                interval,
                fuel,
                fuel_change,
                code,
                code_change,
                file,
            ]
        };
        table.push(
            cells(self.base, Default::default(), true),
            &self.base.name,
            "",
        );
        let mut control = vec![time(self.control)];
        control.extend(self.speed_up(self.control).cells());
        control.resize(headings.len(), String::new());
        table.push(control, "the same again, as a control", "");
        for build in self.builds {
            table.push(
                cells(build, self.speed_up(&build.times).cells(), false),
                &build.name,
                "",
            );
        }
        let mut text = format!("{}\n", table.render(width));
        for build in self.builds {
            text += &format!("{}: {}\n", printable(&build.name), self.sentence(build));
        }
        text
    }

    /// The same as one object.
    pub fn json(&self) -> serde_json::Value {
        let of = |build: &Build| {
            json!({
                "name": build.name,
                "nanoseconds": median(&sorted(build.times.clone())),
                "fuel": build.fuel,
                "code_bytes": build.code_bytes,
                "file_bytes": build.file_bytes,
            })
        };
        let builds = self.builds.iter().map(|build| {
            let (mut json, speed_up) = (of(build), self.speed_up(&build.times));
            json["speed_up"] = speed_up.json();
            json["verdict"] = json!(match self.verdict(&speed_up) {
                Verdict::Faster => "faster",
                Verdict::Slower => "slower",
                Verdict::NoDifferenceShown => "no difference shown",
            });
            json
        });
        json!({
            "rounds": self.control.len(),
            "base": of(self.base),
            "control": self.speed_up(self.control).json(),
            "builds": Vec::from_iter(builds),
        })
    }

    fn speed_up(&self, times: &[f64]) -> SpeedUp {
        SpeedUp::of(&self.base.times, times)
    }

    /// A difference is shown if the interval is clear of the control's, and of no change.
    fn verdict(&self, speed_up: &SpeedUp) -> Verdict {
        let noise = self.speed_up(self.control).interval;
        if *speed_up.interval.start() > noise.end().max(1.0 + LEAST_DIFFERENCE) {
            Verdict::Faster
        } else if *speed_up.interval.end() < noise.start().min(1.0 - LEAST_DIFFERENCE) {
            Verdict::Slower
        } else {
            Verdict::NoDifferenceShown
        }
    }

    fn sentence(&self, build: &Build) -> String {
        let (speed_up, base) = (self.speed_up(&build.times), printable(&self.base.name));
        let (median, rounds) = (speed_up.median, self.control.len());
        match self.verdict(&speed_up) {
            Verdict::Faster => format!("{median:.2} times as fast as {base}, in {rounds} rounds"),
            Verdict::Slower => {
                let times = median.recip();
                format!("slower; it takes {times:.2} times as long as {base}, in {rounds} rounds")
            }
            Verdict::NoDifferenceShown => {
                format!("no difference shown from {base}, in {rounds} rounds")
            }
        }
    }
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_by(f64::total_cmp);
    values
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

fn time(times: &[f64]) -> String {
    format_value(median(&sorted(times.to_vec())) as i64, "nanoseconds")
}

/// How many of so many values lie outside the interval of their median, at each end. Each is below
/// the true median with a chance of a half, so their number follows the binomial distribution.
fn outside_interval(values: usize) -> usize {
    // As a logarithm, since the chance itself is too small for a float.
    let (mut chance, mut at_most) = (-(values as f64) * std::f64::consts::LN_2, 0.0);
    let is_rare = |&below: &usize| {
        at_most += chance.exp();
        chance += ((values - below) as f64 / (below + 1) as f64).ln();
        at_most <= TAIL
    };
    (0..values).take_while(is_rare).last().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sign test's critical values at 5%, both ways, as statistical tables give them.
    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let expected = [
            (6, 0),
            (8, 0),
            (9, 1),
            (12, 2),
            (20, 5),
            (30, 9),
            (100, 39),
            (1000, 468),
        ];
        assert_eq!(
            expected.map(|(values, _)| (values, outside_interval(values))),
            expected
        );
    }

    /// Of so many comparisons on a machine that drifts and has bursts, how many give each verdict.
    fn verdicts(speed_up: f64) -> [usize; 3] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut counts = [0; 3];
        for _ in 0..1000 {
            let drift = Vec::from_iter((0..40).map(|_| 1e6 * (1.0 + random.f64())));
            let mut times = |speed_up: f64| {
                let mut noise =
                    || 1.0 + 0.05 * random.f64() + if random.u8(..10) == 0 { 0.5 } else { 0.0 };
                Vec::from_iter(drift.iter().map(|time| time * noise() / speed_up))
            };
            let base = Build {
                times: times(1.0),
                ..Build::default()
            };
            let comparison = Comparison {
                base: &base,
                control: &times(1.0),
                builds: &[],
            };
            counts[comparison.verdict(&comparison.speed_up(&times(speed_up))) as usize] += 1;
        }
        counts
    }

    #[test]
    fn noise_shows_no_difference_and_a_tenth_shows_one() {
        assert_eq!(verdicts(1.0), [0, 0, 1000]);
        let ([faster, 0, _], [0, slower, _]) = (verdicts(1.1), verdicts(0.9)) else {
            panic!("a verdict is the wrong way round");
        };
        assert!(faster > 980 && slower > 980, "{faster} and {slower}");
    }
}
