//! wzprof's command lines, such as `wasmheat -sample 1 -memprofile mem.pprof app.wasm`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, FromArgMatches};
use wasmheat::Wasm;

use crate::commands::run;
use crate::output::Output;
use crate::runner::guest::GuestFile;
use crate::runner::options::Options;
use crate::terminal;

pub const HELP: &str = "wzprof's command lines work too: wasmheat [-cpuprofile FILE] [-memprofile FILE] \
    [-sample RATIO] [-inuse] [-iowait] [-mount HOST:GUEST[:ro],...] [-pprof-addr ADDRESS] [-verbose] MODULE [ARGS]...";

const WITH_VALUE: [&str; 5] = ["cpuprofile", "memprofile", "sample", "pprof-addr", "mount"];
const SWITCHES: [&str; 5] = ["inuse", "iowait", "host", "verbose", "version"];
const DEFAULT_SAMPLE: f64 = 1.0 / 19.0;
/// A ratio of allocations becomes the rate at which blocks of this size are sampled that often.
const USUAL_BLOCK_BYTES: f64 = 64.0;
const MAX_FREQUENCY: f64 = 19_000.0;

const CPU: &[(&str, &str)] = &[
    ("samples", "samples"),
    ("calls", "samples"),
    ("cpu", "cpu"),
    ("wall", "cpu"),
];
const MEMORY: &[(&str, &str)] = &[
    ("alloc_objects", "alloc_objects"),
    ("alloc_space", "alloc_space"),
    ("inuse_objects", "inuse_objects"),
    ("inuse_space", "inuse_space"),
];

#[derive(Default)]
struct Flags {
    cpu_profile: Option<String>,
    memory_profile: Option<String>,
    sample: Option<f64>,
    address: Option<String>,
    mounts: String,
    switches: Vec<&'static str>,
    command: Vec<String>,
}

/// Whether it starts with one of wzprof's flags, or with a module.
pub fn is_its_command_line(words: &[OsString]) -> bool {
    let first = words.first().and_then(|word| word.to_str()).unwrap_or("");
    match flag(first) {
        Some((name, _)) => {
            first != "--version" && (WITH_VALUE.contains(&name) || SWITCHES.contains(&name))
        }
        None => first.ends_with(".wasm"),
    }
}

