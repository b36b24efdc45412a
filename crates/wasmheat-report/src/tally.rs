//! Self and total values, by function or by line.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_profile::{Line, Profile};

/// What makes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// A function. Its place is its hottest line.
    Function,
    /// One line of a function.
    Line,
}

/// The cost of a function or a line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The function's name.
    pub name: &'a str,
    /// The source file, or empty.
    pub file: &'a str,
    /// The source line, or 0.
    pub line: u32,
    /// The value of the samples that end here.
    pub own: i64,
    /// The value of the samples that pass through here. Recursion counts once.
    pub total: i64,
}

/// One row for each function or line that has any cost, in no particular order.
pub(crate) fn rows(profile: &Profile, sample_type: usize, grouping: Grouping) -> Vec<Row<'_>> {
    // The declaring line tells two static functions of one name apart. The file would not do, as
    // one function can have lines in several.
    let function = |line: &Line| {
        let function = profile.function(line.function);
        (function.name.as_str(), function.start_line)
    };
    let place = |line: &Line| (profile.function(line.function).file.as_str(), line.line);
    let row = |name, (file, line), cost: Cost| Row {
        name,
        file,
        line,
        own: cost.own,
        total: cost.total,
    };

    let lines = tally(profile, sample_type, |line| (function(line), place(line)));
    if grouping == Grouping::Line {
        let rows = lines
            .into_iter()
            .map(|(((name, _), place), cost)| row(name, place, cost));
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
    let functions = tally(profile, sample_type, function).into_iter();
    let place_of = |function| hottest.get(&function).map_or(("", 0), |(_, place)| *place);
    (functions.map(|(function, cost)| row(function.0, place_of(function), cost))).collect()
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Cost {
    pub own: i64,
    pub total: i64,
}

/// The cost of each `key` that has any. It walks the tree of stacks once, whatever their depth.
pub(crate) fn tally<Key: std::hash::Hash + Eq>(
    profile: &Profile,
    sample_type: usize,
    key: impl Fn(&Line) -> Key,
) -> IndexMap<Key, Cost, RandomState> {
    let mut costs: IndexMap<Key, Cost, RandomState> = IndexMap::default();
    let mut position_of = |line: &Line| {
        let entry = costs.entry(key(line));
        let position = entry.index();
        entry.or_default();
        position
    };
    let keys: Vec<Vec<usize>> = (profile.locations())
        .map(|(_, location)| location.lines.iter().map(&mut position_of).collect())
        .collect();

    let stacks: Vec<_> = profile.stacks().map(|(_, stack)| *stack).collect();
    let mut beneath = vec![0_i64; stacks.len()];
    for sample in profile.samples() {
        let (stack, value) = (sample.stack.index(), sample.values[sample_type]);
        beneath[stack] = beneath[stack].saturating_add(value);
        let cost = &mut costs[keys[stacks[stack].location.index()][0]];
        cost.own = cost.own.saturating_add(value);
    }
    let mut callees = vec![Vec::new(); stacks.len()];
    let mut pending = Vec::new();
    for (index, stack) in stacks.iter().enumerate().rev() {
        match stack.caller {
            Some(caller) => {
                beneath[caller.index()] = beneath[caller.index()].saturating_add(beneath[index]);
                callees[caller.index()].push(index);
            }
            None => pending.push((index, true)),
        }
    }

    let mut open_frames = vec![0_usize; costs.len()];
    while let Some((index, is_entering)) = pending.pop() {
        for &key in &keys[stacks[index].location.index()] {
            if !is_entering {
                open_frames[key] -= 1;
                continue;
            }
            if open_frames[key] == 0 {
                costs[key].total = costs[key].total.saturating_add(beneath[index]);
            }
            open_frames[key] += 1;
        }
        if is_entering {
            pending.push((index, false));
            pending.extend(callees[index].iter().map(|callee| (*callee, true)));
        }
    }
    costs.retain(|_, cost| *cost != Cost::default());
    costs
}
