//! From the counters of coverage to source lines.
//!
//! The compiler may have made many *copies* of a source function: one for each wasm function that
//! it became, and one for each call that was inlined. Within a copy, a line has run as often as the
//! busiest of its instructions. The copies then add up.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wasmheat_rewrite::probes::{Count, Counts, Layout, Measure};
use wasmheat_symbols::{Frame, Scaffolding, Symbolizer, normalize_path};
use wasmheat_wasm::FileOffset;

use crate::guest::GuestId;
use crate::wasm::Wasm;

/// For each guest, the counters of all its functions, in the order of its file.
#[derive(Clone, Default)]
pub struct RawCoverage(pub BTreeMap<GuestId, Vec<u64>>);

impl RawCoverage {
    /// Adds what has been counted between two readings of the same counters.
    pub fn add(&mut self, now: &Self, earlier: &Self) {
        for (guest, now) in &now.0 {
            let earlier = earlier.0.get(guest).into_iter().flatten();
            let added = now.iter().zip(earlier.chain(std::iter::repeat(&0)));
            let sums = self.0.entry(*guest).or_insert_with(|| vec![0; now.len()]);
            for (sum, (now, earlier)) in sums.iter_mut().zip(added) {
                *sum = sum.saturating_add(now.saturating_sub(*earlier));
            }
        }
    }
}

/// One line of one copy of a function.
pub(crate) struct Line {
    /// The function, the file and the line. It has no column.
    pub frame: Frame,
    pub runs: u64,
    /// On the line that declares the function, how often the copy was entered.
    pub entries: Option<u64>,
    /// For each branch, how often it went each way.
    pub branches: Vec<Vec<u64>>,
}

/// Gives `add` each line of each copy, and the start of the wasm function that holds it.
pub(crate) fn for_each_line(
    wasm: &Wasm,
    mut counters: &[u64],
    mut add: impl FnMut(FileOffset, Line),
) {
    for module in wasm.binary().modules() {
        for body in &module.bodies {
            let imports = module.imports.len() as u32;
            let layout = Layout::read(wasm.bytes(), body.clone(), imports, Measure::Coverage);
            let layout = layout.expect("the function was read when it got its probes");
            let own = counters.split_off(..layout.bytes as usize / 8);
            let own = own.expect("the counters were laid out for this file");
            let counts = Counts::new(&layout, own[0], |offset| own[offset as usize / 8]);
            let scaffolding = wasm.symbolizer().scaffolding(module.position, body);
            let lines = lines_of(
                body,
                &layout,
                scaffolding.as_ref(),
                |count| counts.get(count),
                &mut wasm.symbolizer(),
            );
            (lines.into_iter()).for_each(|line| add(FileOffset(body.start as u32), line));
        }
    }
}

/// The instructions of one wasm function that have the same frames.
struct Group {
    first: FileOffset,
    /// How often the first of them ran that ran at all.
    first_runs: u64,
    most_runs: u64,
    branches: Vec<Vec<u64>>,
}

fn lines_of(
    body: &Range<usize>,
    layout: &Layout,
    scaffolding: Option<&Scaffolding>,
    value: impl Fn(Count) -> u64,
    symbolizer: &mut Symbolizer,
) -> Vec<Line> {
    let mut groups = IndexMap::<_, Group, RandomState>::default();
    let mut branches = layout.branches.iter().peekable();
    for charge in &layout.charges {
        let (offset, runs) = (FileOffset(charge.offset), value(charge.count));
        let branch = branches.next_if(|branch| branch.offset == charge.offset);
        let branch = branch.filter(|_| {
            scaffolding.is_none_or(|it| it.unwind_checks.binary_search(&offset).is_err())
        });
        // No input makes it run, so it is no gap in the tests.
        if charge.count == Count::Never {
            continue;
        }
        if scaffolding.is_some_and(|it| !it.statements.contains(&offset)) {
            continue;
        }
        let group = groups.entry(symbolizer.line_key(offset)).or_insert(Group {
            first: offset,
            first_runs: 0,
            most_runs: 0,
            branches: Vec::new(),
        });
        if group.first_runs == 0 {
            group.first_runs = runs;
        }
        group.most_runs = group.most_runs.max(runs);
        (group.branches).extend(branch.map(|it| it.arms.iter().copied().map(&value).collect()));
    }

    let mut copies = Copies::default();
    let mut entry = symbolizer.frames(FileOffset(body.start as u32)).pop();
    let wrapper = entry.take_if(|_| scaffolding.is_some_and(|it| it.is_wrapper));
    if let Some(entry) = entry {
        copies.enter(
            Copies::OUTERMOST,
            &entry,
            calls(layout, scaffolding, &value),
        );
    }
    for group in groups.into_values() {
        let mut frames = symbolizer.frames(group.first);
        if let Some(wrapper) = &wrapper {
            // A caller with no line, so that only what is inlined in the wrapper counts.
            frames.pop_if(|outermost| outermost.name == wrapper.name);
            frames.push(Frame::default());
        }
        copies.add(&frames, group);
    }
    copies.lines.into_values().collect()
}

