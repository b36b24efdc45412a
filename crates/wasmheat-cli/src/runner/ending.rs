//! How a guest has ended, and ending the process in the same way.

use std::ffi::c_int;
use std::time::Duration;

use anyhow::anyhow;
use wasmheat::Profiler;
use wasmtime::{Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use crate::terminal;

/// What Wasmtime exits with after a trap: the status of an abort.
const TRAP_STATUS: i32 = if cfg!(windows) { 3 } else { 134 };

pub enum Ending {
    Finished(wasmtime::Result<()>),
    TimedOut(Duration),
    Signalled(c_int),
}

impl Ending {
    /// Whether the guest has ended by itself, and not with a status of 0.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Finished(Err(error)) if error.downcast_ref::<I32Exit>().is_none_or(|exit| exit.0 != 0))
    }

    /// Says why the guest ended, unless it chose to, then calls `report`, and exits as the guest
    /// did. If `report` says that an output is missing, a status of 0 becomes 1.
    pub fn exit(self, profiler: &Profiler, report: impl FnOnce() -> bool) -> ! {
        let signal = match self {
            Self::Signalled(signal) => Some(signal),
            _ => None,
        };
        let status = self.explain(profiler);
        let is_written = report();
        if let Some(signal) = signal {
            // A shell can only tell that we were interrupted if we die of the signal.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        std::process::exit(if status == 0 && !is_written {
            1
        } else {
            status
        })
    }

    fn explain(self, profiler: &Profiler) -> i32 {
        match self {
            Self::Finished(Ok(())) => 0,
            Self::Finished(Err(error)) => {
                if let Some(exit) = error.downcast_ref::<I32Exit>() {
                    return exit.0;
                }
                let status = if error.is::<Trap>() { TRAP_STATUS } else { 1 };
                terminal::error(
                    &with_source_backtrace(error, profiler).context("the guest failed"),
                );
                status
            }
            Self::TimedOut(timeout) => {
                let timeout = humantime::format_duration(timeout);
                terminal::error(&anyhow!("the guest timed out after {timeout}"));
                TRAP_STATUS
            }
            Self::Signalled(signal) => 128 + signal,
        }
    }
}

/// The same chain of causes, whose backtrace has the names and lines of the original module.
pub fn with_source_backtrace(error: wasmtime::Error, profiler: &Profiler) -> anyhow::Error {
    let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() else {
        return error.into();
    };
    let (engines, ours) = (
        backtrace.to_string(),
        profiler.describe_backtrace(backtrace),
    );
    let causes = error.chain().map(|cause| match cause.to_string() {
        text if text == engines && !ours.is_empty() => format!("wasm backtrace:\n{ours}"),
        text => text,
    });
    let mut causes = Vec::from_iter(causes);
    let root = anyhow!(causes.pop().unwrap_or_default());
    causes.into_iter().rfold(root, anyhow::Error::context)
}
