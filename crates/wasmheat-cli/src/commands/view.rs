//! `wasmheat view`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use wasmheat::profile::printable;

use crate::input::selection::{Selection, print_notes};
use crate::input::sources::{self, Sources};
use crate::input::stored::file_start;
use crate::output::{self, Report};
use crate::terminal;

/// A launcher fails at once, and a browser goes on running.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    /// A pprof file, collapsed stacks, Pulley's .data, the URL of one, or a report
    #[arg(default_value = crate::input::DEFAULT_PROFILE)]
    profile: PathBuf,

    /// Show what has changed since this profile
    #[arg(long, value_name = "PROFILE")]
    base: Option<PathBuf>,

    /// Keep the report as this .html file [default: a temporary one]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Only write the report, and print its path
    #[arg(long)]
    no_open: bool,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    sources: Sources,

    #[arg(long, value_name = "FILE", value_parser = sources::file, help = sources::BASE_SYMBOLS_HELP, requires = "base")]
    base_symbols: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let is_plain = arguments.base.is_none()
        && arguments.output.is_none()
        && arguments.sources.symbols.is_none();
    let report = match is_plain && is_report(&arguments.profile) {
        true => arguments.profile.clone(),
        false => write_report(arguments)?,
    };
    let report = std::path::absolute(&report).unwrap_or(report);
    terminal::print(&format!("{}\n", printable(&report.to_string_lossy())))?;
    if !arguments.no_open
        && let Err(cause) = open(&report)
    {
        terminal::warning(&format!(
            "cannot open a browser: {cause:#}; open the file yourself, or set BROWSER"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn is_report(path: &Path) -> bool {
    let start = file_start(path);
    start.starts_with(b"<!DOCTYPE html>")
        && String::from_utf8_lossy(&start).contains(r#"content="wasmheat""#)
}

fn write_report(arguments: &Arguments) -> Result<PathBuf> {
    let inputs = Vec::from_iter(
        arguments
            .base
            .iter()
            .chain([&arguments.profile])
            .chain(&arguments.base_symbols)
            .map(PathBuf::as_path),
    );
    let (selection, path) = (&arguments.selection, &arguments.profile);
    let (base, profile) = match &arguments.base {
        Some(base_path) => {
            let base_symbols = arguments.base_symbols.as_deref();
            let [base, new] =
                Selection::read_pair([base_path, path], &arguments.sources, base_symbols)?;
            (
                Some(selection.select(base, base_path)?),
                selection.select(new, path)?,
            )
        }
        None => (None, selection.open_uncharged(path, &arguments.sources)?),
    };
    // The page has a switch for this, so only the corrections are checked here.
    selection.ownership.judge(&profile);
    print_notes(&profile);

    // Only its owner can read this file, and so the source in it.
    let temporary = || {
        tempfile::Builder::new()
            .prefix("wasmheat-")
            .suffix(".html")
            .tempfile()
    };
    let temporary = arguments.output.is_none().then(temporary).transpose();
    let temporary = temporary.context("cannot make a temporary file; name one with --output")?;
    let temporary = temporary.map(|file| file.into_temp_path());
    let path = (arguments.output.as_deref().or(temporary.as_deref())).context("no output")?;
    let (path, report) = (path.to_owned(), Report::new(&arguments.sources, selection));
    output::check_report(&path, &inputs, &arguments.sources)?
        .replace(|out| report.write(base.as_ref(), &profile, out))?;
    // The browser reads it after we have gone.
    temporary.map(|file| file.keep()).transpose()?;
    Ok(path)
}

fn open(report: &Path) -> Result<()> {
    let system = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ => "xdg-open",
    };
    let chosen = std::env::var_os("BROWSER").filter(|name| !name.is_empty());
    let program = chosen.unwrap_or_else(|| OsString::from(system));
    let mut command = Command::new(&program);
    (command
        .arg(report)
        .stdin(Stdio::null())
        .stdout(Stdio::null()))
    .stderr(Stdio::null());
    let mut child = command
        .spawn()
        .with_context(|| program.display().to_string())?;
    let start = Instant::now();
    while start.elapsed() < LAUNCH_PATIENCE {
        if let Some(status) = child.try_wait()? {
            // Explorer reports a failure whatever happens.
            ensure!(
                status.success() || cfg!(windows),
                "{} ended with {status}",
                program.display()
            );
            break;
        }
        std::thread::sleep(LAUNCH_PATIENCE / 50);
    }
    Ok(())
}
