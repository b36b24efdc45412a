//! What `run` and `serve` do around their guests: set the profiler up, and hand its profile over.

use anyhow::{Result, ensure};
use wasmheat::http::PushCounts;
use wasmheat::profile::{self, Format};
use wasmheat::{Builder, Mode, Profile, Profiler, Sampler};
use wasmheat_report::Summary;
use wasmtime::{Config, Engine};

use crate::engine::{self, Backend};
use crate::input::DEFAULT_PROFILE;
use crate::input::ownership::Ownership;
use crate::input::sources::Sources;
use crate::output::{self, Output, Report};
use crate::runner::live::Live;
use crate::runner::options::Options;
use crate::terminal;

pub struct Session<'a> {
    pub engine: Engine,
    pub profiler: Profiler,
    options: &'a Options,
    outputs: Vec<Output>,
    live: Live,
}

/// All has been written and sent, and nothing said.
pub struct Outcome {
    profile: Option<Profile>,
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
        outputs: Vec<Output>,
        adjust: impl FnOnce(Builder, &mut Config) -> Builder,
    ) -> Result<Self> {
        let writes = |format| outputs.iter().any(|output| output.format() == Some(format));
        let builder = options.builder()?.machine_code(true);
        let builder = builder.timeline(writes(Format::Firefox)).history(true);
        let mode = builder.mode();
        let has_bytecode =
            options.engine == Backend::Pulley && mode == Mode::Sampled(Sampler::Signal);
        ensure!(
            !writes(Format::Pulley) || has_bytecode,
            "a .data file needs --engine pulley, and cpu or wall with the signal sampler"
        );
        let mut config = options.engine.config()?;
        let builder = adjust(builder, &mut config);
        builder.configure(&mut config);
        Ok(Self {
            engine: engine::new(config, mode.has_probes(), !options.no_cache)?,
            profiler: builder.build()?,
            live: Live::prepare(options)?,
            options,
            outputs,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        if self.options.records() {
            self.profiler.start()?;
        }
        self.live.start(&self.profiler, self.options)
    }

    /// `note` is added to the profile's own.
    pub fn finish(self, note: Option<String>) -> Result<Outcome> {
        // Clients and the last push need the recording, so it ends after them.
        let profile = self.options.records().then(|| self.profiler.snapshot());
        let mut profile = profile.transpose()?;
        let mut written = Vec::new();
        if let Some(profile) = &mut profile {
            profile.notes.extend(note);
            written.extend(self.outputs.into_iter().map(|output| {
                let result = output.write(profile);
                (output, result)
            }));
        }
        Ok(Outcome {
            profile,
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
                terminal::say(&summary.render());
            }
            profile
                .notes
                .iter()
                .for_each(|note| terminal::warning(note));
        }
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
