//! How much CPU time a tick of the monotonic clock stands for.
//!
//! A timer on the thread's CPU clock fires at the kernel's tick rate at most, and cannot be
//! jittered. So ticks come from the monotonic clock, and also find the thread off the CPU.

use std::mem;

use crate::collect::schedule::Ticks;
use crate::platform::linux::Interrupted;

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
        interrupted: Interrupted,
        sleeps: impl FnOnce() -> i64,
    ) -> u64 {
        let last = self.last.replace(now);
        let sent = self.sent_late_at.take().unwrap_or(ticks.first_due);
        let came_soon_after = |time| now.time.saturating_sub(time) < LATE_NANOSECONDS;
        let is_on_time = came_soon_after(ticks.first_due);
        let used = last.map_or(0, |last| now.cpu.saturating_sub(last.cpu));
        // A late signal found the thread either busy in the kernel, which shows as CPU time that
        // cannot have come before it was sent, or waiting for a CPU.
        let used_after = |time: u64| {
            last.map_or(0, |last| {
                used.saturating_sub(time.saturating_sub(last.time))
            })
        };
        let used_after_tick = used_after(ticks.first_due);
        let was_running = match interrupted {
            Interrupted::UserCode => came_soon_after(sent) || used_after_tick > 0,
            // A worker that has had to wait for a CPU tends to get one just as this thread wakes,
            // so its signal would blame the wait for the work that came before.
            Interrupted::SystemCall => is_on_time || used_after(sent) > 0,
            Interrupted::Wait => false,
        };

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
    use super::Interrupted::{SystemCall, UserCode, Wait};
    use super::*;
    use crate::collect::schedule::Schedule;

    /// The weight of a tick that was due at 1 ms, after one at 0. Times are microseconds.
    fn weight(time: u64, cpu: u64, sleeps: i64, interrupted: Interrupted) -> u64 {
        weight_if_sent(None, time, cpu, sleeps, interrupted)
    }

    fn weight_if_sent(
        sent: Option<u64>,
        time: u64,
        cpu: u64,
        sleeps: i64,
        interrupted: Interrupted,
    ) -> u64 {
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
            sent_late_at: sent.map(|time| time * 1000),
            ..CpuScale::default()
        };
        scale.weigh(usage(time, cpu), ticks, interrupted, || sleeps) / 1000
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
            let interrupted = [UserCode, UserCode, Wait][part];
            weights[part] += scale.weigh(Usage { time, cpu }, ticks, interrupted, || sleeps);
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
        assert_eq!(weight(1010, 1010, 0, UserCode), 1010, "running");
        assert_eq!(weight(9000, 400, 0, UserCode), 0, "preempted");
        assert_eq!(weight(1050, 900, 1, Wait), 0, "asleep");
        assert_eq!(weight(1010, 100, 1, UserCode), 775, "just woken");
        assert_eq!(
            weight(9000, 100, 1, SystemCall),
            0,
            "woken, with no CPU free"
        );
        assert_eq!(
            weight(9000, 8500, 1, SystemCall),
            8500,
            "in a long system call"
        );
    }

    #[test]
    fn a_late_worker_blames_no_system_call_for_the_work_before_it() {
        let weight =
            |sent, time, cpu, interrupted| weight_if_sent(Some(sent), time, cpu, 1, interrupted);
        assert_eq!(weight(3000, 3010, 700, SystemCall), 0, "waking");
        assert_eq!(
            weight(4000, 6000, 1400, SystemCall),
            0,
            "woken, with no CPU free"
        );
        assert_eq!(weight(3000, 3010, 1000, UserCode), 1000, "running");
        assert_eq!(
            weight(1100, 1110, 1000, SystemCall),
            1000,
            "the worker on time"
        );
        assert_eq!(
            weight(3000, 9000, 8500, SystemCall),
            8500,
            "in a long system call"
        );
    }
}
