//! Opening the part of a profile that the user has asked for.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::Regex;
use wasmheat::Profile;
use wasmheat::profile::internal::{SKIPPED_FRAME, matches};
use wasmheat::profile::{FrameKind, Function, Label, printable};
use wasmheat_report::{format_value, functions_called, label_text, short_name};

use crate::input::ownership::Ownership;
use crate::input::sources::{Sources, Symbols};
use crate::input::stored::read;
use crate::input::values::key_and_value;
use crate::terminal;

const MAX_LISTED: usize = 12;

#[derive(Args)]
pub struct Selection {
    /// The sample type to show, such as `samples` or `cpu`
    #[arg(long, value_name = "NAME")]
    pub sample_type: Option<String>,

    /// Keep only the samples with a function of such a name on their stack
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,

    /// Drop the samples with a function of such a name on their stack
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,

    /// Keep only the samples with this label, where * is any text. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    label: Vec<(String, String)>,

    /// Show only functions with this name, where * is any text. Repeatable
    #[arg(long, value_name = "PATTERN")]
    keep: Vec<String>,

    /// Give the cost of functions with this name to their callers. Repeatable
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<String>,

    /// Give each cost to the nearest frame of your own code
    #[arg(long)]
    mine: bool,

    #[command(flatten)]
    pub ownership: Ownership,
}

impl Selection {
    /// Reads a profile, names its frames, selects, and charges.
    pub fn open(&self, path: &Path, sources: &Sources) -> Result<Profile> {
        self.charge(self.open_uncharged(path, sources)?, path)
    }

    /// The same, for a view that tells the user's code from the rest by itself.
    pub fn open_uncharged(&self, path: &Path, sources: &Sources) -> Result<Profile> {
        self.select(Self::read(path, sources)?, path)
    }

    /// Reads a profile, and names its frames. It is not selected from yet.
    pub fn read(path: &Path, sources: &Sources) -> Result<Profile> {
        let mut symbols = Symbols::new(sources);
        let profile = symbols.apply(read(path)?)?;
        symbols.finish().map(|()| profile)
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

    /// Fails if `--focus`, `--ignore` or `--label` would leave nothing of a profile.
    pub fn check_matches(&self, profile: &Profile, path: &Path) -> Result<()> {
        let mut kept = profile.clone();
        let nothing = "so there is nothing to hold to the limit";
        if !self.label.is_empty() {
            kept.retain_labelled(|labels| self.wants(labels));
            let path = path.display();
            ensure!(
                kept.samples().len() > 0,
                "`--label` matches no sample in {path}, {nothing}"
            );
        }
        if let Some(pattern) = &self.focus {
            kept.focus(matcher(pattern, &kept));
            ensure!(
                kept.samples().len() > 0,
                "`--focus {pattern}` matches no function in {}, {nothing}; see its functions with \
                 `wasmheat top`",
                path.display()
            );
        }
        if let Some(pattern) = &self.ignore {
            kept.ignore(matcher(pattern, &kept));
            let path = path.display();
            ensure!(
                kept.samples().len() > 0,
                "`--ignore {pattern}` drops all of {path}, {nothing}"
            );
        }
        Ok(())
    }

    /// Whether costs go to the user's code. To correct what that is implies it.
    pub fn wants_mine(&self) -> bool {
        self.mine || self.ownership.is_corrected()
    }

    /// Gives each cost to the user's code if that is wanted, and says what was taken as theirs.
    pub fn charge(&self, profile: Profile, path: &Path) -> Result<Profile> {
        if !self.wants_mine() {
            return Ok(profile);
        }
        let my_code = self.ownership.judge(&profile);
        ensure!(
            my_code.is_known(),
            "nothing in {} is known to be your code; build with debug information (Cargo: debug = \
             1, Clang: -g), or name it with --my-code PATTERN",
            path.display()
        );
        let folder = std::env::current_dir().ok();
        terminal::say(&format!(
            "your code: {}\n",
            my_code.describe(folder.as_deref())
        ));
        Ok(my_code.charged())
    }

    /// Values of one key are alternatives, and each key must be there.
    fn wants(&self, labels: &[Label]) -> bool {
        self.label.iter().all(|(key, _)| {
            let mut patterns = self.label.iter().filter(|(other, _)| other == key);
            patterns.any(|(_, pattern)| {
                (labels.iter()).any(|it| it.key == *key && matches(pattern, &label_text(&it.value)))
            })
        })
    }

    fn hide_frames(&self, profile: Profile, path: &Path) -> Profile {
        if self.keep.is_empty() && self.skip.is_empty() {
            return profile;
        }
        let mut is_shown = vec![self.keep.is_empty(); profile.functions().len()];
        let keep = self.keep.iter().map(|pattern| (pattern, true));
        for (pattern, is_kept) in keep.chain(self.skip.iter().map(|pattern| (pattern, false))) {
            let named = is_shown.iter_mut().zip(functions_called(&profile, pattern));
            if named.filter(|it| it.1).map(|it| *it.0 = is_kept).count() == 0 {
                terminal::warning(&format!(
                    "no function in {} is called `{pattern}`; a pattern is a whole name, in which * \
                     is any text",
                    path.display()
                ));
            }
        }
        profile.with_frames(SKIPPED_FRAME, |frame| {
            is_shown[frame.line.function.index()] || frame.kind == FrameKind::Marker
        })
    }

    /// The chosen sample type becomes the default one.
    pub fn select(&self, mut profile: Profile, path: &Path) -> Result<Profile> {
        if let Some(name) = &self.sample_type {
            let position = column(&profile, name, path)?;
            profile.set_default_sample_type(position);
        }

        warn_if_all_zero(&profile, path);

        let column = profile.default_sample_type();
        let whole = profile.total(column);
        let mut options = Vec::new();
        if !self.label.is_empty() {
            for (key, pattern) in &self.label {
                warn_if_unlabelled(&profile, key, pattern, path);
                options.push(format!("--label {key}={pattern}"));
            }
            profile.retain_labelled(|labels| self.wants(labels));
        }
        if let Some(pattern) = &self.focus {
            profile.focus(matcher(pattern, &profile));
            options.push(format!("--focus {pattern}"));
        }
        if let Some(pattern) = &self.ignore {
            profile.ignore(matcher(pattern, &profile));
            options.push(format!("--ignore {pattern}"));
        }
        if !options.is_empty() {
            let ty = &profile.sample_types()[column];
            let [kept, whole] = [profile.total(column), whole].map(|at| format_value(at, &ty.unit));
            let (options, name) = (options.join(" "), &ty.name);
            let note = format!("shares are of what `{options}` has kept: {kept} of {whole} {name}");
            profile.notes.push(note);
        }
        Ok(self.hide_frames(profile, path))
    }
}

/// If no whole name matches, the user may have copied a short one from a table.
fn matcher<'a>(pattern: &'a Regex, profile: &Profile) -> impl Fn(&Function) -> bool + use<'a> {
    let is_whole = profile
        .functions()
        .any(|(_, it)| pattern.is_match(&it.name));
    move |function| match is_whole {
        true => pattern.is_match(&function.name),
        false => pattern.is_match(&short_name(&function.name)),
    }
}

