//! Recording a program that runs on Node. `js/node-preload.cjs` does the work inside it.

mod results;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::json;
use wasmheat::Wasm;
use wasmheat_core::heap::check_description;

use self::results::Results;
use super::program::{self, GRACE, wait_until};
use super::{Arguments, Event};
use crate::commands::files::Destination;
use crate::input::DEFAULT_PROFILE;
use crate::runner::live::Live;
use crate::runner::outcome::Outcome;
use crate::runner::supervise::signals::Signals;
use crate::terminal;

/// The programs that are Node, or are there to run it.
const PROGRAMS: [&str; 7] = ["node", "nodejs", "npm", "npx", "pnpm", "yarn", "tsx"];
/// How long a program gets to handle a signal, which it can only do between two events. Its children
/// get as long to end after it.
const PATIENCE: Duration = Duration::from_secs(4);

pub fn is_node(program: &Path) -> bool {
    (program.file_stem()).is_some_and(|name| PROGRAMS.iter().any(|it| name == *it))
}

pub fn run(arguments: &Arguments, program: &Path) -> Result<ExitCode> {
    check(arguments)?;
    let is_pgo = arguments.event == Event::Pgo;
    let outputs = if is_pgo {
        Vec::new()
    } else {
        arguments.outputs(program)?
    };
    let training = is_pgo.then(|| Destination::new(Some(&arguments.output[0]), &arguments.command));
    let training = training.transpose()?;

    let folder = tempfile::Builder::new().prefix("wasmheat-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let options =
        furnish(folder.path(), arguments).context("cannot write to a temporary folder")?;
    let (mut command, start) = (Command::new(&arguments.command[0]), Instant::now());
    let mut child = match command
        .args(&arguments.command[1..])
        .env("NODE_OPTIONS", options)
        .spawn()
    {
        Ok(child) => child,
        Err(cause) => return Ok(program::not_started(&cause, program)),
    };
    // Only now, as the program would not inherit a signal that we were started to ignore.
    let status = wait_for(&mut child, &Signals::catch()?, folder.path())?;
    // A child, such as esbuild's service, often ends just after its parent.
    let own = format!("{}-", child.id());
    wait_until(Some(PATIENCE), || {
        let names = std::fs::read_dir(folder.path())
            .into_iter()
            .flatten()
            .flatten();
        let mut names = names.filter_map(|entry| entry.file_name().into_string().ok());
        !names.any(|name| name.ends_with(".open") && !name.starts_with(&own))
    });
    let duration = start.elapsed();

    let deliver = || {
        let mut results = Results::read(folder.path(), arguments)?;
        let Some(mut destination) = training else {
            let (mut profile, ownership) =
                (results.profile(arguments)?, &arguments.shown.ownership);
            // Merging has added up the durations of threads that ran side by side.
            profile.duration = profile.duration.min(duration);
            return Ok(Outcome::deliver(
                Some(profile),
                outputs,
                Live::default(),
                ownership,
                arguments.quiet,
            )
            .report());
        };
        destination.write_json(&results.training()?)?;
        results
            .notes
            .iter()
            .for_each(|note| terminal::warning(note));
        if !arguments.quiet {
            terminal::say(&destination.receipt());
        }
        Ok(true)
    };
    let is_written = deliver().unwrap_or_else(|error| {
        terminal::error(&error);
        false
    });
    drop(folder);
    Ok(program::status(Some(status), is_written))
}

fn check(arguments: &Arguments) -> Result<()> {
    let is_cpu = arguments.event == Event::Cpu;
    ensure!(
        arguments.pid.is_none(),
        "--pid can only sample a host of Wasmtime; start a program on Node under wasmheat, as in \
         `wasmheat record -- node app.js`"
    );
    ensure!(
        arguments.event != Event::Wall,
        "-e wall is only for a host of Wasmtime; on Node, `cpu` includes the time that a call blocks"
    );
    let options = [
        ("--timeout", arguments.timeout.is_some()),
        ("--host-frames", arguments.host_frames),
        ("--stack-bytes", arguments.stack_bytes.is_some()),
        ("--listen", arguments.live.listen.is_some()),
        ("--push", arguments.live.push.is_some()),
    ];
    if let Some((name, _)) = options.iter().find(|(_, is_given)| *is_given) {
        bail!("{name} is only for sampling a host of Wasmtime, and not for Node; leave it out");
    }
    for description in &arguments.probes.allocator {
        check_description(description).map_err(anyhow::Error::msg)?;
    }
    ensure!(
        is_cpu || arguments.frequency.is_none(),
        "--frequency is only for the cpu event"
    );
    ensure!(
        (1..=20_000).contains(&arguments.frequency.unwrap_or(1)),
        "the frequency must be from 1 to 20000 Hz"
    );
    ensure!(
        arguments.event != Event::Pgo
            || matches!(&arguments.output[..], [only] if only != Path::new(DEFAULT_PROFILE)),
        "a training run writes one JSON file; name it, as in -o profile.json"
    );
    if arguments.event == Event::Pgo {
        (arguments.module.iter()).try_for_each(|path| Wasm::from_file(path).map(drop))?;
    }
    Ok(())
}

/// Writes the scripts and their settings. Returns the value of `NODE_OPTIONS` that loads them.
fn furnish(folder: &Path, arguments: &Arguments) -> Result<OsString> {
    let event = arguments
        .event
        .to_possible_value()
        .expect("no event is hidden");
    let modules =
        (arguments.module.iter().map(std::path::absolute)).collect::<Result<Vec<_>, _>>()?;
    let mut instrument = vec![std::env::current_exe()?];
    let mut add = |words: &[&str]| instrument.extend(words.iter().map(PathBuf::from));
    let mut only = Vec::new();
    if arguments.event == Event::Pgo {
        add(&["pgo", "instrument", "--strategy", "counters"]);
        only = modules;
    } else {
        add(&["instrument", "--event", event.get_name()]);
        let probes = &arguments.probes;
        (probes.max_stacks.iter()).for_each(|it| add(&["--max-stacks", &it.to_string()]));
        (probes.allocator.iter()).for_each(|it| add(&["--allocator", it]));
        instrument.extend(
            modules
                .into_iter()
                .flat_map(|path| ["--possible-symbols".into(), path]),
        );
    }
    let settings = json!({
        "event": event.get_name(),
        "instrument": serde_json::to_value(instrument)?,
        "only": serde_json::to_value(only)?,
        "microseconds": 1_000_000 / arguments.frequency.unwrap_or(1000),
    });
    let preload = folder.join("preload.cjs");
    std::fs::write(folder.join("settings.json"), settings.to_string())?;
    std::fs::write(folder.join("wasmheat.cjs"), wasmheat_js::common_js_module())?;
    std::fs::write(&preload, wasmheat_js::NODE_PRELOAD)?;

    // Node reads a quoted word there as JSON has a string, but for the escapes of control characters.
    let mut options = OsString::from(format!("--require {} ", serde_json::to_string(&preload)?));
    options.extend(std::env::var_os("NODE_OPTIONS"));
    Ok(options)
}

/// Waits until the program ends, and sees to it that a signal ends it as it would have without us.
fn wait_for(child: &mut Child, signals: &Signals, folder: &Path) -> Result<ExitStatus> {
    let id = child.id();
    let mut has_ended = || !matches!(child.try_wait(), Ok(None));
    wait_until(None, || has_ended() || signals.caught().is_some());
    wait_until(Some(GRACE), &mut has_ended);
    let handles_signals = folder.join(format!("{id}.listens")).exists();
    // Nothing is written until the program ends, so it also gets a signal that was for us alone.
    #[cfg(unix)]
    if let Some(signal) = signals
        .caught()
        .and_then(rustix::process::Signal::from_named_raw)
        && let Some(pid) = rustix::process::Pid::from_raw(id as i32)
        && !(handles_signals && signal == rustix::process::Signal::INT || has_ended())
    {
        rustix::process::kill_process(pid, signal)?;
    }
    let is_writing = || folder.join(format!("{id}-0.finishing")).exists();
    wait_until(Some(PATIENCE), &mut has_ended);
    wait_until(None, || has_ended() || !(handles_signals || is_writing()));
    wait_until(Some(GRACE), &mut has_ended);
    if !has_ended() {
        // It would have died of the signal, but for our own handler.
        child.kill()?;
    }
    Ok(child.wait()?)
}
