//! Which counters and slots a function has. The rewriter and the host both derive it from the
//! original code, so it is stored nowhere.
//!
//! A dump is read by the layout too. So whatever moves a counter or a slot makes a new version of
//! that format, and the old placement must stay for the old version.

use wasmparser::{BinaryReader, FunctionBody};

use super::planner::Planner;
use super::{Leaves, Measure};
use crate::Error;

/// What tells how often an instruction ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Count {
    /// It runs once for each call of the function.
    Entries,
    /// The counter this many bytes above the node.
    Counter(u32),
    /// The result of this one of the layout's sums.
    Sum(u32),
    /// It cannot be reached.
    Never,
}

/// A count that follows from two earlier ones, and so needs no probe.
#[derive(Clone, Copy, Debug)]
pub enum Sum {
    /// Two ways meet.
    Add(Count, Count),
    /// All of the first, but for those that went the way of the second.
    Subtract(Count, Count),
}

/// What a call may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The function of this index, in the same module.
    Defined(u32),
    /// The same, if that is one of the [`Leaves`].
    Leaf(u32),
    /// An import: the host, or another module.
    Import,
    /// Any function.
    Dynamic,
    /// The probe of a `memory.grow`, or of a new object. Only for [`Measure::Stacks`].
    HeapProbe,
}

impl Target {
    /// Whether it can be a function of the host.
    pub fn may_be_host(self) -> bool {
        matches!(self, Self::Import | Self::Dynamic)
    }
}

/// A call instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Its offset in the original file.
    pub offset: u32,
    /// What it may reach.
    pub target: Target,
    /// Whether the callee takes the caller's place.
    pub is_tail: bool,
    /// Its slot lies this many bytes above the node, if there is a tree.
    pub slot: u32,
    /// How often it ran, if its target may be the host. When timing, the slot has that.
    pub count: Count,
    /// How often it returned, if its target is an import. Not when timing.
    pub returns: Count,
}

/// Fuel that an instruction burns for each unit of a count.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Charge {
    /// The instruction's offset in the original file.
    pub offset: u32,
    /// How often it ran, or how many bytes or elements it handled.
    pub count: Count,
    /// The fuel for each.
    pub fuel: u64,
}

/// An instruction that can go more than one way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Branch {
    /// Its offset in the original file.
    pub offset: u32,
    /// How often it went each way. The way to the next instruction, if it has one, is the first.
    pub arms: Vec<Count>,
}

/// The counters and slots of one function's nodes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layout {
    /// The size of a node.
    pub bytes: u32,
    /// In the order of the code.
    pub calls: Vec<Call>,
    /// In the order of the code. Empty when timing. For coverage, each instruction costs 1.
    pub charges: Vec<Charge>,
    /// Each refers only to those before it.
    pub sums: Vec<Sum>,
    /// In the order of the code. Only for coverage.
    pub branches: Vec<Branch>,
}

/// How often each part of a function ran.
pub struct Counts<Read> {
    entries: u64,
    read: Read,
    sums: Vec<u64>,
}

impl<Read: Fn(u32) -> u64> Counts<Read> {
    /// `read` gives the counter that lies so many bytes above the node.
    pub fn new(layout: &Layout, entries: u64, read: Read) -> Self {
        let sums = Vec::with_capacity(layout.sums.len());
        let mut counts = Self {
            entries,
            read,
            sums,
        };
        for sum in &layout.sums {
            counts.sums.push(match *sum {
                Sum::Add(first, second) => counts.get(first).saturating_add(counts.get(second)),
                Sum::Subtract(all, some) => counts.get(all).saturating_sub(counts.get(some)),
            });
        }
        counts
    }

    /// The value of one of the layout's counts.
    pub fn get(&self, count: Count) -> u64 {
        match count {
            Count::Entries => self.entries,
            Count::Counter(offset) => (self.read)(offset),
            Count::Sum(position) => self.sums[position as usize],
            Count::Never => 0,
        }
    }
}

impl Layout {
    /// The layout of the function whose original body lies at `body` in `file`, in a module that has
    /// no [`Leaves`]. Those only move its counters and slots.
    pub fn read(
        file: &[u8],
        body: std::ops::Range<usize>,
        imported_functions: u32,
        measure: Measure<'_>,
    ) -> Result<Self, Error> {
        let none = &Leaves::default();
        Self::plan(file, body, Planner::new(imported_functions, measure, none))
    }

    pub(super) fn plan(
        file: &[u8],
        body: std::ops::Range<usize>,
        planner: Planner<'_>,
    ) -> Result<Self, Error> {
        let outside = || Error::Invalid("a body lies outside the file".to_owned());
        let bytes = file.get(body.clone()).ok_or_else(outside)?;
        let body = FunctionBody::new(BinaryReader::new(bytes, body.start));
        Self::follow(&body, planner).map_err(Error::invalid)
    }

    fn follow(body: &FunctionBody<'_>, mut planner: Planner<'_>) -> wasmparser::Result<Self> {
        let mut layout = Self::default();
        for operator in body.get_operators_reader()?.into_iter_with_offsets() {
            let (operator, offset) = operator?;
            let step = planner.step(&operator, offset)?;
            layout.calls.extend(step.call);
            layout
                .charges
                .extend(step.flat.into_iter().chain(step.per_unit));
        }
        (layout.bytes, layout.sums) = (planner.bytes, planner.sums);
        layout.branches = planner.branches.unwrap_or_default();
        Ok(layout)
    }
}
