//! `wasmheat diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use wasmheat_report::{Diff, MyCode};

use crate::commands::top::View;
use crate::input::amount::Amount;
use crate::input::selection::Selection;
use crate::input::sources::{self, Sources};
use crate::output::{self, Report};
use crate::terminal;

/// Status 1 says that the new profile costs too much, so a failure to compare has its own.
pub const TROUBLE_STATUS: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    /// The file or URL of the profile to compare with
    base: PathBuf,

    /// The profile to judge
    new: PathBuf,

    #[command(flatten)]
    view: View,

    /// Exit with 1 if the total grew by more than this: 2%, 5000, 3ms or 1MiB
    #[arg(long, value_name = "AMOUNT", value_parser = Amount::parse)]
    fail_above: Option<Amount>,

    /// Write a Markdown table, for a pull request
    #[arg(long)]
    markdown: bool,

    /// Also write a report with a differential flame graph, as this .html file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    sources: Sources,

    #[arg(long, value_name = "FILE", value_parser = sources::file, help = sources::BASE_SYMBOLS_HELP)]
    base_symbols: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> ExitCode {
    compare(arguments).unwrap_or_else(|error| terminal::fail(&error, TROUBLE_STATUS.into()))
}

fn compare(arguments: &Arguments) -> Result<ExitCode> {
    let view = &arguments.view;
    let (paths, base_symbols) = (
        [arguments.base.as_path(), &arguments.new],
        arguments.base_symbols.as_deref(),
    );
    let inputs = Vec::from_iter(paths.into_iter().chain(base_symbols));
    let report = (arguments.output.as_ref())
        .map(|path| output::check_report(path, &inputs, &arguments.sources));
    let report = report.transpose()?;
    let [base, new] = Selection::read_pair(paths, &arguments.sources, base_symbols)?;
    if arguments.fail_above.is_some() {
        // A misspelt or renamed function would otherwise pass every time.
        view.selection.check_matches(&new, &arguments.new)?;
    }
    let base = view.selection.select(base, &arguments.base)?;
    let new = view.selection.select(new, &arguments.new)?;
    let base_rows = view.arrange(
        view.selection.charge(base.clone(), &arguments.base)?,
        &arguments.base,
    )?;
    let new_rows = view.arrange(
        view.selection.charge(new.clone(), &arguments.new)?,
        &arguments.new,
    )?;
    let ty = &new.sample_types()[new.default_sample_type()];
    let mut diff = Diff::new(&base_rows, &new_rows, ty, view.grouping()).with_context(|| {
        let known: Vec<_> = base
            .sample_types()
            .iter()
            .map(ToString::to_string)
            .collect();
        format!(
            "{} has {ty}, but {} has only {}; record both with the same --event",
            arguments.new.display(),
            arguments.base.display(),
            known.join(", ")
        )
    })?;
    diff.has_full_names = view.full_names;
    if view.hides_start_up() {
        diff.leave_out_start_up(&MyCode::new(&new, &view.selection.ownership.corrections()));
    }
    let exceeded = match &arguments.fail_above {
        Some(limit) => (diff.growth() > limit.in_unit(&ty.unit, diff.totals[0])?).then_some(limit),
        None => None,
    };

    if let Some(report) = report {
        let page = Report::new(&arguments.sources, &view.selection);
        report.replace(|out| page.write(Some(&base), &new, out))?;
    }
    let folder = std::env::current_dir().ok();
    terminal::print(&match arguments.markdown {
        true => diff.markdown(view.limit(), folder.as_deref()),
        false => diff.render(view.limit(), terminal::stdout_width(), folder.as_deref()),
    })?;
    for (path, profile) in [(&arguments.base, &base), (&arguments.new, &new)] {
        for note in &profile.notes {
            terminal::warning(&format!("{}: {note}", path.display()));
        }
    }
    let Some(limit) = exceeded else {
        return Ok(ExitCode::SUCCESS);
    };
    terminal::error(&anyhow::anyhow!(
        "{} grew by more than {}",
        ty.name,
        limit.text
    ));
    Ok(ExitCode::FAILURE)
}