/// The position of a sample type.
pub fn column(profile: &Profile, name: &str, path: &Path) -> Result<usize> {
    profile.sample_type(name).with_context(|| {
        let known = Vec::from_iter(profile.sample_types().iter().map(|ty| ty.name.as_str()));
        format!(
            "{} has no sample type `{name}`, only: {}{}",
            path.display(),
            known.join(", "),
            match event_of(name) {
                Some("heap") if known.contains(&"grown_space") =>
                    "; `wasmheat top` says why it was left out".to_owned(),
                Some(event) => format!("; record it with -e {event}"),
                None => String::new(),
            }
        )
    })
}

fn warn_if_unlabelled(profile: &Profile, key: &str, pattern: &str, path: &Path) {
    let values = labels(profile).filter(|it| it.key == key);
    let values = BTreeSet::from_iter(values.map(|it| label_text(&it.value)));
    if values.is_empty() {
        terminal::warning(&no_such_key(profile, key, path));
    } else if !values.iter().any(|value| matches(pattern, value)) {
        terminal::warning(&format!(
            "no sample in {} has the label {key}={pattern}; it has {}",
            path.display(),
            listed(&values)
        ));
    }
}

/// The labels that samples have, each at least once.
pub fn labels(profile: &Profile) -> impl Iterator<Item = &Label> {
    let sets = BTreeSet::from_iter(profile.samples().map(|sample| sample.labels));
    sets.into_iter().flat_map(|set| profile.labels(set))
}

pub fn no_such_key(profile: &Profile, key: &str, path: &Path) -> String {
    let keys = BTreeSet::from_iter(labels(profile).map(|it| it.key.clone()));
    match keys.is_empty() {
        true => format!("{} has no labels", path.display()),
        false => format!(
            "{} has no label `{key}`; it has {}",
            path.display(),
            listed(&keys)
        ),
    }
}

fn listed(texts: &BTreeSet<String>) -> String {
    let shown = Vec::from_iter(texts.iter().take(MAX_LISTED).map(|it| printable(it)));
    let rest = if texts.len() > MAX_LISTED {
        ", …"
    } else {
        ""
    };
    shown.join(", ") + rest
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
pub fn event_of(sample_type: &str) -> Option<&str> {
    match sample_type {
        "cpu" | "wall" | "fuel" | "calls" => Some(sample_type),
        "runs" | "branches" => Some("coverage"),
        _ => {
            (sample_type.ends_with("_space") || sample_type.ends_with("_objects")).then_some("heap")
        }
    }
}

pub fn print_notes(profile: &Profile) {
    (profile.notes.iter()).for_each(|note| terminal::warning(note));
}
