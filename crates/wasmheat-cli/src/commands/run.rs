//! `wasmheat run`

use std::process::ExitCode;

use anyhow::Result;

use crate::output::Output;
use crate::runner::guest::{Guest, GuestFile, GuestFiles};
use crate::runner::misplaced;
use crate::runner::options::Options;
use crate::runner::session::{self, Session};
use crate::runner::supervise::supervise;
use crate::terminal;

pub fn run(options: Options) -> Result<ExitCode> {
    if let Some(warning) =
        misplaced::warning(&options.guest.command, !options.guest.invoke.is_empty())
    {
        terminal::warning(&warning);
    }
    let outputs = session::outputs(&options)?;
    let file = options.guest.read_main()?;
    run_with(options, &file, outputs)
}

pub fn run_with(mut options: Options, main: &GuestFile, outputs: Vec<Output>) -> Result<ExitCode> {
    let preloads = &options.guest.read_preloads()?;
    let files = GuestFiles { main, preloads };
    options.adapt(files, false)?;
    let mut session = Session::new(&options, files, outputs, |builder, _| builder)?;
    let profiler = session.profiler.clone();
    let guest = Guest::load(&options.guest, files, session.loader())?;
    let stack_bytes = guest.stack_bytes();
    let (remarks, is_recorded) = (guest.remarks.clone(), options.records());

    session.start()?;
    let (observer, seen) = (profiler.clone(), remarks.clone());
    let run = move || {
        guest.run(&observer, || {
            // The lock keeps a timeout from finding no recording.
            let seen = &mut seen.lock();
            if is_recorded {
                seen.add_imports(&observer.stop()?);
                observer.start()?;
            }
            Ok(())
        })
    };
    // A guest that could not even be linked leaves any earlier profile as it is.
    let ending = supervise(options.guest.timeout(options.timeout), stack_bytes, run)?;
    // Before anything is printed, as a guest that is still running may be holding up stderr.
    let outcome = session.finish(&remarks)?;
    let advice = (options.guest.advice_on_folders()).filter(|_| ending.is_failure());
    ending.exit(&profiler, || {
        let is_written = outcome.report();
        advice.iter().for_each(|advice| terminal::warning(advice));
        is_written
    })
}
