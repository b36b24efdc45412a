//! What `run` and `serve` do around their guests: set the profiler up, and hand its profile over.

use anyhow::{Result, ensure};
use wasmheat::http::PushCounts;
use wasmheat::profile::{self, Format};
use wasmheat::{Builder, Mode, Profile, Profiler, Sampler};
use wasmheat_report::{Summary, format_value};
use wasmtime::{Config, Engine};

use crate::engine::options::{Probes, refuse};
use crate::engine::{self, Backend};
use crate::input::DEFAULT_PROFILE;
use crate::input::ownership::Ownership;
use crate::input::sources::Sources;
use crate::output::{self, Output, Report};
use crate::runner::guest::{GuestFile, KERNEL_NAME, Loader, Remarks};
use crate::runner::live::Live;
use crate::runner::options::Options;
use crate::terminal;

pub struct Session<'a> {
    engine: Engine,
    pub profiler: Profiler,
    options: &'a Options,
    outputs: Vec<Output>,
    live: Live,
}

/// All has been written and sent, and nothing said.
pub struct Outcome {
    profile: Option<Profile>,
    /// Those that there is no profile for.
    notes: Vec<String>,
    /// How often `--repeat` has made the calls.
    rounds: u64,
    written: Vec<(Output, Result<(), profile::Error>)>,
    pushed: Option<PushCounts>,
    ownership: Ownership,
    quiet: bool,
}

/// The outputs that the options name, checked.
pub fn outputs(options: &Options) -> Result<Vec<Output>> {
    if !options.records() {
        ensure!(
            options.output == [DEFAULT_PROFILE].map(std::path::Path::new),
            "--event none writes no profile"
        );
        return Ok(Vec::new());
    }
    let sources = Sources {
        folders: options.folders.clone(),
        module: Vec::new(),
        symbols: options.guest.symbols.clone(),
    };
    let module = options.guest.module();
    let paths = Vec::from_iter(options.output.iter().map(|it| output::fill_in(it, module)));
    let report = Report {
        sources,
        corrections: options.ownership.corrections(),
        keeps_sample_type: false,
    };
    output::check(&paths, &options.guest.input_files(), &report)
}

impl<'a> Session<'a> {
    /// All that can be refused is, before the work of compiling.
    pub fn new(
        options: &'a Options,
        file: &GuestFile,
        outputs: Vec<Output>,
        adjust: impl FnOnce(Builder, &mut Config) -> Builder,
    ) -> Result<Self> {
        let writes = |format| outputs.iter().any(|output| output.format() == Some(format));
        let builder = options
            .builder()?
            .machine_code(true)
            .tasks(file.may_be_async());
        let builder = builder.timeline(writes(Format::Firefox)).history(true);
        let mode = builder.mode();
        let has_bytecode =
            options.engine == Backend::Pulley && mode == Mode::Sampled(Sampler::Signal);
        ensure!(
            !writes(Format::Pulley) || has_bytecode,
            "a .data file needs --engine pulley, and cpu or wall with the signal sampler"
        );
        let probes = match mode {
            Mode::Sampled(_) => Probes::None,
            Mode::Exact => Probes::Exact,
            _ => Probes::Heap,
        };
        if probes != Probes::None {
            file.to_rewrite()?;
        }
        let uses_epochs = matches!(
            mode,
            Mode::Sampled(Sampler::Epoch) | Mode::SampledWithHeap(Sampler::Epoch)
        );
        let has_no_epochs = options.guest.wasmtime.wasm.epoch_interruption == Some(false);
        refuse(&[(
            uses_epochs && has_no_epochs,
            "-W epoch-interruption=n",
            "the epoch sampler needs those checks",
        )])?;
        let mut config = engine::config(&options.guest.wasmtime, probes, options.no_cache)?;
        let builder = adjust(builder, &mut config);
        builder.configure(&mut config);
        Ok(Self {
            engine: Engine::new(&config)?,
            profiler: builder.build()?,
            live: Live::prepare(options)?,
            options,
            outputs,
        })
    }

