//! Recording a program until it ends, the time is up, or a signal comes.

use std::ffi::c_int;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGQUIT};
use signal_hook::low_level::emulate_default_handler;
use wasmheat::http::{Pprof, Push, Pusher};
use wasmheat::profile::Format;
use wasmheat::{Error, Wasm};
use wasmheat_record::{Recorder, Settings};

use super::{Arguments, Event};
use crate::input::sources::Sources;
use crate::output::{self, Output, Report};
use crate::runner::live::{self, Live};
use crate::runner::outcome::Outcome;
use crate::runner::supervise::signals::{CHECK_INTERVAL, Signals};
use crate::terminal;

/// A signal to our process group reaches the program too, which gets this long to end by it.
const GRACE: Duration = Duration::from_secs(1);
/// What a shell gives a command that it cannot find, and one that it cannot run.
const NOT_FOUND_STATUS: u8 = 127;
const NOT_EXECUTABLE_STATUS: u8 = 126;

impl live::Source for Recorder {
    fn pprof(&self) -> Pprof {
        Pprof::of(self.live())
    }

    fn push(&self, push: Push) -> Result<Pusher, Error> {
        push.start_of(self.live())
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let words = command_line(arguments);
    let program = Path::new(words.first().map_or("", String::as_str));
    // Linkers mark a module as executable, and the C library would then hand it to a shell.
    if arguments.pid.is_none()
        && program
            .extension()
            .is_some_and(|it| it == "wasm" || it == "wat")
    {
        let advice = "give the program that loads it, or use `wasmheat run`";
        let error = anyhow!("cannot run {}, as it is wasm; {advice}", program.display());
        return Ok(terminal::fail(&error, NOT_EXECUTABLE_STATUS.into()));
    }
    let outputs = outputs(arguments, program)?;
    let settings = settings(arguments, &outputs)?;
    let mut live = Live::prepare(&arguments.live, &arguments.shown.application(program))?;

    let (recorder, mut child) = match arguments.pid {
        Some(pid) => (Recorder::attach(settings, pid)?, None),
        None => {
            let mut command = Command::new(&arguments.command[0]);
            command.args(&arguments.command[1..]);
            match Recorder::spawn(settings, command) {
                Ok((recorder, child)) => (recorder, Some(child)),
                Err(error) => return not_started(error, program),
            }
        }
    };
    // Only now, as the program would not inherit a signal that we were started to ignore.
    let signals = Signals::catch()?;
    match live.start(&recorder, &words, arguments.quiet) {
        // The program is running by now, and its status must not be lost.
        Err(error) if child.is_some() => terminal::error(&error),
        result => result?,
    }
    if let Some(pid) = arguments.pid.filter(|_| !arguments.quiet) {
        let timeout = arguments.timeout.map(humantime::format_duration);
        let end = timeout.map_or("until it ends, or Ctrl-C".to_owned(), |it| {
            format!("for {it}")
        });
        terminal::say(&format!("recording process {pid} {end}\n"));
    }

    let mut has_ended = || match &mut child {
        Some(child) => !matches!(child.try_wait(), Ok(None)),
        None => recorder.has_ended(),
    };
    wait_until(arguments.timeout, || {
        has_ended() || signals.caught().is_some()
    });
    if arguments.pid.is_none() && signals.caught().is_some() {
        wait_until(Some(GRACE), has_ended);
    }
    let (profile, ownership) = (recorder.finish(), &arguments.shown.ownership);
    let is_written =
        Outcome::deliver(Some(profile), outputs, live, ownership, arguments.quiet).report();
    let own_status = if is_written {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    };
    match child.map(|child| wait_for(child, &signals)).transpose()? {
        Some(status) if !status.success() => Ok(match status.signal() {
            Some(signal) => die_of(signal),
            None => ExitCode::from(status.code().unwrap_or(1) as u8),
        }),
        _ => Ok(own_status),
    }
}

/// The program's own, if we attach to it.
fn command_line(arguments: &Arguments) -> Vec<String> {
    let Some(pid) = arguments.pid else {
        return Vec::from_iter(
            arguments
                .command
                .iter()
                .map(|it| it.to_string_lossy().into_owned()),
        );
    };
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    (String::from_utf8_lossy(&words)
        .split_terminator('\0')
        .map(str::to_owned))
    .collect()
}

fn outputs(arguments: &Arguments, program: &Path) -> Result<Vec<Output>> {
    let paths = arguments
        .output
        .iter()
        .map(|it| output::fill_in(it, program, arguments.pid.unwrap_or_else(std::process::id)));
    let report = Report {
        sources: Sources {
            folders: arguments.folders.clone(),
            module: arguments.module.clone(),
            symbols: None,
        },
        corrections: arguments.shown.ownership.corrections(),
        keeps_sample_type: false,
    };
    let named = Vec::from_iter(arguments.command.iter().map(PathBuf::from));
    let outputs = output::check(&Vec::from_iter(paths), &named, &report)?;
    ensure!(
        outputs.iter().all(|it| !it.has_format(Format::Pulley)),
        "a .data file holds Pulley's bytecode, which `wasmheat record` does not see"
    );
    Ok(outputs)
}

fn settings(arguments: &Arguments, outputs: &[Output]) -> Result<Settings> {
    let (mut settings, shown) = (Settings::default(), &arguments.shown);
    settings.event = match arguments.event {
        Event::Cpu => wasmheat::Event::Cpu,
        Event::Wall => wasmheat::Event::Wall,
    };
    settings.frequency = arguments.frequency.unwrap_or(settings.frequency);
    if let Some(bytes) = arguments.stack_bytes {
        settings.stack_bytes = bytes.try_into().unwrap_or(u32::MAX);
    }
    settings.modules = arguments
        .module
        .iter()
        .map(Wasm::from_file)
        .collect::<Result<_, _>>()?;
    settings.timeline = outputs.iter().any(|it| it.has_format(Format::Firefox));
    (settings.host_frames, settings.host_time) = (arguments.host_frames, !shown.no_host_time);
    (settings.keep, settings.skip) = (shown.keep.clone(), shown.skip.clone());
    settings.labels.extend(shown.label.iter().cloned());
    Ok(settings)
}

fn not_started(error: Error, program: &Path) -> Result<ExitCode> {
    let Error::System {
        action: wasmheat_record::STARTING,
        source,
    } = error
    else {
        return Err(error.into());
    };
    let status = match source.kind() {
        io::ErrorKind::NotFound => NOT_FOUND_STATUS,
        _ => NOT_EXECUTABLE_STATUS,
    };
    terminal::error(&anyhow!("cannot run {}: {source}", program.display()));
    Ok(status.into())
}

fn wait_until(timeout: Option<Duration>, mut is_over: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_over() {
        match timeout.map_or(CHECK_INTERVAL, |it| it.saturating_sub(start.elapsed())) {
            Duration::ZERO => return,
            left => std::thread::sleep(left.min(CHECK_INTERVAL)),
        }
    }
}

/// We never signal the program. If a signal that was for us alone comes first, that is the status.
fn wait_for(mut child: Child, signals: &Signals) -> io::Result<ExitStatus> {
    let is_from_keyboard = |it| matches!(it, SIGINT | SIGQUIT) && io::stdin().is_terminal();
    let for_us = || signals.caught().filter(|it| !is_from_keyboard(*it));
    wait_until(None, || {
        !matches!(child.try_wait(), Ok(None)) || for_us().is_some()
    });
    Ok(child.try_wait()?.unwrap_or_else(|| {
        terminal::warning(&format!("process {} is left running", child.id()));
        ExitStatus::from_raw(for_us().unwrap_or_default())
    }))
}

/// Only so can a shell tell that the program was killed.
fn die_of(signal: c_int) -> ExitCode {
    // Our core dump would take the place of the program's.
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = setrlimit(Resource::Core, none);
    let _ = emulate_default_handler(signal);
    ExitCode::from(128 + signal as u8)
}
