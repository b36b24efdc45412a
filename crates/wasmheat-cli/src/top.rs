//! `wasmheat top`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use wasmheat::Profile;
use wasmheat_report::{Grouping, Order, Top};

use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    /// A pprof file, or collapsed stacks
    #[arg(default_value = crate::run::DEFAULT_OUTPUT)]
    profile: PathBuf,

    #[command(flatten)]
    view: View,

    /// Which value ranks the rows
    #[arg(long, value_enum, default_value = "self")]
    sort: Sort,
}

/// What the commands that list rows have in common.
#[derive(Args)]
pub struct View {
    /// What makes a row
    #[arg(long, value_enum, default_value = "function")]
    by: By,

    /// How many rows to show; 0 shows all
    #[arg(short = 'n', long, default_value_t = 30, value_name = "ROWS")]
    limit: usize,

    /// The sample type to show, such as `samples` or `cpu`
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Function,
    Line,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

impl View {
    pub fn grouping(&self) -> Grouping {
        match self.by {
            By::Function => Grouping::Function,
            By::Line => Grouping::Line,
        }
    }

    pub fn limit(&self) -> usize {
        if self.limit == 0 {
            usize::MAX
        } else {
            self.limit
        }
    }

    pub fn sample_type(&self, profile: &Profile) -> Result<usize> {
        let Some(name) = &self.sample_type else {
            return Ok(profile.default_sample_type());
        };
        profile.sample_type(name).with_context(|| {
            let known: Vec<_> = profile
                .sample_types()
                .iter()
                .map(|ty| ty.name.as_str())
                .collect();
            format!(
                "the profile has no sample type `{name}`, only: {}",
                known.join(", ")
            )
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let view = &arguments.view;
    let profile = Profile::open(&arguments.profile)?;
    let mut top = Top::new(&profile, view.sample_type(&profile)?, view.grouping());
    if let Sort::Total = arguments.sort {
        top.sort(Order::Total);
    }
    let folder = std::env::current_dir().ok();
    terminal::print(&top.render(view.limit(), terminal::stdout_width(), folder.as_deref()))?;
    profile
        .notes
        .iter()
        .for_each(|note| terminal::warning(note));
    Ok(ExitCode::SUCCESS)
}
