//! Opening the part of a profile that the user has asked for.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::Regex;
use wasmheat::Profile;
use wasmheat_report::format_value;

use crate::{outputs, terminal};

#[derive(Args)]
pub struct Selection {
    /// The sample type to show, such as `samples` or `cpu`
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,

    /// Keep only the samples with a function of such a name on their stack
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,

    /// Drop the samples with a function of such a name on their stack
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
}

impl Selection {
    /// The chosen sample type becomes the default one.
    pub fn open(&self, path: &Path) -> Result<Profile> {
        ensure!(
            !file_start(path).starts_with(b"\0asm"),
            "{0} is a module, not a profile; record one with `wasmheat run {0}`",
            path.display()
        );
        ensure!(
            path.exists() || path != Path::new(outputs::DEFAULT),
            "there is no {} in this folder; name a profile, or record one with `wasmheat run`",
            path.display()
        );
        let mut profile = Profile::open(path)?;
        if let Some(name) = &self.sample_type {
            let position = profile.sample_type(name).with_context(|| {
                let known =
                    Vec::from_iter(profile.sample_types().iter().map(|ty| ty.name.as_str()));
                format!(
                    "{} has no sample type `{name}`, only: {}{}",
                    path.display(),
                    known.join(", "),
                    event_of(name).map_or(String::new(), |event| format!(
                        "; record it with -e {event}"
                    ))
                )
            })?;
            profile.set_default_sample_type(position);
        }

        let column = profile.default_sample_type();
        let whole = profile.total(column);
        let mut options = Vec::new();
        if let Some(pattern) = &self.focus {
            profile.focus(|function| pattern.is_match(&function.name));
            options.push(format!("--focus {pattern}"));
        }
        if let Some(pattern) = &self.ignore {
            profile.ignore(|function| pattern.is_match(&function.name));
            options.push(format!("--ignore {pattern}"));
        }
        if !options.is_empty() {
            let ty = &profile.sample_types()[column];
            let [kept, whole] = [profile.total(column), whole].map(|at| format_value(at, &ty.unit));
            let (options, name) = (options.join(" "), &ty.name);
            let note = format!("shares are of what `{options}` has kept: {kept} of {whole} {name}");
            profile.notes.push(note);
        }
        Ok(profile)
    }
}

/// The event that gives a sample type.
fn event_of(sample_type: &str) -> Option<&str> {
    match sample_type {
        "cpu" | "wall" | "fuel" | "calls" => Some(sample_type),
        _ => {
            (sample_type.ends_with("_space") || sample_type.ends_with("_objects")).then_some("heap")
        }
    }
}

/// The first bytes of a regular file. Of a pipe there are none, as they would be missing afterwards.
pub fn file_start(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        // Whoever reads it next says what is wrong.
        let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    }
    start
}

pub fn print_notes(profile: &Profile) {
    (profile.notes.iter()).for_each(|note| terminal::warning(note));
}
