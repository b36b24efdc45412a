//! Checking where profiles will go, before the work of making them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use wasmheat::Profile;
use wasmheat::profile::{Destination, Error, Format};
use wasmheat_report::write_html;

use crate::sources::Sources;

/// The help of an option that takes an output.
pub const HELP: &str = "Where to write, in the format that the ending picks: .pb.gz or .pprof, \
    .html, .svg, .folded, .speedscope.json, .json (Firefox Profiler), .callgrind, .data (Pulley). \
    Repeatable";

pub struct Output {
    destination: Destination,
    /// `None` for a report.
    format: Option<Format>,
    sources: Sources,
}

impl Output {
    pub fn path(&self) -> &Path {
        self.destination.path()
    }

    pub fn format(&self) -> Option<Format> {
        self.format
    }

    pub fn write(&self, profile: &Profile) -> Result<(), Error> {
        self.destination.replace(|out| match self.format {
            Some(format) => profile.write(format, out),
            None => write_html(profile, &self.sources.finder(), out),
        })
    }
}

/// Outputs that can be written, and are none of the `inputs`. Reports list from `sources`.
pub fn check(paths: &[PathBuf], inputs: &[&Path], sources: &Sources) -> Result<Vec<Output>> {
    let check = |path: &PathBuf| {
        Ok(Output {
            format: (!is_report(path))
                .then(|| Format::of_path(path))
                .transpose()?,
            destination: destination(path, inputs)?,
            sources: sources.clone(),
        })
    };
    paths.iter().map(check).collect()
}

/// A file for a report that is not of one profile alone.
pub fn check_report(path: &Path, inputs: &[&Path]) -> Result<Destination> {
    ensure!(is_report(path), "{} must end with .html", path.display());
    destination(path, inputs)
}

fn is_report(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("html"))
}

fn destination(path: &Path, inputs: &[&Path]) -> Result<Destination> {
    let mut inputs = inputs.iter().filter_map(|input| input.canonicalize().ok());
    let is_input =
        (path.canonicalize()).is_ok_and(|existing| inputs.any(|input| input == existing));
    ensure!(
        !is_input,
        "{} is an input; write the profile elsewhere",
        path.display()
    );
    Ok(Destination::new(path)?)
}