/// How often a function was called, which is less than how often it was entered if it can resume.
fn calls(layout: &Layout, scaffolding: Option<&Scaffolding>, value: impl Fn(Count) -> u64) -> u64 {
    let (dispatch, restart) = scaffolding.map_or((None, None), |it| (it.dispatch, it.restart));
    let dispatch = dispatch.and_then(|at| layout.branches.iter().find(|it| it.offset == at.0));
    let restart = restart.and_then(|at| layout.charges.iter().find(|it| it.offset == at.0));
    let starts = value(dispatch.map_or(Count::Entries, |table| table.arms[0]));
    starts.saturating_sub(restart.map_or(0, |call| value(call.count)))
}

/// The copies of source functions in one wasm function.
#[derive(Default)]
struct Copies {
    /// By the copy that an inlined call lies in, the call's line and column, and its callee: the
    /// number of the callee's copy, and how often that was entered.
    inlined: HashMap<(usize, u32, u32, String), (usize, u64), RandomState>,
    /// By copy, file and line.
    lines: IndexMap<(usize, String, u32), Line, RandomState>,
}

impl Copies {
    const OUTERMOST: usize = 0;

    /// `frames` are those of the group, innermost first. Groups come in the order of the code.
    fn add(&mut self, frames: &[Frame], group: Group) {
        let mut copy = Self::OUTERMOST;
        for pair in frames.windows(2).rev() {
            let (callee, call) = (&pair[0], &pair[1]);
            let key = (copy, call.line, call.column, callee.system_name.clone());
            let next = self.inlined.len() + 1;
            let (inner, entries) = self.inlined.entry(key).or_insert((next, 0));
            // An inlined call leaves no instruction, so the first that runs of its callee stands for it.
            if *entries == 0 {
                *entries = group.first_runs;
            }
            let (inner, entries) = (*inner, *entries);
            if call.line != 0 {
                self.raise(copy, call, entries);
            }
            self.enter(inner, callee, entries);
            copy = inner;
        }
        if let Some(innermost) = frames.first().filter(|frame| frame.line != 0) {
            (self.raise(copy, innermost, group.most_runs).branches).extend(group.branches);
        }
    }

    fn enter(&mut self, copy: usize, frame: &Frame, entries: u64) {
        let mut declaration = frame.clone();
        if frame.start_line != 0 {
            declaration.line = frame.start_line;
            // Go's tables name no declaring file, as all of a function lies in one.
            if !frame.declaring_file.is_empty() {
                declaration.file.clone_from(&frame.declaring_file);
            }
        } else if copy != Self::OUTERMOST {
            return;
        }
        self.raise(copy, &declaration, entries).entries = Some(entries);
    }

    /// Notes that a line has run at least this often.
    fn raise(&mut self, copy: usize, frame: &Frame, runs: u64) -> &mut Line {
        let file = normalize_path(&frame.file);
        let line = (self.lines.entry((copy, file.clone(), frame.line))).or_insert_with(|| {
            let mut frame = frame.clone();
            (frame.file, frame.column) = (file, 0);
            Line {
                frame,
                runs,
                entries: None,
                branches: Vec::new(),
            }
        });
        line.runs = line.runs.max(runs);
        line
    }
}
