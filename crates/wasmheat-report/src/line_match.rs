//! Which line of a new profile each line of its base has become, when the source was edited.
//!
//! Neither source is at hand. But lines move with their function, keep their order, and mostly keep
//! their columns, their callees and their share of the cost. So the lines of each function are aligned
//! as a diff aligns those of a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::fast::RandomState;
use wasmheat_profile::internal::{CallTree, Namesakes};
use wasmheat_profile::{Frame, FrameKind, Profile};

/// Two functions with more pairs of lines than this only move as a whole.
const MAX_PAIRS: usize = 250_000;
/// What it costs an alignment to assume that lines were added or removed at one place.
const EDIT_PENALTY: f64 = 2.0;

/// A function's name, the end of the path that tells it from its namesakes, and a file's own name.
type Scope<'a> = (&'a str, &'a str, &'a str);

pub(crate) struct LineMatcher<'a> {
    pub namesakes: Namesakes<'a>,
    /// For each line of the base.
    moved: HashMap<(Scope<'a>, u32), u32, RandomState>,
}

#[derive(Default)]
struct Function<'a> {
    start_line: u32,
    /// That of its module, unless it is interpreted.
    build_id: &'a str,
    lines: BTreeMap<u32, Traits<'a>>,
}

#[derive(Default)]
struct Traits<'a> {
    columns: BTreeSet<u32>,
    callees: BTreeSet<&'a str>,
    cost: f64,
}

