//! Handing a finished profile over: writing it, and saying what came of that.

use std::process::ExitCode;

use wasmheat::http::PushCounts;
use wasmheat::{Profile, profile};
use wasmheat_report::{Summary, format_value};

use crate::input::ownership::Ownership;
use crate::output::{self, Output};
use crate::runner::live::Live;
use crate::terminal;

/// All has been written and sent, and nothing said.
pub struct Outcome {
    profile: Option<Profile>,
    /// Those that there is no profile for.
    pub notes: Vec<String>,
    /// How often `--repeat` has made the calls.
    pub rounds: u64,
    written: Vec<(Output, Result<(), profile::Error>)>,
    pushed: Option<PushCounts>,
    summary: Option<String>,
    quiet: bool,
}

impl Outcome {
    /// Writes the profile, answers the clients that are waiting, and pushes what is left.
    pub fn deliver(
        profile: Option<Profile>,
        outputs: Vec<Output>,
        live: Live,
        ownership: &Ownership,
        quiet: bool,
    ) -> Self {
        let written = outputs.into_iter().filter_map(|output| {
            let result = output.write(profile.as_ref()?);
            Some((output, result))
        });
        let summarize = || {
            let my_code = ownership.judge(profile.as_ref().filter(|_| !quiet)?);
            let folder = std::env::current_dir().ok();
            Some(Summary::new(&my_code, terminal::stderr_width(), folder.as_deref()).render())
        };
        // For a large profile, the two take about equally long.
        let (written, summary) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, summarize);
            let written = written.collect();
            let summary = thread.ok().and_then(|it| it.join().ok());
            (written, summary.unwrap_or_else(summarize))
        });
        Self {
            written,
            pushed: live.finish(),
            profile,
            notes: Vec::new(),
            rounds: 0,
            summary,
            quiet,
        }
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Adds figures that the profile does not hold to the summary.
    pub fn with_figures(mut self, figures: Option<String>) -> Self {
        self.summary = self.summary.map(|text| text + &figures.unwrap_or_default());
        self
    }

    /// Reports, for a command that has run no guest.
    pub fn exit_code(self) -> ExitCode {
        match self.report() {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        }
    }

    /// Returns whether every output was written.
    pub fn report(self) -> bool {
        if let Some(profile) = &self.profile {
            if let Some(summary) = self.summary {
                terminal::say(&(summary + &cost_of_one(profile, self.rounds)));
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
