//! A call tree in few bytes, as `page/profile.js` reads it.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use wasmheat_profile::internal::{CallTree, FunctionKey, Namesakes, Step};
use wasmheat_profile::{FrameKind, Function, Profile, printable};

use crate::table::format_place;

/// The functions and frames of the trees of one page.
pub(super) struct Stacks<'a> {
    /// There in a diff, which goes by names, as folders and declaring lines move between builds.
    namesakes: Option<Namesakes<'a>>,
    functions: IndexMap<FunctionKey<'a>, &'a Function, RandomState>,
    /// A function is one frame where it is called, and another where it is inlined.
    frames: IndexSet<(usize, FrameKind), RandomState>,
}

impl<'a> Stacks<'a> {
    pub fn new(base: Option<&'a Profile>, profile: &'a Profile) -> Self {
        Self {
            namesakes: base.map(|base| Namesakes::new(&[base, profile])),
            functions: IndexMap::default(),
            frames: IndexSet::default(),
        }
    }

    /// Base64 of LEB128 numbers: how many nodes there are, and then each node, depth first.
    ///
    /// A node is how many levels the walk has gone up to it; twice its frame, plus 1 if it has
    /// values; and those, each twice its size, plus 1 if it is negative.
    pub fn encode(&mut self, profile: &'a Profile, columns: &[usize]) -> String {
        let tree = CallTree::new(profile, |frame| {
            let entry = self.functions.entry(self.identity(frame.key));
            let function = entry.index();
            let known = entry.or_insert(frame.function);
            if known.file.is_empty() {
                *known = frame.function;
            }
            // What is inlined in one build may be called in the other.
            let is_merged = self.namesakes.is_some() && frame.kind == FrameKind::Inlined;
            let kind = if is_merged {
                FrameKind::Guest
            } else {
                frame.kind
            };
            self.frames.insert_full((function, kind)).0
        });
        let has_values = |own: &[i64]| columns.iter().any(|column| own[*column] != 0);
        let samples = tree.sums(|own| has_values(own).into());
        let mut bytes = Vec::new();
        push_number(
            samples.iter().filter(|count| **count > 0).count() as u128,
            &mut bytes,
        );
        let mut levels = 0;
        for step in tree.walk(|node| (samples[node] > 0).then_some(())) {
            let Step::Enter(node) = step else {
                levels += 1;
                continue;
            };
            let (frame, own) = (tree.keys()[tree.key_of(node)], tree.own(node));
            push_number(std::mem::take(&mut levels), &mut bytes);
            push_number(2 * frame as u128 + u128::from(has_values(own)), &mut bytes);
            for value in columns
                .iter()
                .map(|at| own[*at])
                .filter(|_| has_values(own))
            {
                push_number(
                    2 * u128::from(value.unsigned_abs()) + u128::from(value < 0),
                    &mut bytes,
                );
            }
        }
        BASE64_STANDARD.encode(bytes)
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

    /// Each is a name and a place.
    pub fn functions(&self, folder: Option<&Path>) -> Value {
        let functions = self.functions.values().map(|function| {
            let line = if function.file.is_empty() {
                0
            } else {
                function.start_line
            };
            let place = format_place(&function.file, line, folder);
            json!([printable(&function.name), printable(&place)])
        });
        functions.collect()
    }

    /// Each is a function and a kind.
    pub fn frames(&self) -> Value {
        let frames = self.frames.iter();
        frames
            .map(|(function, kind)| json!([function, kind.name()]))
            .collect()
    }
}

fn push_number(mut number: u128, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
