//! What `run` and `serve` do around their guests: set the profiler up, and hand its profile over.

use anyhow::{Result, ensure};
use wasmheat::profile::Format;
use wasmheat::{Builder, Mode, Profiler, Sampler};
use wasmtime::{Config, Engine};

use crate::engine::options::{Probes, refuse};
use crate::engine::{self, Backend};
use crate::input::DEFAULT_PROFILE;
use crate::input::sources::Sources;
use crate::output::{self, Output, Report};
use crate::runner::guest::{GuestFiles, KERNEL_NAME, Loader, Remarks};
use crate::runner::live::Live;
use crate::runner::options::Options;
use crate::runner::outcome::Outcome;

pub struct Session<'a> {
    engine: Engine,
    pub profiler: Profiler,
    options: &'a Options,
    outputs: Vec<Output>,
    live: Live,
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
    let paths = Vec::from_iter(
        options
            .output
            .iter()
            .map(|it| output::fill_in(it, module, std::process::id())),
    );
    let report = Report {
        sources,
        corrections: options.shown.ownership.corrections(),
        keeps_sample_type: false,
    };
    output::check(&paths, &options.guest.input_files(), &report)
}

impl<'a> Session<'a> {
    /// All that can be refused is, before the work of compiling.
    pub fn new(
        options: &'a Options,
        files: GuestFiles<'_>,
        outputs: Vec<Output>,
        adjust: impl FnOnce(Builder, &mut Config) -> Builder,
    ) -> Result<Self> {
        let writes = |format| outputs.iter().any(|output| output.has_format(format));
        let builder = options
            .builder()?
            .machine_code(true)
            .tasks(files.may_be_async());
        let builder = builder.timeline(writes(Format::Firefox)).history(true);
        let mode = builder.mode();
        let has_bytecode =
            options.engine == Backend::Pulley && mode == Mode::Sampled(Sampler::Signal);
        ensure!(
            !writes(Format::Pulley) || has_bytecode,
            "a .data file needs --engine pulley, and cpu or wall with the signal sampler"
        );
        output::check_lcov(&outputs, options.is_coverage())?;
        ensure!(
            !options.is_coverage() || !options.live.is_wanted(),
            "coverage is written when the guest ends, and cannot go with --listen or --push"
        );
        let probes = match mode {
            Mode::Sampled(_) => Probes::None,
            Mode::Exact => Probes::Exact,
            _ => Probes::Heap,
        };
        if probes != Probes::None {
            files.main.to_rewrite()?;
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
        ensure!(
            options.records() || options.live.push.is_none(),
            "--event none has nothing to push"
        );
        let application = options.shown.application(options.guest.module());
        Ok(Self {
            engine: Engine::new(&config)?,
            profiler: builder.build()?,
            live: Live::prepare(&options.live, &application)?,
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
        let Options { guest, quiet, .. } = self.options;
        self.live.start(&self.profiler, &guest.command, *quiet)
    }

    /// The remarks are added to the profile's notes.
    pub fn finish(self, remarks: &Remarks) -> Result<Outcome> {
        let (mut seen, guest) = (remarks.lock(), &self.options.guest);
        // Clients and the last push need the recording, so it ends after them.
        let profile = self.options.records().then(|| self.profiler.snapshot());
        let mut profile = profile.transpose()?;
        let mut notes = seen.warnings();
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
        }
        let Options { shown, quiet, .. } = self.options;
        let mut outcome =
            Outcome::deliver(profile, self.outputs, self.live, &shown.ownership, *quiet);
        (outcome.notes, outcome.rounds) = (notes, rounds);
        Ok(outcome)
    }
}
