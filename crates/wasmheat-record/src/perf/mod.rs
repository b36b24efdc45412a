//! The kernel's side: its events, their ring buffers, and the records in those.

mod drain;
mod events;
mod permission;
mod record;
mod ring;

pub use self::drain::{Batch, Drain};
pub use self::events::{Events, Start, raise_file_limit};
pub use self::permission::{check_process, kernel_time_advice};
pub use self::record::{Record, Sample, What};

/// Nanoseconds, by the clock that records are stamped with.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
