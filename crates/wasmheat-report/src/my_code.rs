//! Telling the user's own code from libraries, runtimes and interpreters.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use wasmheat_profile::internal::{CallTree, Step, V8_MAPPING, matches};
use wasmheat_profile::{Frame, FrameKind, Profile, printable};

use crate::names::is_called;
use crate::package::{Package, first_of_path, home, package_of};
use crate::table::format_place;

/// The frame of the stacks that have none of the user's.
pub(crate) const NOT_MINE: &str = "[not your code]";
const MAX_NAMED: usize = 3;

/// What the user says of their code, in patterns of packages, files or functions. `*` is any text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Corrections {
    /// This is theirs too.
    pub mine: Vec<String>,
    /// This is not, whatever else says so.
    pub not_mine: Vec<String>,
}

/// Which functions of a profile are the user's own, as far as their paths and names show.
#[derive(Clone, Debug)]
pub struct MyCode<'a> {
    pub(crate) profile: &'a Profile,
    /// By function. `None` for one that is at no location.
    verdicts: Vec<Option<Verdict<'a>>>,
    /// The patterns that match no function.
    pub unmatched: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
struct Verdict<'a> {
    frame: Frame<'a>,
    package: &'a str,
    is_mine: bool,
}

impl<'a> MyCode<'a> {
    /// Judges every function.
    pub fn new(profile: &'a Profile, corrections: &Corrections) -> Self {
        let mut frames = vec![None; profile.functions().len()];
        for frame in profile.locations().flat_map(|(_, it)| profile.frames(it)) {
            frames[frame.line.function.index()].get_or_insert(frame);
        }
        let is_script = |frame: &Frame<'_>| {
            let mapping = frame.location.mapping.map(|id| profile.mapping(id));
            frame.kind == FrameKind::Interpreted && mapping.is_none_or(|it| it.path != V8_MAPPING)
        };
        let is_interpreter = frames.iter().flatten().any(is_script);
        let mut verdicts = Vec::from_iter(frames.into_iter().map(|frame| {
            let frame = frame?;
            let Package { name, is_local } = package_of(profile, &frame);
            let is_interpreter = is_interpreter && frame.kind != FrameKind::Interpreted;
            Some(Verdict {
                frame,
                package: if is_local && is_interpreter {
                    "interpreter"
                } else {
                    name
                },
                is_mine: is_local && !is_interpreter,
            })
        }));
        if !verdicts.iter().flatten().any(|it| it.is_mine) {
            claim_main(profile, &mut verdicts, is_interpreter);
        }
        let mut unmatched = Vec::new();
        for (patterns, is_mine) in [(&corrections.mine, true), (&corrections.not_mine, false)] {
            for pattern in patterns {
                let named = verdicts
                    .iter_mut()
                    .flatten()
                    .filter(|it| it.is_named_by(pattern));
                if named.map(|it| it.is_mine = is_mine).count() == 0 {
                    unmatched.push(pattern.clone());
                }
            }
        }
        Self {
            profile,
            verdicts,
            unmatched,
        }
    }

    /// Whether any function is the user's.
    pub fn is_known(&self) -> bool {
        self.verdicts.iter().flatten().any(|it| it.is_mine)
    }

    /// Whether a frame of this profile is the user's.
    pub fn has(&self, frame: &Frame<'_>) -> bool {
        self.verdicts[frame.line.function.index()].is_some_and(|it| it.is_mine)
    }

    pub(crate) fn package(&self, frame: &Frame<'_>) -> &'a str {
        self.verdicts[frame.line.function.index()].map_or("", |it| it.package)
    }

    /// Whether a frame stays when costs go to the user's code. A marker of a loss does.
    pub(crate) fn shows(&self, frame: &Frame<'_>) -> bool {
        self.has(frame)
            || frame.kind == FrameKind::Marker && frame.function.name != "[component adapter]"
    }

    /// The profile in which each cost lies on the nearest frame of the user's.
    pub fn charged(&self) -> Profile {
        self.profile
            .with_frames(NOT_MINE, |frame| self.shows(&frame))
    }

    /// The files or folders that were taken as the user's. Those under `folder` are relative to it.
    pub fn describe(&self, folder: Option<&Path>) -> String {
        let mine = || self.verdicts.iter().flatten().filter(|it| it.is_mine);
        let name = |verdict: &Verdict<'_>, is_by_folder: bool| match home(&verdict.frame) {
            "" => verdict.package.to_owned(),
            file if is_by_folder => {
                let parent = file.rfind(['/', '\\']).map_or("", |end| &file[..end]);
                let place = format_place(parent, 0, folder);
                let is_here = place.is_empty() && !(parent.is_empty() && file.starts_with('/'));
                format!(
                    "{}/",
                    if is_here {
                        "."
                    } else {
                        place.trim_end_matches('/')
                    }
                )
            }
            file => format_place(file, 0, folder),
        };
        let mut names = BTreeSet::from_iter(mine().map(|it| name(it, false)));
        if names.len() > MAX_NAMED {
            names = BTreeSet::from_iter(mine().map(|it| name(it, true)));
        }
        let named = Vec::from_iter(names.iter().take(MAX_NAMED).map(|it| printable(it)));
        match names.len().saturating_sub(MAX_NAMED) {
            0 => named.join(", "),
            others => format!("{} and {others} more", named.join(", ")),
        }
    }

    /// The functions that lead to the user's code, each with how much of a sample type it does so for.
    pub(crate) fn start_up(&self, sample_type: usize) -> HashMap<&'a str, i64> {
        let tree = CallTree::new(self.profile, |frame| (frame.key.name, self.has(&frame)));
        let totals = tree.sums(|own| own[sample_type]);
        let key = |node| tree.keys()[tree.key_of(node)];
        // For each open node, whether it leads to the user's code.
        let (mut open, mut found) = (Vec::new(), HashMap::new());
        let is_below_mine = |node| tree.parent(node).is_some_and(|parent| key(parent).1);
        for step in tree.walk(|node| (!is_below_mine(node)).then_some(())) {
            match step {
                Step::Enter(node) => open.push(key(node).1),
                Step::Leave(node) => {
                    let leads_there = open.pop() == Some(true);
                    if let Some(caller) = open.last_mut() {
                        *caller |= leads_there;
                    }
                    if leads_there && !key(node).1 {
                        let sum: &mut i64 = found.entry(key(node).0).or_default();
                        *sum = sum.saturating_add(totals[node]);
                    }
                }
            }
        }
        found
    }
}