pub fn run(words: &[OsString]) -> Result<ExitCode> {
    let flags = Flags::parse(words)?;
    if flags.has("version") {
        terminal::print(concat!("wasmheat ", env!("CARGO_PKG_VERSION"), "\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if flags.has("host") {
        terminal::warning(
            "-host has no counterpart, and the guest is profiled as usual; to profile wasmheat itself, run it under perf",
        );
    }
    let module = Path::new(
        flags
            .command
            .first()
            .with_context(|| format!("no module was given\n{HELP}"))?,
    );
    ensure!(
        flags.cpu_profile.is_none() || flags.cpu_profile != flags.memory_profile,
        "-cpuprofile and -memprofile name the same file"
    );
    let memory = if flags.has("inuse") {
        MEMORY
    } else {
        &MEMORY[..2]
    };
    let wasm = Wasm::from_file(module)?;
    let command = Options::augment_args(clap::Command::new("wasmheat").no_binary_name(true));
    let options =
        Options::from_arg_matches(&command.try_get_matches_from(flags.translate(&wasm)?)?)?;
    let inputs = options.guest.input_files();
    let files = [(&flags.cpu_profile, CPU), (&flags.memory_profile, memory)].into_iter();
    let outputs = files.filter_map(|(path, columns)| {
        Some(Output::pprof(path.as_ref()?.as_ref(), &inputs, columns))
    });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    if outputs.is_empty() && flags.address.is_none() {
        terminal::warning(&format!(
            "no profile was asked for; use `wasmheat run {}`, or put -cpuprofile FILE before the module",
            module.display()
        ));
    }
    run::run_with(options, &GuestFile::new(&flags.command[0], wasm), outputs)
}

/// The name of a flag with one dash or two, and what follows its `=`.
fn flag(word: &str) -> Option<(&str, Option<&str>)> {
    let rest = word.strip_prefix('-')?;
    let rest = rest.strip_prefix('-').unwrap_or(rest);
    let split = rest
        .split_once('=')
        .map_or((rest, None), |(name, value)| (name, Some(value)));
    (!rest.is_empty()).then_some(split)
}

impl Flags {
    fn parse(words: &[OsString]) -> Result<Self> {
        let words = words
            .iter()
            .map(|word| word.to_str().context("an argument is not UTF-8"));
        let mut words = words.collect::<Result<Vec<_>>>()?.into_iter().peekable();
        let mut flags = Self::default();
        while let Some((name, value)) = words.peek().and_then(|word| flag(word)) {
            words.next();
            if let Some(switch) = SWITCHES.into_iter().find(|switch| *switch == name) {
                flags.switches.retain(|known| *known != switch);
                match value.unwrap_or("true") {
                    "1" | "t" | "T" | "true" | "True" | "TRUE" => flags.switches.push(switch),
                    "0" | "f" | "F" | "false" | "False" | "FALSE" => {}
                    other => bail!("-{name} is true or false, not `{other}`"),
                }
                continue;
            }
            ensure!(
                WITH_VALUE.contains(&name),
                "wzprof has no flag -{name}; wasmheat's own options follow `wasmheat run`\n{HELP}"
            );
            let value = value
                .or_else(|| words.next())
                .with_context(|| format!("-{name} needs a value"))?;
            let given = Some(value.to_owned()).filter(|value| !value.is_empty());
            match name {
                "cpuprofile" => flags.cpu_profile = given,
                "memprofile" => flags.memory_profile = given,
                "pprof-addr" => flags.address = given,
                "mount" => value.clone_into(&mut flags.mounts),
                _ => {
                    let ratio = value.parse().ok().filter(|ratio: &f64| *ratio >= 0.0);
                    flags.sample = Some(ratio.with_context(|| {
                        format!("-sample is a ratio from 0 to 1, not `{value}`")
                    })?);
                }
            }
        }
        words.next_if_eq(&"--");
        flags.command = words.map(str::to_owned).collect();
        Ok(flags)
    }

    fn has(&self, switch: &str) -> bool {
        self.switches.contains(&switch)
    }

    /// The options of `wasmheat run` that do the same.
    fn translate(&self, wasm: &Wasm) -> Result<Vec<String>> {
        let sample = self.sample.unwrap_or(DEFAULT_SAMPLE).clamp(1e-6, 1.0);
        let wants_heap = self.memory_profile.is_some() || self.address.is_some();
        let mut words = Vec::new();
        // Timed calls are wzprof's way, but they go with neither the heap nor a language's stacks.
        if self.cpu_profile.is_some() && !wants_heap && wasm.language().is_none() {
            words.extend(["--event=calls".to_owned(), format!("--sample={sample}")]);
        } else {
            let time = self
                .cpu_profile
                .as_ref()
                .map(|_| if self.has("iowait") { "wall" } else { "cpu" });
            let events = Vec::from_iter(time.into_iter().chain(wants_heap.then_some("heap")));
            words.push(format!(
                "--event={}",
                if events.is_empty() {
                    "none".to_owned()
                } else {
                    events.join(",")
                }
            ));
            words.push(format!(
                "--frequency={}",
                (sample * MAX_FREQUENCY).round().max(1.0)
            ));
        }
        let rate = if sample < 1.0 {
            (USUAL_BLOCK_BYTES / sample).round()
        } else {
            0.0
        };
        words.extend(wants_heap.then(|| format!("--heap-rate={rate}")));
        words.extend((!self.has("iowait")).then(|| "--no-host-time".to_owned()));
        words.extend((!self.has("verbose")).then(|| "--quiet".to_owned()));
        words.extend(
            self.address
                .iter()
                .map(|address| format!("--listen={address}")),
        );
        for mount in self.mounts.split(',').filter(|mount| !mount.is_empty()) {
            let (option, paths) = mount
                .strip_suffix(":ro")
                .map_or(("dir", mount), |paths| ("read-only-dir", paths));
            let (host, guest) = (paths.rsplit_once(':')).with_context(|| {
                format!("a mount is HOST:GUEST or HOST:GUEST:ro, not `{mount}`")
            })?;
            words.push(format!("--{option}={host}::{guest}"));
        }
        words.push("--".to_owned());
        words.extend_from_slice(&self.command);
        Ok(words)
    }
}
