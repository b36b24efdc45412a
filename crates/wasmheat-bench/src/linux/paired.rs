//! Ratios that hold on a noisy machine: many short runs, taken in turn, each against its own
//! round's baseline.

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

/// One way to run a program. It returns nanoseconds.
pub type Variant<'a> = &'a dyn Fn() -> Result<u64>;

pub struct Comparison {
    /// The median, in nanoseconds.
    pub baseline: f64,
    /// The median ratio of each variant to the baseline.
    pub ratios: Vec<f64>,
}

impl Comparison {
    /// From the time of each round, for the baseline and then for each variant.
    pub fn of(times: &[Vec<f64>]) -> Self {
        let ratio = |variant: &Vec<f64>| {
            let ratios = variant
                .iter()
                .zip(&times[0])
                .map(|(time, base)| time / base);
            median(ratios.collect())
        };
        Self {
            ratios: times[1..].iter().map(ratio).collect(),
            baseline: median(times[0].clone()),
        }
    }

    /// The baseline's time, then the time that each ratio stands for.
    pub fn times(&self) -> Vec<f64> {
        let ratios = [1.0].iter().chain(&self.ratios);
        ratios.map(|ratio| ratio * self.baseline).collect()
    }

    /// The baseline's time, then each ratio.
    pub fn cells(&self, decimals: usize) -> Vec<String> {
        let ratios = self
            .ratios
            .iter()
            .map(|ratio| format!("{ratio:.decimals$}"));
        let baseline = format!("{:.0} ms", self.baseline / 1e6);
        [baseline].into_iter().chain(ratios).collect()
    }
}

pub fn compare(
    rounds: usize,
    baseline: Variant<'_>,
    variants: &[Variant<'_>],
) -> Result<Comparison> {
    let all: Vec<_> = std::iter::once(&baseline).chain(variants).collect();
    all.iter().try_for_each(|warm_up| warm_up().map(drop))?;

    let mut times = vec![Vec::with_capacity(rounds); all.len()];
    let mut order: Vec<usize> = (0..all.len()).collect();
    for _ in 0..rounds {
        // Each variant leaves the caches in its own state, so none may always follow another.
        fastrand::shuffle(&mut order);
        for &variant in &order {
            times[variant].push(all[variant]()? as f64);
        }
    }
    Ok(Comparison::of(&times))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The geometric mean of each column.
pub fn geometric_means(rows: &[Vec<f64>]) -> Vec<f64> {
    let mean = |column: usize| {
        (rows.iter().map(|row| row[column].ln()).sum::<f64>() / rows.len() as f64).exp()
    };
    (0..rows.first().map_or(0, Vec::len)).map(mean).collect()
}

pub fn thread_cpu() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

pub fn process_cpu() -> u64 {
    read_clock(ClockId::ProcessCPUTime)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
