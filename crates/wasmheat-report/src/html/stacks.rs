//! A profile's stacks, samples and history in few bytes, as `page/recording.js` reads them.

use std::collections::HashMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use wasmheat_profile::internal::{FunctionKey, Namesakes};
use wasmheat_profile::{Frame, FrameKind, LabelsId, Profile, printable};

use crate::my_code::{MyCode, NOT_MINE};
use crate::names::NamePath;
use crate::package::home;
use crate::table::format_place;
use crate::tally::label_text;

/// A longer name is shown by the end of its path.
const BRIEF_BYTES: usize = 28;

/// The functions, frames and labels of the profiles of one page.
pub(super) struct Stacks<'a> {
    /// There in a diff, which goes by names, as folders and declaring lines move between builds.
    namesakes: Option<Namesakes<'a>>,
    functions: IndexMap<FunctionKey<'a>, Known<'a>, RandomState>,
    /// A function is one frame where it is called, and another where it is inlined.
    frames: IndexSet<(usize, FrameKind), RandomState>,
    /// Each is a list of `key=value`.
    label_sets: IndexSet<Vec<String>, RandomState>,
}

struct Known<'a> {
    frame: Frame<'a>,
    package: &'a str,
    is_mine: bool,
}

/// LEB128 numbers.
#[derive(Default)]
struct Numbers(Vec<u8>);

impl<'a> Stacks<'a> {
    pub fn new(base: Option<&'a Profile>, profile: &'a Profile) -> Self {
        Self {
            namesakes: base.map(|base| Namesakes::new(&[base, profile])),
            functions: IndexMap::default(),
            frames: IndexSet::default(),
            label_sets: IndexSet::default(),
        }
    }

    /// Base64 of four lists of numbers, each after its length.
    ///
    /// - Locations: each is a list of frames, outermost first.
    /// - Stacks, depth first: how many levels the walk has gone up to it, and its location.
    /// - Samples: its stack, counted from 1; its set of labels; and its values.
    /// - Slices of the history: each is a list of a sample's position and values.
    ///
    /// A value is twice its size, plus 1 if it is negative.
    pub fn encode(&mut self, my_code: &MyCode<'a>, columns: &[usize]) -> String {
        let (profile, mut out) = (my_code.profile, Numbers::default());
        out.push(profile.locations().len());
        for (_, location) in profile.locations() {
            out.push(location.lines.len());
            (profile.frames(location)).for_each(|frame| out.push(self.frame(frame, my_code)));
        }

        let has_values = |values: &[i64]| columns.iter().any(|column| values[*column] != 0);
        let samples = || profile.samples().filter(|it| has_values(it.values));
        let numbers = push_tree(profile, samples().map(|it| it.stack.index()), &mut out);
        let (mut label_sets, mut positions) = (HashMap::new(), HashMap::new());
        out.push(samples().count());
        for (position, sample) in samples().enumerate() {
            out.push(numbers[sample.stack.index()] as usize);
            out.push(
                *(label_sets.entry(sample.labels))
                    .or_insert_with(|| self.label_set(profile, sample.labels)),
            );
            out.push_values(sample.values, columns);
            if !profile.history.is_empty() {
                positions.insert((sample.stack, sample.labels), position);
            }
        }
        let history = if self.namesakes.is_some() {
            &[]
        } else {
            &profile.history[..]
        };
        out.push(history.len());
        for slice in history {
            let parts = slice
                .samples()
                .filter_map(|it| Some((*positions.get(&(it.stack, it.labels))?, it.values)));
            let parts = Vec::from_iter(parts);
            out.push(parts.len());
            for (position, values) in parts {
                out.push(position);
                out.push_values(values, columns);
            }
        }
        BASE64_STANDARD.encode(out.0)
    }

    fn frame(&mut self, frame: Frame<'a>, my_code: &MyCode<'a>) -> usize {
        let found = Known {
            frame,
            package: my_code.package(&frame),
            is_mine: my_code.shows(&frame),
        };
        let entry = self.functions.entry(self.identity(frame.key));
        let function = entry.index();
        let known = entry.or_insert(Known { ..found });
        if home(&known.frame).is_empty() && !home(&frame).is_empty() {
            *known = found;
        }
        // What is inlined in one build may be called in the other.
        let is_merged = self.namesakes.is_some() && frame.kind == FrameKind::Inlined;
        let kind = if is_merged {
            FrameKind::Guest
        } else {
            frame.kind
        };
        self.frames.insert_full((function, kind)).0
    }

