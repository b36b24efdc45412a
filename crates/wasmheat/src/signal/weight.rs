//! How much CPU time a tick of the monotonic clock stands for.
//!
//! A timer on the thread's CPU clock fires at the kernel's tick rate at most, and cannot be
//! jittered. So ticks come from the monotonic clock, and also find the thread off the CPU.
#![allow(unsafe_code)]

use crate::clock;
use crate::schedule::Ticks;

/// A signal later than this did not find the thread running user code.
const LATE_NANOSECONDS: u64 = 250_000;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    time: u64,
    cpu: u64,
    /// How often the thread has given up the CPU to wait.
    pub sleeps: i64,
}

impl Usage {
    pub fn of_this_thread(time: u64) -> Self {
        // SAFETY: All zeros is a valid `rusage`, and the call writes nothing else.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        Self {
            time,
            cpu: clock::thread_cpu(),
            sleeps: usage.ru_nvcsw,
        }
    }
}

#[derive(Default)]
pub(super) struct CpuScale {
    /// At the tick before, unless the timer has only just been started.
    last: Option<Usage>,
    /// Whether the next signal is sent by the worker, which is never quite on time.
    expects_late_signal: bool,
}

impl CpuScale {
    pub fn note_asleep(&mut self, time: u64, cpu: u64) {
        self.last = self.last.map(|last| Usage { time, cpu, ..last });
    }

    pub fn expect_late_signal(&mut self) {
        self.expects_late_signal = true;
    }

    pub fn weigh(&mut self, now: Usage, ticks: Ticks, is_blocked: bool) -> u64 {
        let last = self.last.replace(now);
        let was_sent_late = std::mem::take(&mut self.expects_late_signal);
        if let Some(last) = last.filter(|last| last.sleeps == now.sleeps) {
            return now.cpu.saturating_sub(last.cpu);
        }
        // The CPU time since the last tick would land on the wait, or short-change the code just
        // after it. Instead a tick weighs its whole gap if the thread was running, or nothing.
        if is_blocked {
            return 0;
        }
        if now.time.saturating_sub(ticks.first_due) < LATE_NANOSECONDS {
            return ticks.span;
        }
        // Late: either busy in the kernel, which shows as CPU time that cannot have come before
        // the tick, or waiting for a CPU.
        let cpu_after_tick = last.map_or(0, |last| {
            now.cpu
                .saturating_sub(last.cpu)
                .saturating_sub(ticks.first_due.saturating_sub(last.time))
        });
        if cpu_after_tick > 0 || was_sent_late {
            ticks.first_gap + cpu_after_tick
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weight of a tick that was due at 1 ms, after one at 0. Times are microseconds.
    fn weight(time: u64, cpu: u64, sleeps: i64, is_blocked: bool) -> u64 {
        let usage = |time: u64, cpu: u64, sleeps| Usage {
            time: time * 1000,
            cpu: cpu * 1000,
            sleeps,
        };
        let ticks = Ticks {
            count: 1,
            first_due: 1_000_000,
            first_gap: 1_000_000,
            span: 1_000_000,
        };
        let mut scale = CpuScale {
            last: Some(usage(0, 0, 0)),
            ..CpuScale::default()
        };
        scale.weigh(usage(time, cpu, sleeps), ticks, is_blocked) / 1000
    }

    #[test]
    fn weighs_only_time_on_the_cpu() {
        assert_eq!(weight(1010, 1010, 0, false), 1010, "running");
        assert_eq!(weight(9000, 400, 0, false), 400, "preempted");
        assert_eq!(weight(1050, 900, 1, true), 0, "asleep");
        assert_eq!(weight(1010, 100, 1, false), 1000, "just woken");
        assert_eq!(weight(9000, 100, 1, false), 0, "woken, with no CPU free");
        assert_eq!(weight(9000, 8500, 1, false), 8500, "in a long system call");
    }
}
