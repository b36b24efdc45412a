//! Clocks that read the same on every run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use wasmtime::{Caller, Extern, Linker};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock};

/// Each reading is this much later, so that a guest that waits for the clock gets there.
const STEP_NANOSECONDS: u64 = 1000;
/// The start of the year 2000.
const WALL_START: Duration = Duration::from_secs(946_684_800);

#[derive(Clone, Default)]
pub struct FixedClock(Arc<AtomicU64>);

impl FixedClock {
    fn advance(&self, nanoseconds: u64) -> u64 {
        self.0
            .fetch_add(nanoseconds, Relaxed)
            .wrapping_add(nanoseconds)
    }

    /// Makes a sleep move the clock. Otherwise a runtime that sleeps until a deadline never wakes.
    pub fn follow_sleeps<T: Send + 'static>(
        &self,
        linker: &mut Linker<T>,
        wasi: fn(&mut T) -> &mut WasiP1Ctx,
    ) -> wasmtime::Result<()> {
        let clock = self.clone();
        let poll = move |mut caller: Caller<'_, T>,
                         subscriptions: i32,
                         events: i32,
                         count: i32,
                         event_count: i32| {
            let memory = caller.get_export("memory").and_then(Extern::into_memory);
            let memory =
                memory.ok_or_else(|| wasmtime::format_err!("missing required memory export"))?;
            let (bytes, host) = memory.data_and_store_mut(&mut caller);
            let timeouts = clock.timeouts(
                bytes
                    .get(subscriptions as u32 as usize..)
                    .unwrap_or_default(),
                count as u32 as usize,
            );
            let mut guest_memory = wiggle::GuestMemory::Unshared(bytes);
            let poll = wasmtime_wasi::p1::wasi_snapshot_preview1::poll_oneoff(
                wasi(host),
                &mut guest_memory,
                subscriptions,
                events,
                count,
                event_count,
            );
            let status = wasmtime_wasi::runtime::in_tokio(poll)?;
            // With anything else to wait for, how long it took is not the guest's to decide.
            if status == 0 && timeouts.len() == count as usize {
                clock.advance(timeouts.into_iter().min().unwrap_or(0));
            }
            Ok(status)
        };
        linker
            .allow_shadowing(true)
            .func_wrap("wasi_snapshot_preview1", "poll_oneoff", poll)?
            .allow_shadowing(false);
        Ok(())
    }

    /// How far off each of WASI's subscriptions to a clock is.
    fn timeouts(&self, subscriptions: &[u8], count: usize) -> Vec<u64> {
        const TAG: usize = 8;
        const CLOCK_ID: usize = 16;
        const TIMEOUT: usize = 24;
        const IS_ABSOLUTE: usize = 40;
        let clocks = subscriptions
            .as_chunks::<48>()
            .0
            .iter()
            .take(count)
            .filter(|fields| fields[TAG] == 0);
        let timeouts = clocks.map(|fields| {
            let timeout = u64::from_le_bytes(std::array::from_fn(|byte| fields[TIMEOUT + byte]));
            let origin = if fields[CLOCK_ID] == 0 {
                WALL_START.as_nanos() as u64
            } else {
                0
            };
            let now = origin.saturating_add(self.advance(0));
            timeout.saturating_sub(if fields[IS_ABSOLUTE] & 1 == 1 { now } else { 0 })
        });
        timeouts.collect()
    }
}

impl HostMonotonicClock for FixedClock {
    fn resolution(&self) -> u64 {
        STEP_NANOSECONDS
    }

    fn now(&self) -> u64 {
        self.advance(STEP_NANOSECONDS)
    }
}

impl HostWallClock for FixedClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(STEP_NANOSECONDS)
    }

    fn now(&self) -> Duration {
        WALL_START + Duration::from_nanos(self.advance(STEP_NANOSECONDS))
    }
}