    fn label_set(&mut self, profile: &Profile, id: LabelsId) -> usize {
        let labels = profile.labels(id).iter();
        let labels = labels
            .map(|it| printable(&format!("{}={}", it.key, label_text(&it.value))).into_owned());
        self.label_sets.insert_full(labels.collect()).0
    }

    pub fn position_of(&self, key: FunctionKey<'a>) -> Option<usize> {
        self.functions.get_index_of(&self.identity(key))
    }

    fn identity(&self, key: FunctionKey<'a>) -> FunctionKey<'a> {
        self.namesakes
            .as_ref()
            .map_or(key, |namesakes| FunctionKey {
                file: namesakes.file(key),
                line: 0,
                ..key
            })
    }

    /// As `page/profile.js` describes them. The last is that of the stacks with none of the user's.
    pub fn functions(&self, folder: Option<&Path>) -> Value {
        let functions = self.functions.values().map(|known| {
            let (function, name) = (known.frame.function, printable(&known.frame.function.name));
            let path = NamePath::of(&name);
            let brief = match name.len() <= BRIEF_BYTES {
                true => name.to_string(),
                false => path.from(path.own_part().saturating_sub(1)),
            };
            let file = format_place(home(&known.frame), 0, folder);
            let line = if file.is_empty() {
                0
            } else {
                function.start_line
            };
            let [path, brief] = [path.from(0), brief].map(|it| (it != name).then_some(it));
            json!([
                name,
                path,
                brief,
                printable(&file),
                line,
                printable(known.package),
                u8::from(known.is_mine)
            ])
        });
        functions
            .chain([json!([NOT_MINE, null, null, "", 0, NOT_MINE, 1])])
            .collect()
    }

    /// Each is a function and a kind.
    pub fn frames(&self) -> Value {
        let frames = self.frames.iter().copied();
        let frames = frames.chain([(self.functions.len(), FrameKind::Marker)]);
        frames
            .map(|(function, kind)| json!([function, kind.name()]))
            .collect()
    }

    pub fn label_sets(&self) -> Value {
        self.label_sets.iter().map(|it| json!(it)).collect()
    }
}

/// Writes the stacks that lead to `leaves`, and returns the number of each.
fn push_tree(
    profile: &Profile,
    leaves: impl Iterator<Item = usize>,
    out: &mut Numbers,
) -> Vec<u32> {
    let stacks = Vec::from_iter(profile.stacks().map(|(_, stack)| stack));
    let caller = |stack: usize| stacks[stack].caller.map(|it| it.index());
    let mut sizes = vec![0_u32; stacks.len()];
    leaves.for_each(|leaf| sizes[leaf] = 1);
    for stack in (0..stacks.len()).rev() {
        if let Some(caller) = caller(stack).filter(|_| sizes[stack] > 0) {
            sizes[caller] = sizes[caller].max(1) + sizes[stack];
        }
    }
    // A caller comes before its callees, and so has its number and depth by then.
    let (mut numbers, mut next, mut next_root) = (vec![0; stacks.len()], vec![0; stacks.len()], 1);
    let mut in_order = Vec::new();
    for stack in (0..stacks.len()).filter(|stack| sizes[*stack] > 0) {
        let free = caller(stack).map_or(&mut next_root, |caller| &mut next[caller]);
        numbers[stack] = *free;
        *free += sizes[stack];
        next[stack] = numbers[stack] + 1;
        in_order.resize(next_root as usize - 1, (0, 0));
        let depth = caller(stack).map_or(0, |caller| in_order[numbers[caller] as usize - 1].0);
        in_order[numbers[stack] as usize - 1] = (depth + 1, stacks[stack].location.index());
    }
    out.push(in_order.len());
    let mut last_depth = 0;
    for (depth, location) in in_order {
        out.push(std::mem::replace(&mut last_depth, depth) + 1 - depth);
        out.push(location);
    }
    numbers
}

impl Numbers {
    fn push(&mut self, number: usize) {
        self.push_wide(number as u128);
    }

    fn push_values(&mut self, values: &[i64], columns: &[usize]) {
        for value in columns.iter().map(|column| values[*column]) {
            self.push_wide(2 * u128::from(value.unsigned_abs()) + u128::from(value < 0));
        }
    }

    fn push_wide(&mut self, mut number: u128) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}
