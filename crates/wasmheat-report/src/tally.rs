//! Self and total values, by function, line, file or package.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::internal::FunctionKey;
use wasmheat_profile::internal::{CallTree, Step};
use wasmheat_profile::{Frame, FrameKind, LabelValue, Profile, coverage};

use crate::my_code::{Corrections, MyCode};
use crate::package::place;
use crate::table::format_place;

/// What makes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// A function. Its place is its hottest line.
    Function,
    /// One line of a function.
    Line,
    /// A source file, which is the row's name.
    File,
    /// A crate, library or package, as paths and names show it.
    Package,
    /// A value of a label, in a profile that [`by_label`] has made.
    Label,
}

impl Grouping {
    /// The headings of a row's name and place.
    pub(crate) fn headings(self) -> [&'static str; 2] {
        match self {
            Self::Function | Self::Line => ["function", "source"],
            Self::File => ["file", ""],
            Self::Package => ["package", ""],
            Self::Label => ["label", ""],
        }
    }

    /// For the groupings whose rows are no functions, the name of each frame's row.
    pub(crate) fn namer<'a>(self, profile: &'a Profile) -> Option<impl Fn(Frame<'a>) -> &'a str> {
        let packages =
            (self == Self::Package).then(|| MyCode::new(profile, &Corrections::default()));
        (!matches!(self, Self::Function | Self::Line)).then_some(move |frame: Frame<'a>| {
            match (&packages, place(&frame).0) {
                (Some(packages), _) => packages.package(&frame),
                _ if self == Self::Label || frame.kind == FrameKind::Marker => &frame.function.name,
                (None, _) if frame.kind == FrameKind::Host => "[host]",
                (None, "") => "[no file]",
                (None, file) => file,
            }
        })
    }
}

/// A label's value, as a filter or a table spells it.
pub fn label_text(value: &LabelValue) -> String {
    match value {
        LabelValue::Text(text) => text.clone(),
        LabelValue::Number(number, _) => number.to_string(),
    }
}

/// The same samples, each on one frame that is named for its value of the label `key`.
pub fn by_label(profile: &Profile, key: &str) -> Profile {
    let (mut new, mut stacks) = (profile.emptied(), HashMap::new());
    new.history.clear();
    for sample in profile.samples() {
        let stack = *stacks.entry(sample.labels).or_insert_with(|| {
            let label = profile
                .labels(sample.labels)
                .iter()
                .find(|it| it.key == key);
            let name = label.map_or("[none]".to_owned(), |it| label_text(&it.value));
            let location = new.add_named_location(&name);
            new.add_stack(None, location)
        });
        new.add_sample(stack, sample.labels, sample.values);
    }
    new
}

/// The cost of a function or a line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The function's name, or whatever else makes the row.
    pub name: &'a str,
    /// The source file, or empty.
    pub file: &'a str,
    /// The source line, or 0.
    pub line: u32,
    /// The value of the samples that end here.
    pub own: i64,
    /// The value of the samples that pass through here. Recursion counts once.
    pub total: i64,
    /// For a function that has only a number, the module that the number is of.
    pub(crate) module: &'a str,
}

/// One row for each function or line that has any cost, in no particular order.
pub(crate) fn rows<'a>(
    profile: &'a Profile,
    sample_type: usize,
    grouping: Grouping,
) -> Vec<Row<'a>> {
    let row = |name, (file, line), cost: Cost| Row {
        name,
        file,
        line,
        own: cost.own,
        total: cost.total,
        module: "",
    };
    let row_of = |function: FunctionKey<'a>, place, cost| Row {
        module: if function.is_numbered() {
            function.file
        } else {
            ""
        },
        ..row(function.name, place, cost)
    };

    if let Some(name_of) = grouping.namer(profile) {
        let costs = tally(profile, sample_type, name_of).into_iter();
        return costs.map(|(name, cost)| row(name, ("", 0), cost)).collect();
    }
    let lines = tally(profile, sample_type, |frame| (frame.key, place(&frame)));
    if grouping == Grouping::Line {
        let rows = lines
            .into_iter()
            .map(|((function, place), cost)| row_of(function, place, cost));
        return rows.collect();
    }
    let mut hottest = IndexMap::with_hasher(RandomState::default());
    for ((function, place), cost) in lines {
        let heat = (
            place.1 != 0,
            cost.own.unsigned_abs(),
            cost.total.unsigned_abs(),
        );
        let known = hottest.entry(function).or_insert((heat, place));
        *known = (*known).max((heat, place));
    }
    let functions = tally(profile, sample_type, |frame| frame.key).into_iter();
    let place_of = |function| hottest.get(&function).map_or(("", 0), |(_, place)| *place);
    (functions.map(|(function, cost)| row_of(function, place_of(function), cost))).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub own: i64,
    pub total: i64,
}

impl Cost {
    pub fn add(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.total = self.total.saturating_add(other.total);
    }
}

/// The cost of each `key` that has any.
pub(crate) fn tally<'a, Key: Hash + Eq + Clone>(
    profile: &'a Profile,
    sample_type: usize,
    key: impl FnMut(Frame<'a>) -> Key,
) -> IndexMap<Key, Cost, RandomState> {
    let costs = tally_each(profile, &[sample_type], key).into_iter();
    costs.map(|(key, costs)| (key, costs[0])).collect()
}

/// The same for several sample types. It walks the tree of stacks once, whatever their depth.
///
/// In a profile of coverage, a key with no cost is code that never ran, and is kept.
pub(crate) fn tally_each<'a, Key: Hash + Eq + Clone>(
    profile: &'a Profile,
    sample_types: &[usize],
    key: impl FnMut(Frame<'a>) -> Key,
) -> IndexMap<Key, Vec<Cost>, RandomState> {
    let keeps_all = coverage::columns(profile).is_some();
    let tree = CallTree::new(profile, key);
    let totals = Vec::from_iter(sample_types.iter().map(|at| tree.sums(|own| own[*at])));
    let mut costs = vec![vec![Cost::default(); sample_types.len()]; tree.keys().len()];
    let mut open_frames = vec![0_usize; costs.len()];
    for step in tree.walk(|_| Some(())) {
        match step {
            Step::Enter(node) => {
                let key = tree.key_of(node);
                for (position, cost) in costs[key].iter_mut().enumerate() {
                    cost.add(Cost {
                        own: tree.own(node)[sample_types[position]],
                        total: if open_frames[key] == 0 {
                            totals[position][node]
                        } else {
                            0
                        },
                    });
                }
                open_frames[key] += 1;
            }
            Step::Leave(node) => open_frames[tree.key_of(node)] -= 1,
        }
    }
    let costs = tree.keys().iter().cloned().zip(costs);
    (costs.filter(|(_, costs)| keeps_all || costs.iter().any(|cost| *cost != Cost::default())))
        .collect()
}

/// The name and the place of a row, as a table shows them. A path is cut as a place is.
pub(crate) fn cells(
    grouping: Grouping,
    name: &str,
    place: (&str, u32),
    folder: Option<&Path>,
) -> [String; 2] {
    match grouping {
        Grouping::File => [format_place(name, 0, folder), String::new()],
        _ => [name.to_owned(), format_place(place.0, place.1, folder)],
    }
}
