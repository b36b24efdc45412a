//! What a program on Node has left in the folder of its recording.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use wasmheat::profile::internal::{Filter, SKIPPED_FRAME};
use wasmheat::profile::{FrameKind, Label, LabelValue};
use wasmheat::standalone::Resolver;
use wasmheat::{Profile, Wasm, pgo};

use crate::commands::files::read_profile;
use crate::commands::record::{Arguments, Event};
use crate::commands::resolve;
use crate::input::sources::fitting_symbols;
use crate::runner::options::Shown;

/// A smaller module that cannot get probes is taken for a test of the engine's features.
const MIN_MODULE_BYTES: usize = 256;
/// A thread that never blocks is also kept waiting a little.
const NOTED_WAITING_PERCENT: f64 = 10.0;

pub struct Results {
    modules: Vec<Wasm>,
    /// The path of each module's copy, and its name.
    names: Vec<(String, String)>,
    files: Vec<PathBuf>,
    /// What was lost.
    pub notes: Vec<String>,
}

impl Results {
    pub fn read(folder: &Path, arguments: &Arguments) -> Result<Self> {
        let entries = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>>>()?;
        paths.sort();
        let ending_in = |ending| {
            paths
                .iter()
                .filter(move |it| it.extension() == Some(std::ffi::OsStr::new(ending)))
        };

        let (mut modules, mut notes, mut minor_notes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut names, mut unused) = (Vec::new(), Vec::from_iter(&arguments.module));
        for copy in ending_in("wasm") {
            let stem = copy.file_stem().unwrap_or_default().to_string_lossy();
            let path = std::fs::read_to_string(copy.with_extension("path")).ok();
            let name = path.clone().unwrap_or_else(|| format!("wasm-{stem}"));
            let bytes = std::fs::read(copy)?;
            names.push((copy.display().to_string(), name.clone()));
            if let Ok(refusal) = std::fs::read_to_string(copy.with_extension("refused")) {
                // The last cause, and then the advice.
                let lines = refusal
                    .lines()
                    .map(|line| line.split_once(": ").map_or(line, |it| it.1));
                let reason = Vec::from_iter(lines).join("; ");
                let list = if bytes.len() < MIN_MODULE_BYTES {
                    &mut minor_notes
                } else {
                    &mut notes
                };
                list.push(format!(
                    "{name} ran without probes, and is missing from the profile: {reason}"
                ));
            } else if let Ok(wasm) = Wasm::new(name, path.map(PathBuf::from), bytes) {
                let fitting = Vec::from_iter(fitting_symbols(&wasm, &arguments.module));
                unused.retain(|file| fitting.iter().all(|(used, _)| used != file));
                modules.push(fitting.into_iter().next().map_or(wasm, |(_, named)| named));
            }
        }
        if let count @ 1.. = ending_in("open").count() {
            let threads = if count == 1 { "thread" } else { "threads" };
            notes.push(format!(
                "what {count} {threads} recorded is missing or incomplete; a worker must be idle when it is \
                 ended, and a process must end through JavaScript, at most 4 seconds after the command"
            ));
        }
        notes.extend(ending_in("crowded").next().map(|_| {
            "a thread made over 1,000 instances, so older ones were read early, and what those did \
             later is missing; reuse instances"
                .to_owned()
        }));
        notes.extend(ending_in("unsampled").next().map(|_| {
            "a process that runs wasm has no samples, as Node gave it no inspector; use -e fuel"
                .to_owned()
        }));
        let files = Vec::from_iter(ending_in("result").cloned());
        match notes.iter().chain(&minor_notes).next() {
            _ if !files.is_empty() && (arguments.event == Event::Cpu || !modules.is_empty()) => {
                notes.extend(unused.iter().map(|file| {
                    format!(
                        "{} matches no module that was recorded, and was not used; give a build \
                         with exactly the same code, such as the file before it was stripped",
                        file.display()
                    )
                }));
                Ok(Self {
                    modules,
                    names,
                    files,
                    notes,
                })
            }
            Some(note) => bail!("nothing was recorded, as {note}"),
            None if arguments.event == Event::Cpu => {
                bail!("nothing was recorded, as the program did not run Node")
            }
            None => bail!(
                "nothing was recorded, as wasmheat saw no wasm being instantiated in Node; `record` \
                 has this event only for Node, so for another host use `wasmheat run` or `wasmheat \
                 instrument`"
            ),
        }
    }

    pub fn profile(&mut self, arguments: &Arguments) -> Result<Profile> {
        let mut profile = match arguments.event {
            Event::Cpu => self.samples(&arguments.shown)?,
            _ => {
                let mut resolver = Resolver::new(self.modules.clone());
                for path in &self.files {
                    if let Err(cause) = resolve::add(&mut resolver, path) {
                        self.notes
                            .push(format!("an instance is missing, as {cause}"));
                    }
                }
                resolve::profile(&resolver, &arguments.shown)
                    .with_context(|| self.notes.join(", and "))?
            }
        };
        // A module that has no file was instrumented from our own copy.
        for (copy, name) in &self.names {
            (profile.notes.iter_mut()).for_each(|note| *note = note.replace(copy, name));
        }
        profile.notes.append(&mut self.notes);
        Ok(profile)
    }

    fn samples(&self, shown: &Shown) -> Result<Profile> {
        let (mut sum, mut waiting) = thread_samples(&self.files[0])?;
        for path in &self.files[1..] {
            let (samples, waited) = thread_samples(path)?;
            sum.merge(&samples)?;
            waiting += waited;
        }
        let percent = 100.0 * waiting as f64 / sum.total(sum.default_sample_type()) as f64;
        if percent >= NOTED_WAITING_PERCENT {
            sum.notes.push(format!(
                "at least {percent:.0}% of this time was spent off the CPU, as V8 also samples a \
                 call that blocks or has no core to run on; use -e fuel for the work alone"
            ));
        }
        for wasm in &self.modules {
            sum = wasm.name_v8_frames(&sum).unwrap_or(sum);
        }
        // The preloaded script is on the stack of each compilation.
        let folder = self.files[0]
            .parent()
            .and_then(Path::to_str)
            .unwrap_or_default();
        let filter = Filter {
            keep: shown.keep.clone(),
            skip: shown.skip.clone(),
        };
        sum = sum.with_frames(SKIPPED_FRAME, |frame| {
            frame.kind == FrameKind::Marker
                || filter.shows(&frame.function.name) && !frame.function.file.starts_with(folder)
        });
        let labels = shown
            .label
            .iter()
            .map(|(key, value)| Label::new(key, LabelValue::Text(value.clone())));
        sum.label_all(&Vec::from_iter(labels));
        Ok(sum)
    }

    pub fn training(&self) -> Result<pgo::Profile> {
        let mut sum = pgo::Profile::default();
        for path in &self.files {
            if sum.merge(&read_profile(path)?).is_err() {
                let names = Vec::from_iter(self.modules.iter().map(Wasm::name)).join(", ");
                bail!(
                    "the program has run several modules: {names}; choose one with --module FILE"
                );
            }
        }
        Ok(sum)
    }
}

/// The samples of one thread, and how many of their nanoseconds it cannot have spent on a CPU.
fn thread_samples(path: &Path) -> Result<(Profile, i64)> {
    let samples = Profile::open(path)?;
    let busy = std::fs::read_to_string(path.with_extension("busy"))?;
    let busy = busy.parse::<i64>()?.saturating_mul(1000);
    let waiting = samples
        .total(samples.default_sample_type())
        .saturating_sub(busy);
    Ok((samples, waiting.max(0)))
}
