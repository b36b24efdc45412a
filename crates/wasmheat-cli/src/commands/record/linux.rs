//! Sampling a host of Wasmtime until it ends, the time is up, or a signal comes.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGQUIT};
use wasmheat::http::{Pprof, Push, Pusher};
use wasmheat::profile::Format;
use wasmheat::{Error, Wasm};
use wasmheat_record::{Recorder, Settings};

use super::program::{self, GRACE, wait_until};
use super::{Arguments, Event};
use crate::output::Output;
use crate::runner::live::{self, Live};
use crate::runner::outcome::Outcome;
use crate::runner::supervise::signals::Signals;
use crate::terminal;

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
    let outputs = arguments.outputs(program)?;
    let settings = settings(arguments, &outputs)?;
    let mut live = Live::prepare(&arguments.live, &arguments.shown.application(program))?;

    let (recorder, mut child) = match arguments.pid {
        Some(pid) => (Recorder::attach(settings, pid)?, None),
        None => {
            let mut command = Command::new(&arguments.command[0]);
            command.args(&arguments.command[1..]);
            match Recorder::spawn(settings, command) {
                Ok((recorder, child)) => (recorder, Some(child)),
                Err(Error::System {
                    action: wasmheat_record::STARTING,
                    source,
                }) => {
                    return Ok(program::not_started(&source, program));
                }
                Err(error) => return Err(error.into()),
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
    let status = child.map(|child| wait_for(child, &signals)).transpose()?;
    Ok(program::status(status, is_written))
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

fn settings(arguments: &Arguments, outputs: &[Output]) -> Result<Settings> {
    let (mut settings, shown) = (Settings::default(), &arguments.shown);
    settings.event = match arguments.event {
        Event::Wall => wasmheat::Event::Wall,
        _ => wasmheat::Event::Cpu,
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