    pub fn loader(&self) -> Loader<'_> {
        Loader {
            engine: &self.engine,
            profiler: &self.profiler,
            quiet: self.options.quiet,
        }
    }

    pub fn start(&mut self) -> Result<()> {
        if self.options.records() {
            self.profiler.start()?;
        }
        self.live.start(&self.profiler, self.options)
    }

    /// The remarks are added to the profile's notes.
    pub fn finish(self, remarks: &Remarks) -> Result<Outcome> {
        let (mut seen, guest) = (remarks.lock(), &self.options.guest);
        // Clients and the last push need the recording, so it ends after them.
        let profile = self.options.records().then(|| self.profiler.snapshot());
        let mut profile = profile.transpose()?;
        let (mut written, mut notes) = (Vec::new(), seen.warnings());
        let rounds = guest.repeat.map_or(0, |_| seen.rounds);
        if let Some(profile) = profile
            .as_ref()
            .filter(|it| it.sample_type("fuel").is_some())
        {
            seen.add_imports(profile);
            notes.extend(seen.unfixed(guest.fixed_clock, guest.seed.is_some()));
        }
        drop(seen);
        if let Some(profile) = &mut profile {
            // The user can do nothing about our kernel, whose memory is not the plugin's heap.
            profile.notes.retain(|note| !note.contains(KERNEL_NAME));
            profile.notes.append(&mut notes);
            written.extend(self.outputs.into_iter().map(|output| {
                let result = output.write(profile);
                (output, result)
            }));
        }
        Ok(Outcome {
            profile,
            notes,
            rounds,
            written,
            pushed: self.live.finish(),
            ownership: self.options.ownership.clone(),
            quiet: self.options.quiet,
        })
    }
}

impl Outcome {
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Returns whether every output was written.
    pub fn report(self) -> bool {
        if let Some(profile) = &self.profile {
            if !self.quiet {
                let (my_code, folder) =
                    (self.ownership.judge(profile), std::env::current_dir().ok());
                let summary = Summary::new(&my_code, terminal::stderr_width(), folder.as_deref());
                terminal::say(&(summary.render() + &cost_of_one(profile, self.rounds)));
            }
            profile
                .notes
                .iter()
                .for_each(|note| terminal::warning(note));
        }
        self.notes.iter().for_each(|note| terminal::warning(note));
        match self.pushed {
            Some(PushCounts {
                sent,
                dropped: dropped @ 1..,
                last_failure,
                ..
            }) => terminal::warning(&format!(
                "{dropped} of {} profiles were not pushed: {}",
                sent + dropped,
                last_failure.as_deref().unwrap_or("the server was too slow")
            )),
            Some(counts) if !self.quiet => {
                terminal::say(&format!("profiles pushed: {}\n", counts.sent))
            }
            _ => {}
        }
        let mut is_written = true;
        for (output, result) in self.written {
            match result {
                Ok(()) if self.quiet => {}
                Ok(()) => terminal::say(&output::receipt(output.path())),
                Err(error) => {
                    terminal::error(&error.into());
                    is_written = false;
                }
            }
        }
        is_written
    }
}

/// The event's own cost, and beside it what was allocated.
pub fn cost_columns(profile: &Profile) -> Vec<usize> {
    let [cpu, wall, allocated] =
        ["cpu", "wall", "alloc_space"].map(|name| profile.sample_type(name));
    let mut columns = Vec::new();
    for column in [cpu, wall, Some(profile.default_sample_type()), allocated]
        .into_iter()
        .flatten()
    {
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    columns
}

fn cost_of_one(profile: &Profile, rounds: u64) -> String {
    if rounds == 0 {
        return String::new();
    }
    let costs = cost_columns(profile).into_iter().map(|column| {
        let ty = &profile.sample_types()[column];
        let mean = (profile.total(column) as f64 / rounds as f64).round();
        format!("{} {}", format_value(mean as i64, &ty.unit), ty.name)
    });
    let (costs, rounds) = (
        Vec::from_iter(costs).join(", "),
        format_value(rounds as i64, "count"),
    );
    format!("\none call: {costs}, as the mean of {rounds}\n")
}
