//! `wasmheat run`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use wasmheat::Wasm;
use wasmtime::Trap;
use wasmtime_wasi::I32Exit;

use crate::guest::Guest;
use crate::options::Options;
use crate::outputs::Output;
use crate::session::{self, Session};
use crate::supervise::{Ending, supervise};
use crate::terminal;

pub const DEFAULT_OUTPUT: &str = "wasmheat.pb.gz";
/// What Wasmtime exits with after a trap: the status of an abort.
const TRAP_STATUS: i32 = if cfg!(windows) { 3 } else { 134 };

pub fn run(options: Options) -> Result<ExitCode> {
    let outputs = session::outputs(&options)?;
    let wasm = options.guest.read_wasm()?;
    run_with(options, &wasm, outputs)
}

pub fn run_with(mut options: Options, wasm: &Wasm, outputs: Vec<Output>) -> Result<ExitCode> {
    options.adapt(wasm, false);
    let mut session = Session::new(&options, outputs, |_| {})?;
    let profiler = session.profiler.clone();
    let guest = Guest::load(
        &options.guest,
        wasm,
        &session.engine,
        &profiler,
        options.quiet,
    )?;
    let stubs = guest.stubs();

    session.start()?;
    let ending = match supervise(options.timeout, move || guest.run(&profiler))? {
        // A guest that could not even be linked leaves any earlier profile as it is.
        Ending::Finished(result) => Ending::Finished(result?),
        Ending::TimedOut => Ending::TimedOut,
        Ending::Signalled(signal) => Ending::Signalled(signal),
    };
    // Before anything is printed, as a guest that is still running may be holding up stderr.
    let outcome = session.finish(stubs.warning())?;
    let (status, signal) = report_ending(ending, options.timeout);
    let has_failed = !outcome.report();
    if let Some(signal) = signal {
        // A shell can only tell that we were interrupted if we die of the signal.
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    std::process::exit(if status == 0 && has_failed { 1 } else { status })
}

/// Says why the guest ended, unless it chose to. Returns its status, and the signal that ended it.
pub fn report_ending(
    ending: Ending<wasmtime::Result<()>>,
    timeout: Option<Duration>,
) -> (i32, Option<i32>) {
    match ending {
        Ending::Finished(Ok(())) => (0, None),
        Ending::Finished(Err(error)) => {
            if let Some(exit) = error.downcast_ref::<I32Exit>() {
                return (exit.0, None);
            }
            let status = if error.is::<Trap>() { TRAP_STATUS } else { 1 };
            terminal::error(&anyhow::Error::from(error).context("the guest failed"));
            (status, None)
        }
        Ending::TimedOut => {
            let timeout = humantime::format_duration(timeout.unwrap_or_default());
            terminal::error(&anyhow!("the guest timed out after {timeout}"));
            (TRAP_STATUS, None)
        }
        Ending::Signalled(signal) => (128 + signal, Some(signal)),
    }
}
