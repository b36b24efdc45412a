//! Opening the part of a profile that the user has asked for.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::Regex;
use wasmheat::Profile;
use wasmheat_report::format_value;
use wasmheat_wasm::input::Input;

use crate::input::DEFAULT_PROFILE;
use crate::input::sources::{Sources, Symbols};
use crate::terminal;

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
    /// Reads a profile, names its frames, and selects.
    pub fn open(&self, path: &Path, sources: &Sources) -> Result<Profile> {
        let mut symbols = Symbols::new(sources);
        let profile = symbols.apply(read(path)?)?;
        symbols.finish()?;
        self.select(profile, path)
    }

    /// Reads a base and a new profile, and names their frames. They are not selected from yet.
    pub fn read_pair(
        [base, new]: [&Path; 2],
        sources: &Sources,
        base_symbols: Option<&Path>,
    ) -> Result<[Profile; 2]> {
        let mut symbols = Symbols::new(sources);
        let base = match base_symbols {
            Some(path) => {
                let mut sources = sources.clone();
                sources.symbols = Some(path.to_owned());
                let mut symbols = Symbols::new(&sources);
                let base = symbols.apply(read(base)?)?;
                symbols.finish().map(|()| base)?
            }
            None => symbols.apply(read(base)?)?,
        };
        let new = symbols.apply(read(new)?)?;
        symbols.finish().map(|()| [base, new])
    }

    /// Fails if `--focus` would leave nothing of a profile.
    pub fn check_focus(&self, profile: &Profile, path: &Path) -> Result<()> {
        let Some(pattern) = &self.focus else {
            return Ok(());
        };
        let mut focused = profile.clone();
        focused.focus(|function| pattern.is_match(&function.name));
        ensure!(
            focused.samples().len() > 0,
            "`--focus {pattern}` matches no function in {}, so there is nothing to hold to the \
             limit; see its functions with `wasmheat top`",
            path.display()
        );
        Ok(())
    }

    /// The chosen sample type becomes the default one.
    pub fn select(&self, mut profile: Profile, path: &Path) -> Result<Profile> {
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

        warn_if_all_zero(&profile, path);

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

fn read(path: &Path) -> Result<Profile> {
    ensure!(
        !file_start(path).starts_with(b"\0asm"),
        "{0} is a module, not a profile; record one with `wasmheat run {0}`",
        path.display()
    );
    ensure!(
        path.exists() || path != Path::new(DEFAULT_PROFILE),
        "there is no {} in this folder; name a profile, or record one with `wasmheat run`",
        path.display()
    );
    Ok(Profile::open(path)?)
}

/// An empty view of a profile that has values would pass for an empty profile.
fn warn_if_all_zero(profile: &Profile, path: &Path) {
    let has_values = |column: usize| profile.samples().any(|sample| sample.values[column] != 0);
    let (types, shown) = (profile.sample_types(), profile.default_sample_type());
    if has_values(shown) {
        return;
    }
    let others = (0..types.len()).filter(|column| has_values(*column));
    let others = Vec::from_iter(others.map(|column| types[column].name.as_str()));
    if !others.is_empty() {
        terminal::warning(&format!(
            "every value of {} in {} is 0; choose one that has values with --sample-type: {}",
            types[shown].name,
            path.display(),
            others.join(", ")
        ));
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
    // Whoever reads it next says what is wrong.
    (Input::regular(path).and_then(|mut input| Ok(input.head()?.to_vec()))).unwrap_or_default()
}

pub fn print_notes(profile: &Profile) {
    (profile.notes.iter()).for_each(|note| terminal::warning(note));
}
