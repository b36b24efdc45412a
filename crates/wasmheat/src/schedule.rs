//! When samples are due.

use std::hash::{BuildHasher, RandomState};

/// Ticks at one random moment in each period.
///
/// The rate is exact, no periodic guest can lock onto it, and the ticks do not depend on when a
/// guest starts, so runs shorter than a period are sampled without bias. Times are nanoseconds.
pub(crate) struct Schedule {
    period: u64,
    /// The end of the period that `due` lies in.
    period_end: u64,
    due: u64,
    /// The time between the tick before `due` and `due`.
    gap: u64,
    random: u64,
}

/// The ticks that one sample stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticks {
    pub count: u64,
    /// When the first was due.
    pub first_due: u64,
    /// The time from the tick before the first, to the first.
    pub first_gap: u64,
    /// The time from the tick before the first, to the last.
    pub span: u64,
}

impl Schedule {
    /// A schedule that looks as if it had been ticking long before `now`.
    pub fn new(period: u64, now: u64) -> Self {
        let mut schedule = Self {
            period,
            period_end: 0,
            due: 0,
            gap: 0,
            random: RandomState::new().hash_one(now),
        };
        // Times before the clock's zero cannot be written, so it starts late and is moved back.
        let lead = 3 * period;
        schedule.period_end = now + schedule.random_below(period);
        schedule.due = now;
        schedule.advance(now + lead);
        schedule.period_end -= lead;
        schedule.due -= lead;
        schedule
    }

    /// When the next tick is due.
    pub fn due(&self) -> u64 {
        self.due
    }

    /// Takes the due tick, and every later one up to `now`.
    pub fn advance(&mut self, now: u64) -> Ticks {
        let (first_due, first_gap) = (self.due, self.gap);
        let whole_periods = (now.saturating_sub(self.period_end) / self.period).saturating_sub(1);
        self.period_end += whole_periods * self.period;
        let mut count = whole_periods;
        loop {
            let last = self.due;
            count += 1;
            self.due = self.period_end + self.random_below(self.period);
            self.period_end += self.period;
            self.gap = self.due - last;
            if self.due > now {
                return Ticks {
                    count,
                    first_due,
                    first_gap,
                    span: first_gap + (last - first_due),
                };
            }
        }
    }

    /// SplitMix64: a signal handler cannot use a generator that locks or allocates.
    fn random_below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.random;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ (bits >> 31)) % bound
    }
}

#[cfg(test)]
mod tests {
    use super::Schedule;

    #[test]
    fn keeps_its_rate_and_covers_every_phase() {
        let mut schedule = Schedule::new(1000, 0);
        let mut phases = [0; 10];
        while schedule.due() < 10_000_000 {
            phases[(schedule.due() % 1000 / 100) as usize] += 1;
            schedule.advance(schedule.due());
        }
        assert!((9_980..=10_001).contains(&phases.iter().sum::<i32>()));
        assert!(phases.iter().all(|count| (800..1200).contains(count)));
    }

    #[test]
    fn a_late_sample_stands_for_the_ticks_that_it_missed() {
        let mut schedule = Schedule::new(1000, 0);
        let ticks = schedule.advance(3_600_000_000_000);
        assert!(ticks.count.abs_diff(3_600_000_000) <= 2);
        assert!(ticks.span.abs_diff(3_600_000_000_000) <= 4000);
    }

    #[test]
    fn runs_shorter_than_a_period_are_weighed_without_bias() {
        let mut total = 0;
        for _ in 0..100_000 {
            let mut schedule = Schedule::new(1000, 5000);
            if schedule.due() <= 5300 {
                total += schedule.advance(5300).span;
            }
        }
        assert!((290..310).contains(&(total / 100_000)), "{total}");
    }
}
