//! Where profiles go, which is checked before the work of making them, and what is said of them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use wasmheat::Profile;
use wasmheat::profile::{Destination, Error, Format, ValueType, printable};
use wasmheat_report::{Corrections, Coverage, MyCode, Page};

use crate::input::ownership::Ownership;
use crate::input::selection::Selection;
use crate::input::sources::{Folders, Sources};

/// The help of an option that takes an output.
pub const HELP: &str = "Where to write, in the format that the ending picks: .pb.gz or .pprof, \
    .html, .svg, .folded, .speedscope.json, .json (Firefox Profiler), .callgrind, .cpuprofile, .data (Pulley), \
    .lcov or .info (coverage). Repeatable";
pub const TEMPLATE_HELP: &str = "{name} stands for the module's name, and {pid} for the process id";

/// What a report needs beside its profile.
#[derive(Clone, Default)]
pub struct Report {
    pub sources: Sources,
    pub corrections: Corrections,
    /// Whether the user has chosen the sample type.
    pub keeps_sample_type: bool,
}

impl Report {
    pub fn new(sources: &Sources, selection: &Selection) -> Self {
        Self {
            sources: sources.clone(),
            corrections: selection.ownership.corrections(),
            keeps_sample_type: selection.sample_type.is_some(),
        }
    }

    /// For a profile that has just been made from these modules.
    pub fn of_modules(
        modules: &[PathBuf],
        symbols: Option<&Path>,
        folders: &Folders,
        ownership: &Ownership,
    ) -> Self {
        Self {
            sources: Sources {
                folders: folders.clone(),
                module: modules.to_vec(),
                symbols: symbols.map(Path::to_owned),
            },
            corrections: ownership.corrections(),
            keeps_sample_type: false,
        }
    }

    pub fn write(
        &self,
        base: Option<&Profile>,
        profile: &Profile,
        out: impl Write,
    ) -> io::Result<()> {
        let finder = self.sources.finder();
        let mut page = Page::new(profile, &finder);
        (page.base, page.keeps_sample_type) = (base, self.keeps_sample_type);
        page.corrections.clone_from(&self.corrections);
        page.write(out)
    }

    fn write_lcov(&self, profile: &Profile, out: impl Write) -> io::Result<()> {
        let coverage = Coverage::new(&MyCode::new(profile, &self.corrections));
        let other = || io::Error::other("lcov needs a profile from --event coverage");
        (coverage.ok_or_else(other)?).write_lcov(&self.sources.finder(), out)
    }
}

/// What an output holds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Profile(Format),
    Page,
    Lcov,
}

impl Kind {
    fn of(path: &Path) -> Result<Self, Error> {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        match ending.to_str() {
            Some("html") => Ok(Self::Page),
            Some("lcov" | "info") => Ok(Self::Lcov),
            _ => Format::of_path(path).map(Self::Profile),
        }
    }
}

pub struct Output {
    destination: Destination,
    kind: Kind,
    report: Report,
    /// Of the sample types, those to keep and what to call them. `None` keeps all.
    columns: Option<&'static [(&'static str, &'static str)]>,
}

impl Output {
    /// A pprof file of any name, with only those of `columns` that a profile has.
    pub fn pprof(
        path: &Path,
        inputs: &[PathBuf],
        columns: &'static [(&str, &str)],
    ) -> Result<Self> {
        Ok(Self {
            destination: destination(path, inputs)?,
            kind: Kind::Profile(Format::Pprof),
            report: Report::default(),
            columns: Some(columns),
        })
    }

    pub fn path(&self) -> &Path {
        self.destination.path()
    }

    pub fn has_format(&self, format: Format) -> bool {
        self.kind == Kind::Profile(format)
    }

    fn is_lcov(&self) -> bool {
        self.kind == Kind::Lcov
    }

    pub fn write(&self, profile: &Profile) -> Result<(), Error> {
        let selected = self.columns.and_then(|columns| select(profile, columns));
        let profile = selected.as_ref().unwrap_or(profile);
        self.destination.replace(|out| match self.kind {
            Kind::Profile(format) => profile.write(format, out),
            Kind::Page => self.report.write(None, profile, out),
            Kind::Lcov => self.report.write_lcov(profile, out),
        })
    }
}

/// Outputs that can be written, and are none of the `inputs`.
pub fn check(
    paths: &[PathBuf],
    inputs: &[impl AsRef<Path>],
    report: &Report,
) -> Result<Vec<Output>> {
    let inputs = &Vec::from_iter(
        inputs
            .iter()
            .map(AsRef::as_ref)
            .chain(report.sources.input_files()),
    );
    let check = |path: &PathBuf| {
        Ok(Output {
            kind: Kind::of(path)?,
            destination: destination(path, inputs)?,
            report: report.clone(),
            columns: None,
        })
    };
    paths.iter().map(check).collect()
}

/// Refuses, before anything is recorded, an output that only coverage could fill.
pub fn check_lcov(outputs: &[Output], is_coverage: bool) -> Result<()> {
    ensure!(
        is_coverage || !outputs.iter().any(Output::is_lcov),
        "an .lcov file needs --event coverage"
    );
    Ok(())
}

/// A file for a report that is not of one profile alone.
pub fn check_report(path: &Path, inputs: &[&Path], sources: &Sources) -> Result<Destination> {
    let is_page = matches!(Kind::of(path), Ok(Kind::Page));
    ensure!(is_page, "{} must end with .html", path.display());
    let inputs = inputs.iter().copied().chain(sources.input_files());
    destination(path, &Vec::from_iter(inputs))
}

/// Gives each of the runs that share one command line a file of its own, as under Cargo.
pub fn fill_in(template: &Path, module: &Path, pid: u32) -> PathBuf {
    let Some(template) = template.to_str() else {
        return template.to_owned();
    };
    let name = module.file_stem().unwrap_or_default().to_string_lossy();
    let with_pid = template.replace("{pid}", &pid.to_string());
    with_pid.replace("{name}", &name).into()
}

pub fn has_known_ending(path: &Path) -> bool {
    Kind::of(path).is_ok()
}

/// The line that says where a result went.
pub fn receipt(path: &Path) -> String {
    format!("wrote {}\n", printable(&path.to_string_lossy()))
}

/// `None` if the profile has none of them.
fn select(profile: &Profile, columns: &[(&str, &str)]) -> Option<Profile> {
    let found = columns.iter().filter_map(|(name, new_name)| {
        let column = profile.sample_type(name)?;
        Some((
            column,
            ValueType::new(*new_name, &profile.sample_types()[column].unit),
        ))
    });
    let (columns, types): (Vec<_>, Vec<_>) = found.unzip();
    let last = types.len().checked_sub(1)?;
    let mut selected = profile.with_values(types, |values, row| {
        for (value, column) in row.iter_mut().zip(&columns) {
            *value = values[*column];
        }
    });
    selected.set_default_sample_type(last);
    // A period of time says nothing of bytes.
    let unit = selected.sample_types()[last].unit.clone();
    selected.period.take_if(|(between, _)| between.unit != unit);
    Some(selected)
}

/// A file of any kind that can be written, and is neither one of the `inputs` nor stdin.
pub fn destination(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Destination> {
    let inputs = inputs
        .iter()
        .map(AsRef::as_ref)
        .chain([Path::new("/dev/stdin")]);
    let mut inputs = inputs.filter_map(|input| input.canonicalize().ok());
    let is_input =
        (path.canonicalize()).is_ok_and(|existing| inputs.any(|input| input == existing));
    ensure!(
        !is_input,
        "{} is an input; write the result elsewhere",
        path.display()
    );
    Ok(Destination::new(path)?)
}