impl Verdict<'_> {
    /// A path may be given by its end, or by any of its folders.
    fn is_named_by(&self, pattern: &str) -> bool {
        let (file, path) = (
            home(&self.frame).replace('\\', "/"),
            pattern.trim_end_matches('/'),
        );
        let path = path.strip_prefix("./").unwrap_or(path);
        let paths = [
            path,
            &format!("*/{path}"),
            &format!("{path}/*"),
            &format!("*/{path}/*"),
        ]
        .map(|it| matches(it, &file));
        matches(pattern, self.package)
            || is_called(&self.frame.function.name, pattern)
            || first_of_path(&self.frame.function.name) == Some(&pattern.replace('-', "_"))
            || !file.is_empty() && paths.contains(&true)
    }
}

/// Where no path is the user's, theirs is the package that has `main`, wherever it lies, or the script
/// that was given as a string. Rust's names have their crate even without debug information, and there
/// the module may be named after it.
fn claim_main(profile: &Profile, verdicts: &mut [Option<Verdict<'_>>], is_interpreter: bool) {
    let is_main = |name: &str| {
        let rest = first_of_path(name).map_or(name, |first| &name[first.len()..]);
        matches!(rest, "main" | "::main")
    };
    let mains = verdicts
        .iter()
        .flatten()
        .filter(|it| is_main(&it.frame.function.name));
    let stem = profile
        .title()
        .split('.')
        .next()
        .unwrap_or_default()
        .replace('-', "_");
    let mut packages = HashSet::<&str>::from_iter(mains.map(|it| it.package));
    packages.retain(|it| !["libc", "[unknown]", "[host]"].contains(it));
    for verdict in verdicts.iter_mut().flatten() {
        let file = home(&verdict.frame);
        verdict.is_mine = match is_interpreter {
            true => ["<string>", "<input>", "<eval>", "eval"].contains(&file),
            false => {
                packages.contains(verdict.package) || file.is_empty() && verdict.package == stem
            }
        };
    }
}
