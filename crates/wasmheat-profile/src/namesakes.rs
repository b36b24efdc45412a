//! Telling apart functions of one name by the ends of their files' paths.
//!
//! Whole paths would not do: their folders differ between two builds, and are long for a label.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;

use crate::Profile;
use crate::frame::FunctionKey;

/// The names that functions of several files have, within any one of some profiles.
#[derive(Clone, Debug)]
pub struct Namesakes<'a> {
    /// By name.
    parts: HashMap<&'a str, Endings<'a>, RandomState>,
}

/// By the last part of a path, how many parts tell it from the others, if that is above 1.
#[derive(Clone, Debug, Default)]
pub struct Endings<'a>(HashMap<&'a str, usize, RandomState>);

impl<'a> Endings<'a> {
    /// Makes it tell these paths from each other.
    pub fn add(&mut self, mut files: Vec<&'a str>) {
        files.sort_unstable_by(|a, b| backwards(a).cmp(backwards(b)));
        files.dedup();
        for pair in files.windows(2) {
            let shared = backwards(pair[0]).zip(backwards(pair[1]));
            let count = 1 + shared.take_while(|(a, b)| a == b).count();
            let known = self.0.entry(ending(pair[0], 1)).or_insert(1);
            *known = count.max(*known);
        }
    }

    /// As much of a path as that takes.
    pub fn of(&self, file: &'a str) -> &'a str {
        ending(file, self.0.get(ending(file, 1)).copied().unwrap_or(1))
    }
}

impl<'a> Namesakes<'a> {
    /// Looks through `profiles`, whose functions are then matched with each other.
    pub fn new(profiles: &[&'a Profile]) -> Self {
        let mut parts: HashMap<_, Endings<'a>, _> = HashMap::default();
        let files = Vec::from_iter(profiles.iter().map(|profile| files_by_name(profile)));
        // One that was recorded without files can only be matched by name.
        let has_files = |name: &str| {
            let mut known = files.iter().filter_map(|files| files.get(name));
            known.all(|files| files.iter().any(|file| !file.is_empty()))
        };
        for (name, files) in files.iter().flatten() {
            let files = Vec::from_iter(files.iter().copied().filter(|file| !file.is_empty()));
            if files.len() < 2 || !has_files(name) {
                continue;
            }
            parts.entry(*name).or_default().add(files);
        }
        Self { parts }
    }

    /// As much of a function's path as tells it from its namesakes. Empty if it has none.
    pub fn file(&self, key: FunctionKey<'a>) -> &'a str {
        self.parts.get(key.name).map_or("", |it| it.of(key.file))
    }

    /// For a format that has only names, such as `<module> (app.py)`.
    pub fn label(&self, key: FunctionKey<'a>) -> Cow<'a, str> {
        match self.file(key) {
            "" => key.name.into(),
            file => format!("{} ({file})", key.name).into(),
        }
    }
}

fn files_by_name(profile: &Profile) -> HashMap<&str, BTreeSet<&str>, RandomState> {
    let mut files: HashMap<_, BTreeSet<_>, _> = HashMap::default();
    for (_, location) in profile.locations() {
        for key in profile.frames(location).map(|frame| frame.key) {
            let known = files.entry(key.name).or_default();
            known.extend(Some(key.file).filter(|file| !file.is_empty()));
        }
    }
    files
}

fn backwards(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\'])
}

/// The last `parts` parts of a path.
fn ending(path: &str, parts: usize) -> &str {
    let separator = path.rmatch_indices(['/', '\\']).nth(parts - 1);
    separator.map_or(path, |(at, _)| &path[at + 1..])
}
