//! Which lines, functions and branches have run, by file.

mod lcov;
mod table;

use std::collections::BTreeMap;

use wasmheat_profile::coverage::{BRANCH_LABELS, ENTRY_LABEL, columns};
use wasmheat_profile::{FrameKind, Label, LabelValue, MappingId};

use crate::my_code::MyCode;
use crate::names::short_name;

/// The coverage of the user's own code, or of all code if none is known to be theirs.
#[derive(Clone, Debug)]
pub struct Coverage<'a> {
    /// Functions without a file are under the empty name.
    files: BTreeMap<&'a str, File>,
}

/// How often each part of a file ran.
#[derive(Clone, Debug, Default)]
struct File {
    lines: BTreeMap<u32, i64>,
    /// By line and short name, so the instances of a generic function are one. Those without a line
    /// are also told apart by their module.
    functions: BTreeMap<(u32, String, Option<MappingId>), i64>,
    /// By line, branch and arm.
    branches: BTreeMap<(u32, i64, i64), i64>,
}

impl<'a> Coverage<'a> {
    /// `None` unless the profile of `my_code` is one of coverage.
    pub fn new(my_code: &MyCode<'a>) -> Option<Self> {
        let (profile, shows_all) = (my_code.profile, !my_code.is_known());
        let [calls, branches, runs] = columns(profile)?;
        let mut files = BTreeMap::<_, File>::new();
        for sample in profile.samples() {
            let location = profile.location(profile.stack(sample.stack).location);
            let frame = profile.frames(location).last();
            let Some(frame) =
                frame.filter(|it| it.kind != FrameKind::Marker && (shows_all || my_code.has(it)))
            else {
                continue;
            };
            let add =
                |sum: &mut i64, column: usize| *sum = sum.saturating_add(sample.values[column]);
            let (line, labels) = (frame.line.line, profile.labels(sample.labels));
            let name = if line == 0 { "" } else { &frame.function.file };
            let file = files.entry(name).or_default();
            if line != 0 {
                add(file.lines.entry(line).or_default(), runs);
            }
            if number(labels, ENTRY_LABEL).is_some() {
                // Without a line, only the whole name tells `func[1]` from `func[2]`.
                let key = match line {
                    0 => (line, frame.function.name.clone(), location.mapping),
                    _ => (line, short_name(&frame.function.name), None),
                };
                add(file.functions.entry(key).or_default(), calls);
            }
            if let [Some(branch), Some(arm)] = BRANCH_LABELS.map(|key| number(labels, key)) {
                add(
                    file.branches.entry((line, branch, arm)).or_default(),
                    branches,
                );
            }
        }
        Some(Self { files })
    }
}

impl File {
    /// Of its lines, functions and arms of branches: how many have run, and how many there are.
    fn tallies(&self) -> [[usize; 2]; 3] {
        fn tally<Key>(counts: &BTreeMap<Key, i64>) -> [usize; 2] {
            [counts.values().filter(|it| **it > 0).count(), counts.len()]
        }
        [
            tally(&self.lines),
            tally(&self.functions),
            tally(&self.branches),
        ]
    }
}

fn number(labels: &[Label], key: &str) -> Option<i64> {
    labels.iter().find_map(|label| match label.value {
        LabelValue::Number(number, _) if label.key == key => Some(number),
        _ => None,
    })
}
