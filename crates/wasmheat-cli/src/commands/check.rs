//! `wasmheat check`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Args};
use wasmheat_report::Budgets;

use crate::commands::diff::TROUBLE_STATUS;
use crate::input::budget::{self, Budget};
use crate::input::selection::{Selection, column, event_of, print_notes};
use crate::input::sources::Naming;
use crate::input::{DEFAULT_PROFILE, stored};
use crate::terminal;

#[derive(Args)]
#[command(group = ArgGroup::new("limits").required(true).multiple(true))]
#[command(mut_arg("sample_type", |it| it.hide(true)))]
pub struct Arguments {
    #[arg(default_value = DEFAULT_PROFILE, help = stored::HELP)]
    profile: PathBuf,

    /// A limit, such as fuel=11M, peak_space=10MiB, or fuel=2M@app::parse for one function. Repeatable
    #[arg(long, value_name = "TYPE=AMOUNT[@FUNCTION]", value_parser = Budget::parse, group = "limits")]
    max: Vec<Budget>,

    /// Take limits from this TOML file
    #[arg(long, value_name = "FILE", group = "limits")]
    budget: Option<PathBuf>,

    /// Write a Markdown table, for a pull request
    #[arg(long)]
    markdown: bool,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    naming: Naming,
}

pub fn run(arguments: &Arguments) -> ExitCode {
    check(arguments).unwrap_or_else(|error| terminal::fail(&error, TROUBLE_STATUS.into()))
}

fn check(arguments: &Arguments) -> Result<ExitCode> {
    let (path, selection) = (&arguments.profile, &arguments.selection);
    let in_file = arguments.budget.as_deref().map(budget::read).transpose()?;
    let profile = Selection::read(path, &arguments.naming.sources())?;
    selection.check_matches(&profile, path)?;
    let profile = selection.charge(selection.select(profile, path)?, path)?;

    let (mut budgets, mut warnings) = (Budgets::new(&profile), Vec::new());
    for budget in in_file.iter().flatten().chain(&arguments.max) {
        let mut add = || {
            let column = column(&profile, &budget.sample_type, path)?;
            // Only of the heap is nothing at all a result.
            ensure!(
                profile.total(column) != 0 || event_of(&budget.sample_type) == Some("heap"),
                "its {} is 0, so there is nothing to hold to the limit; run the guest for longer, or filter less",
                budget.sample_type
            );
            let limit = (budget.amount)
                .in_unit(&profile.sample_types()[column].unit, profile.total(column))?;
            let function = budget.function.as_deref();
            let absence = match event_of(&budget.sample_type) {
                Some("heap") => "or it allocates nothing, or a filter has hidden it",
                _ => "or a filter has hidden it",
            };
            let used = budgets.add(column, function, limit).with_context(|| {
                format!(
                    "{} has no function `{}`, {absence}; see its functions with `wasmheat top -n 0 --full-names`",
                    path.display(),
                    function.unwrap_or_default()
                )
            })?;
            if let Some(name) = function.filter(|it| budgets.misses_inlined_calls(column, it)) {
                let help = "limit its fuel instead, or keep the compiler from inlining it";
                ensure!(
                    used != 0,
                    "`{name}` is inlined, so its calls are not counted; {help}"
                );
                warnings.push(format!(
                    "`{name}` is inlined in some places, where its calls are not counted; {help}"
                ));
            }
            Ok(())
        };
        add().with_context(|| format!("{}: cannot check it", budget.origin))?;
    }
    terminal::print(&match arguments.markdown {
        true => budgets.markdown(&warnings),
        false => budgets.render(),
    })?;
    warnings.iter().for_each(|it| terminal::warning(it));
    print_notes(&profile);
    if budgets.exceeded() == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    terminal::error(&anyhow!("{}", budgets.verdict()));
    Ok(ExitCode::FAILURE)
}
