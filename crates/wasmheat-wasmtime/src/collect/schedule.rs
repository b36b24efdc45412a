//! When samples are due.

use std::hash::{BuildHasher, RandomState};

/// Beyond this many missed ticks, they are counted by division and not one by one.
const MAX_REPLAYED_TICKS: u64 = 16;

/// Ticks whose gaps are random, from half a period to one and a half. Times are nanoseconds.
///
/// Each gap is drawn afresh, so no periodic guest can lock onto them. The ticks do not depend on
/// when a guest starts, so runs shorter than a period are sampled without bias.
pub struct Schedule {
    period: u64,
    due: u64,
    /// The time between the tick before `due` and `due`.
    gap: u64,
    random: u64,
}

/// The ticks that one sample stands for.
#[derive(Clone, Copy, Debug)]
pub struct Ticks {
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
            due: 0,
            gap: 0,
            random: RandomState::new().hash_one(now),
        };
        schedule.join_at(now);
        schedule
    }

    /// When the next tick is due.
    pub fn due(&self) -> u64 {
        self.due
    }

    /// Takes the due tick, and every later one up to `now`.
    pub fn advance(&mut self, now: u64) -> Ticks {
        let (first_due, first_gap) = (self.due, self.gap);
        let mut count = 1;
        let mut last = first_due;
        if now.saturating_sub(first_due) > MAX_REPLAYED_TICKS * self.period {
            self.join_at(now);
            last = self.due - self.gap;
            count += (last - first_due + self.period / 2) / self.period;
        } else {
            self.step();
            while self.due <= now {
                (last, count) = (self.due, count + 1);
                self.step();
            }
        }
        Ticks {
            count,
            first_due,
            first_gap,
            span: first_gap + (last - first_due),
        }
    }

    fn step(&mut self) {
        self.gap = self.period / 2 + self.random_below(self.period);
        self.due += self.gap;
    }

    /// Puts `now` at a random point of the ticks. A long gap is the likelier to hold that point.
    fn join_at(&mut self, now: u64) {
        loop {
            self.step();
            let rest = self.random_below(self.period / 2 * 3);
            if rest < self.gap {
                self.due = now + rest + 1;
                return;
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
        assert!((9_850..=10_150).contains(&phases.iter().sum::<i32>()));
        assert!(phases.iter().all(|count| (800..1200).contains(count)));
    }

    #[test]
    fn a_late_sample_stands_for_the_ticks_that_it_missed() {
        let mut schedule = Schedule::new(1000, 0);
        let ticks = schedule.advance(3_600_000_000_000);
        assert!(ticks.count.abs_diff(3_600_000_000) <= 4);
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
