//! A run whose output is kept and whose cost is measured, to compare it with others.

use std::cell::Cell;
use std::time::Duration;

use hyper::body::Bytes;
use wasmtime::Store;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::cli::StdoutStream;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

use super::stdin::ReplayedStdin;
use super::wasi::Host;

/// A guest that prints more gets an error from its write.
const MAX_OUTPUT_BYTES: usize = 1 << 30;

pub struct Trial {
    pub(super) stdin: ReplayedStdin,
    /// The results of `--invoke` go here too.
    stdout: MemoryOutputPipe,
    stderr: MemoryOutputPipe,
    cost: Cell<Cost>,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The CPU time of the guest's thread, where the system tells that, and else elapsed time.
    pub time: Duration,
    /// 0 unless the engine meters it.
    pub fuel: u64,
}

/// The clock and the fuel that is left, at one moment.
#[derive(Clone, Copy)]
pub(super) struct Reading(Duration, u64);

impl Trial {
    /// All trials with one `stdin` read the same.
    pub fn new(stdin: &ReplayedStdin) -> Self {
        Self {
            stdin: stdin.clone(),
            stdout: MemoryOutputPipe::new(MAX_OUTPUT_BYTES),
            stderr: MemoryOutputPipe::new(MAX_OUTPUT_BYTES),
            cost: Cell::default(),
        }
    }

    pub fn cost(&self) -> Cost {
        self.cost.get()
    }

    /// Stdout and stderr.
    pub fn output(&self) -> [Bytes; 2] {
        [self.stdout.contents(), self.stderr.contents()]
    }

    pub(super) fn capture(&self, world: &mut WasiCtxBuilder) {
        world
            .stdout(self.stdout.clone())
            .stderr(self.stderr.clone());
    }

    pub(super) fn print(&self, text: Vec<u8>) -> wasmtime::Result<()> {
        Ok(self.stdout.p2_stream().write(text.into())?)
    }

    /// Adds what has been spent in `store` since the reading.
    pub(super) fn charge(&self, Reading(time, fuel): Reading, store: &Store<Host>) {
        let (Reading(time_now, fuel_now), cost) = (Reading::of(store), self.cost.get());
        self.cost.set(Cost {
            time: cost.time + time_now.saturating_sub(time),
            fuel: cost.fuel + fuel.saturating_sub(fuel_now),
        });
    }
}

impl Reading {
    pub fn of(store: &Store<Host>) -> Self {
        let is_metered = store.engine().get_consume_fuel();
        let fuel = is_metered.then(|| store.get_fuel().ok()).flatten();
        Self(clock(), fuel.unwrap_or(0))
    }
}

#[cfg(unix)]
fn clock() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

#[cfg(not(unix))]
fn clock() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}
