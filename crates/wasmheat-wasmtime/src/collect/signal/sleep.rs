//! Watching a thread that waits, without disturbing it.
//!
//! Each signal restarts a wait, and a relative sleep comes out longer every time: by a quarter,
//! at 1 kHz. So after one signal has found a thread waiting, the worker takes its ticks from
//! outside, until the thread's CPU clock shows that it has run again.

use crate::platform::linux::cpu_of;

/// A thread that a signal found in a waiting system call.
pub(super) struct Sleep {
    /// How often it had given up the CPU by then.
    sleeps: i64,
    /// Its CPU clock, once it is known to be waiting in the same call again.
    cpu: Option<u64>,
}

impl Sleep {
    pub fn new(sleeps: i64) -> Self {
        Self { sleeps, cpu: None }
    }

    /// The thread's CPU clock, if it is certain that the same wait goes on.
    pub fn goes_on(&mut self, thread: libc::pid_t) -> Option<u64> {
        let cpu = cpu_of(thread)?;
        // The clock has moved since the signal, as the call had to be made again. That it is the
        // very next wait tells it from a later one.
        if self.cpu.is_none() && sleeps_of_waiting(thread)? == self.sleeps + 1 {
            self.cpu = Some(cpu);
            return cpu_of(thread).filter(|after| *after == cpu);
        }
        self.cpu.filter(|before| *before == cpu)
    }
}

/// How often a thread has given up the CPU. `None` unless it is waiting now.
fn sleeps_of_waiting(thread: libc::pid_t) -> Option<i64> {
    let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.trim()))
    };
    field("State:").filter(|state| state.starts_with('S'))?;
    field("voluntary_ctxt_switches:")?.parse().ok()
}
