//! `wasmheat annotate`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ColorChoice, ValueEnum};
use wasmheat_report::{Language, Listings, Style};

use crate::input::selection::{Selection, print_notes};
use crate::input::sources::Sources;
use crate::input::{DEFAULT_PROFILE, stored};
use crate::terminal;

#[derive(Args)]
pub struct Arguments {
    #[arg(default_value = DEFAULT_PROFILE, help = stored::HELP)]
    profile: PathBuf,

    /// A function's name, or part of it [default: all that reach the threshold]
    #[arg(conflicts_with_all = ["opcodes", "pairs"])]
    function: Option<String>,

    /// What to list; several with commas [default: source, or what is at hand; for Pulley, machine]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "LANGUAGE")]
    show: Vec<Shown>,

    /// Leave out the functions below this share of the profile, and the rows of a long listing
    /// below this share of their function. 0 shows everything
    #[arg(long, default_value = "0.5", value_name = "PERCENT", value_parser = percent)]
    threshold: f64,

    /// Total the cost by opcode
    #[arg(long)]
    opcodes: bool,

    /// Total the cost by adjacent pair of opcodes, to find some to fuse
    #[arg(long)]
    pairs: bool,

    /// Show names whole, with their templates' arguments and their paths
    #[arg(long)]
    full_names: bool,

    /// With `auto`, only for a terminal, and not if NO_COLOR is set
    #[arg(long, default_value = "auto", value_name = "WHEN")]
    color: ColorChoice,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shown {
    /// The lines of the source program
    Source,
    /// The module's instructions
    Wasm,
    /// Machine code, or Pulley's bytecode
    Machine,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (path, is_alone) = (&arguments.profile, arguments.function.is_none());
    ensure!(
        path.exists() || stored::as_url(path).is_some() || !is_alone || path.extension().is_some(),
        "there is no file {0}; a function's name follows the profile, as in `wasmheat annotate {1} {0}`",
        path.display(),
        DEFAULT_PROFILE
    );
    let profile = arguments.selection.open(path, &arguments.sources)?;
    let finder = arguments.sources.finder();
    let mut listings = Listings::new(&profile, &finder);
    let mut style = Style::new(profile.default_sample_type());
    style.has_full_names = arguments.full_names;
    style.threshold = arguments.threshold;
    style.corrections = arguments.selection.ownership.corrections();
    style.width = terminal::stdout_width();
    style.has_color = has_color(arguments.color);
    style
        .languages
        .extend(arguments.show.iter().map(|shown| match shown {
            Shown::Source => Language::Source,
            Shown::Wasm => Language::Wasm,
            Shown::Machine => Language::Machine,
        }));

    let (text, warnings) = if arguments.opcodes || arguments.pairs {
        let single = arguments.opcodes.then(|| listings.opcodes(&style));
        let pairs = arguments.pairs.then(|| listings.opcode_pairs(&style));
        let tables = single.into_iter().chain(pairs);
        let tables = tables.map(|totals| {
            Ok(totals
                .map_err(|cause| anyhow!(cause))?
                .render(style.threshold))
        });
        (
            tables.collect::<Result<Vec<_>>>()?.join("\n"),
            listings.warnings(),
        )
    } else {
        let name = arguments.function.as_deref();
        let annotated = listings.annotate(name, &style).with_context(|| {
            format!(
                "no function with `{}` in its name has any cost",
                name.unwrap_or_default()
            )
        })?;
        (annotated.text, annotated.warnings)
    };
    terminal::print(&text)?;
    warnings
        .iter()
        .for_each(|warning| terminal::warning(warning));
    print_notes(&profile);
    Ok(ExitCode::SUCCESS)
}

fn has_color(choice: ColorChoice) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    match choice {
        ColorChoice::Auto => {
            std::io::stdout().is_terminal()
                && variable("NO_COLOR").is_empty()
                && variable("TERM") != "dumb"
        }
        choice => choice == ColorChoice::Always,
    }
}

fn percent(text: &str) -> Result<f64> {
    let percent = text.trim_end_matches('%').parse()?;
    ensure!((0.0..=100.0).contains(&percent), "it must be from 0 to 100");
    Ok(percent)
}