impl<'a> LineMatcher<'a> {
    /// It compares costs by a sample type of each. Without those, no line is matched.
    pub fn new(profiles: [&'a Profile; 2], sample_types: Option<[usize; 2]>) -> Self {
        let mut matcher = Self {
            namesakes: Namesakes::new(&profiles),
            moved: HashMap::default(),
        };
        let Some(sample_types) = sample_types else {
            return matcher;
        };
        let [base, new] = [0, 1].map(|side| matcher.functions(profiles[side], sample_types[side]));
        for (scope, base) in &base {
            let pairs = new
                .get(scope)
                .map(|new| align(base, new))
                .unwrap_or_default();
            (matcher.moved).extend(pairs.into_iter().map(|(from, to)| ((*scope, from), to)));
        }
        matcher
    }

    pub fn scope(&self, frame: &Frame<'a>) -> Scope<'a> {
        let file_name = frame.function.file.rsplit(['/', '\\']).next();
        (
            frame.key.name,
            self.namesakes.file(frame.key),
            file_name.unwrap_or_default(),
        )
    }

    /// Where the line of a frame of the base is now. `None` if it is gone, or has no cost any more.
    pub fn new_line(&self, frame: &Frame<'a>) -> Option<u32> {
        match frame.line.line {
            0 => Some(0),
            line => self.moved.get(&(self.scope(frame), line)).copied(),
        }
    }

    fn functions(
        &self,
        profile: &'a Profile,
        sample_type: usize,
    ) -> HashMap<Scope<'a>, Function<'a>, RandomState> {
        let mut functions: HashMap<_, Function<'a>, _> = HashMap::default();
        let tree = CallTree::new(profile, |frame| {
            let function = functions.entry(self.scope(&frame)).or_default();
            let mapping = frame
                .location
                .mapping
                .filter(|_| frame.kind != FrameKind::Interpreted);
            function.build_id = mapping.map_or("", |it| &profile.mapping(it).build_id);
            function.start_line = frame.function.start_line;
            if frame.line.line != 0 {
                let traits = function.lines.entry(frame.line.line).or_default();
                traits
                    .columns
                    .extend(Some(frame.line.column).filter(|it| *it != 0));
            }
            (self.scope(&frame), frame.line.line)
        });
        let mut costs = vec![0.0; tree.keys().len()];
        let mut calls = BTreeSet::new();
        for (node, total) in tree.sums(|own| own[sample_type]).into_iter().enumerate() {
            costs[tree.key_of(node)] += (total as f64).abs();
            calls.extend(
                tree.parent(node)
                    .map(|parent| (tree.key_of(parent), tree.key_of(node))),
            );
        }
        for (key, (scope, line)) in tree.keys().iter().enumerate() {
            if let Some(traits) = functions
                .get_mut(scope)
                .and_then(|it| it.lines.get_mut(line))
            {
                let callees = calls.range((key, 0)..=(key, usize::MAX));
                traits
                    .callees
                    .extend(callees.map(|(_, callee)| tree.keys()[*callee].0.0));
                traits.cost = costs[key];
            }
        }
        functions
    }
}

/// Pairs of a line of `base` and its number in `new`.
fn align(base: &Function<'_>, new: &Function<'_>) -> Vec<(u32, u32)> {
    let has_starts = base.start_line != 0 && new.start_line != 0;
    let start = if has_starts {
        i64::from(new.start_line) - i64::from(base.start_line)
    } else {
        0
    };
    let is_same_build = !base.build_id.is_empty() && base.build_id == new.build_id;
    let anchors = match is_same_build || base.lines.len() * new.lines.len() > MAX_PAIRS {
        true => BTreeMap::new(),
        false => anchors(base, new, start),
    };
    // A line with no match moves as its neighbours do, if they agree. It may have been changed.
    let pairs = base.lines.keys().filter_map(|line| {
        let before = anchors
            .range(..=line)
            .next_back()
            .map_or(start, |(_, shift)| *shift);
        let after = anchors.range(line..).next().map(|(_, shift)| *shift);
        let moved = u32::try_from(i64::from(*line) + before).ok()?;
        // Past the last match, nothing else shows that the line is still there.
        let is_there = after.map_or(anchors.is_empty() || new.lines.contains_key(&moved), |it| {
            it == before
        });
        is_there.then_some((*line, moved))
    });
    pairs.collect()
}

/// The lines of `base` in the best chain of matches, each with how far it has moved.
fn anchors(base: &Function<'_>, new: &Function<'_>, start: i64) -> BTreeMap<u32, i64> {
    /// A score, and the last link of the chain that has it.
    type Chain = (f64, Option<usize>);
    let better = |a: Chain, b: Chain| if b.0 > a.0 { b } else { a };
    // Each is a line of the base, its shift, and the link before.
    let mut links: Vec<(u32, i64, Option<usize>)> = Vec::new();
    // The best chain that ends before each line of the new function, and the best with each shift.
    let mut before: Vec<Chain> = vec![(0.0, None); new.lines.len() + 1];
    let mut by_shift = HashMap::<i64, Chain, RandomState>::from_iter([(start, (0.0, None))]);
    for (line, traits) in &base.lines {
        let earlier = before.clone();
        for (position, (other, other_traits)) in new.lines.iter().enumerate() {
            let shift = i64::from(*other) - i64::from(*line);
            let edited = (earlier[position].0 - EDIT_PENALTY, earlier[position].1);
            let known = by_shift.get(&shift).copied();
            let (score, previous) = known.map_or(edited, |known| better(known, edited));
            let chain = (score + traits.likeness(other_traits), Some(links.len()));
            links.push((*line, shift, previous));
            by_shift.insert(shift, known.map_or(chain, |known| better(known, chain)));
            before[position + 1] = better(better(earlier[position + 1], before[position]), chain);
        }
    }
    let chain = std::iter::successors(before[new.lines.len()].1, |link| links[*link].2);
    chain.map(|link| (links[link].0, links[link].1)).collect()
}

impl Traits<'_> {
    fn likeness(&self, other: &Self) -> f64 {
        fn overlap<T: Ord>(a: &BTreeSet<T>, b: &BTreeSet<T>, if_shared: f64, if_not: f64) -> f64 {
            match a.is_empty() || b.is_empty() {
                true => 0.0,
                false if a.is_disjoint(b) => if_not,
                false => if_shared,
            }
        }
        let ratio = self.cost.min(other.cost) / self.cost.max(other.cost).max(1.0);
        let only_one_calls = self.callees.is_empty() != other.callees.is_empty();
        0.5 + 2.0 * ratio - if only_one_calls { 3.0 } else { 0.0 }
            + overlap(&self.callees, &other.callees, 3.0, -3.0)
            + overlap(&self.columns, &other.columns, 2.0, -1.0)
    }
}
