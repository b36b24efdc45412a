//! How much CPU time a tick of the monotonic clock stands for.
//!
//! A timer on the thread's CPU clock fires at the kernel's tick rate at most, and cannot be
//! jittered. So ticks come from the monotonic clock, and also find the thread off the CPU.

use std::mem;

use crate::collect::schedule::Ticks;

/// A signal later than this did not find the thread running user code.
const LATE_NANOSECONDS: u64 = 250_000;
/// A thread that was off the CPU for less than this cannot have slept.
const SHORTEST_SLEEP_NANOSECONDS: u64 = 10_000;

/// What is owed is spread over about this many samples, so that it favours no place.
const REPAYING_SAMPLES: i64 = 4;

/// A thread's CPU clock at one time.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub time: u64,
    pub cpu: u64,
}

#[derive(Default)]
pub(super) struct CpuScale {
    /// At the tick before, unless the timer has only just been started.
    last: Option<Usage>,
    /// How often the thread had slept when that was last looked up, unless it has slept since.
    sleeps: Option<i64>,
    /// The CPU time used, less the weight given. Later samples make up for it.
    owed: i64,
    /// When the worker has sent the next signal, if it has. It is never quite on time.
    sent_late_at: Option<u64>,
}

impl CpuScale {
    pub fn note_asleep(&mut self, usage: Usage) {
        self.last = Some(usage);
        self.sleeps = None;
    }

    pub fn expect_late_signal(&mut self, now: u64) {
        self.sent_late_at = Some(now);
    }

    pub fn weigh(
        &mut self,
        now: Usage,
        ticks: Ticks,
        is_blocked: bool,
        sleeps: impl FnOnce() -> i64,
    ) -> u64 {
        let last = self.last.replace(now);
        // One that took long even so has found the thread awake, but waiting for a CPU.
        let was_sent_late = (self.sent_late_at.take())
            .is_some_and(|sent| now.time.saturating_sub(sent) < LATE_NANOSECONDS);
        let is_on_time = now.time.saturating_sub(ticks.first_due) < LATE_NANOSECONDS;
        let used = last.map_or(0, |last| now.cpu.saturating_sub(last.cpu));
        // A late signal found the thread either busy in the kernel, which shows as CPU time that
        // cannot have come before the tick, or waiting for a CPU.
        let used_after_tick = last.map_or(0, |last| {
            used.saturating_sub(ticks.first_due.saturating_sub(last.time))
        });
        let was_running = !is_blocked && (is_on_time || was_sent_late || used_after_tick > 0);

        let has_run_throughout = last.is_some_and(|last| {
            used + SHORTEST_SLEEP_NANOSECONDS > now.time.saturating_sub(last.time)
        });
        let has_slept = (!has_run_throughout || self.sleeps.is_none()) && {
            let sleeps = Some(sleeps());
            mem::replace(&mut self.sleeps, sleeps) != sleeps
        };
        let estimate = match (was_running, has_slept) {
            // Threads tend to lose their CPU at system calls, so a late sample is no fair one.
            (false, _) => 0,
            (true, false) => used,
            // The CPU time since the last tick would short-change the code just after a wait.
            // Instead a tick that finds the thread running weighs its whole gap.
            (true, true) if is_on_time => ticks.span,
            (true, true) => ticks.first_gap + used_after_tick,
        } as i64;
        if last.is_some() {
            self.owed += used as i64 - estimate;
        }
        let repaid = (self.owed / REPAYING_SAMPLES).clamp(-estimate / 2, estimate);
        self.owed -= repaid;
        (estimate + repaid) as u64
    }

    /// CPU time beyond `limit` that no sample has stood for, and none should any more.
    pub fn take_unsampled(&mut self, limit: u64) -> u64 {
        let excess = (self.owed - limit as i64).max(0);
        self.owed -= excess;
        excess as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::schedule::Schedule;

    /// The weight of a tick that was due at 1 ms, after one at 0. Times are microseconds.
    fn weight(time: u64, cpu: u64, sleeps: i64, is_blocked: bool) -> u64 {
        let usage = |time: u64, cpu: u64| Usage {
            time: time * 1000,
            cpu: cpu * 1000,
        };
        let ticks = Ticks {
            count: 1,
            first_due: 1_000_000,
            first_gap: 1_000_000,
            span: 1_000_000,
        };
        let mut scale = CpuScale {
            last: Some(usage(0, 0)),
            sleeps: Some(0),
            ..CpuScale::default()
        };
        scale.weigh(usage(time, cpu), ticks, is_blocked, || sleeps) / 1000
    }

    #[test]
    fn equal_bursts_after_each_sleep_weigh_the_same_and_add_up() {
        const BURST: u64 = 300_000;
        const ROUND: u64 = 7 * BURST;
        const ROUNDS: u64 = 500_000;
        // Each round has two bursts of work, and then a sleep.
        let mut schedule = Schedule::new(1_000_000, ROUND);
        let (mut scale, mut weights) = (CpuScale::default(), [0; 3]);
        let mut restarted_sleeps = 0;
        while schedule.due() < (1 + ROUNDS) * ROUND {
            let time = schedule.due();
            let (round, phase) = (time / ROUND, time % ROUND);
            let cpu = round * 2 * BURST + phase.min(2 * BURST);
            let part = (phase / BURST).min(2) as usize;
            let sleeps = round as i64 + i64::from(part == 2) + restarted_sleeps;
            restarted_sleeps += i64::from(part == 2);
            let ticks = schedule.advance(time);
            weights[part] += scale.weigh(Usage { time, cpu }, ticks, part == 2, || sleeps);
        }
        let shares = weights.map(|weight| weight as f64 / (ROUNDS * BURST) as f64);
        let [early, late, asleep] = shares;
        assert!(
            (early - 1.0).abs() < 0.04 && (late - 1.0).abs() < 0.04,
            "{shares:?}"
        );
        assert_eq!(asleep, 0.0);
    }

    #[test]
    fn weighs_only_time_on_the_cpu() {
        assert_eq!(weight(1010, 1010, 0, false), 1010, "running");
        assert_eq!(weight(9000, 400, 0, false), 0, "preempted");
        assert_eq!(weight(1050, 900, 1, true), 0, "asleep");
        assert_eq!(weight(1010, 100, 1, false), 775, "just woken");
        assert_eq!(weight(9000, 100, 1, false), 0, "woken, with no CPU free");
        assert_eq!(weight(9000, 8500, 1, false), 8500, "in a long system call");
    }
}
