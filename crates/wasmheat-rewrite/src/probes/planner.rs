//! Where a function's counters go.
//!
//! A branch has a counter on one side only, and the other side is what is left. Where ways meet,
//! their counts are added. Only calls, which may not return, loops, and the targets of `br_table`
//! and exceptions need counters besides.

use indexmap::IndexMap;
use wasmparser::{BlockType, BrTable, Operator, Result};

use super::abi::{self, leaf, record, timer};
use super::layout::{Branch, Call, Charge, Count, Sum, Target};
use super::{Costs, Leaves, Measure};
use crate::edit::body::handler_labels;
use crate::heap::Construction;

/// What one instruction needs. Counters are given by their distance above the node.
#[derive(Default)]
pub(super) struct Step {
    pub raise_before: Option<u32>,
    pub raise_after: Option<u32>,
    /// For a `br_if`, a counter to raise only if it is taken.
    pub raise_if_taken: Option<u32>,
    pub flat: Option<Charge>,
    /// Its counter is raised by the operand on top of the stack.
    pub per_unit: Option<Charge>,
    pub call: Option<Call>,
}

pub(super) struct Planner<'a> {
    costs: Option<&'a dyn Costs>,
    imported_functions: u32,
    leaves: &'a Leaves,
    slot_bytes: u32,
    /// For the heap's stacks, which need a few counters, and a slot for each `memory.grow`.
    is_for_heap: bool,
    labels: Vec<Label>,
    /// How often the current instruction runs. `None` if that takes a counter, which is put in
    /// only once something needs it.
    current: Option<Count>,
    /// The size of the node so far.
    pub bytes: u32,
    pub sums: Vec<Sum>,
    /// The `loop` and `end` instructions after which an exception can land.
    pub landings: Vec<usize>,
    /// There for coverage, which needs the count of every arm.
    pub branches: Option<Vec<Branch>>,
    /// For the last `br_table`, the counter of each depth that it leads to. Empty if it has none.
    pub table_arms: IndexMap<u32, u32>,
}

/// For coverage, an instruction is code unless it only gives the function its structure.
struct EachInstruction;

impl Costs for EachInstruction {
    fn of(&self, operator: &Operator<'_>) -> (u64, u64) {
        use Operator::*;
        match operator {
            Nop | Block { .. } | Loop { .. } | TryTable { .. } | Else | End => (0, 0),
            Try { .. } | Catch { .. } | CatchAll | Delegate { .. } => (0, 0),
            _ => (1, 0),
        }
    }
}

#[derive(Clone, Copy)]
struct Label {
    loop_offset: Option<usize>,
    /// How often branches have led here so far. `None` if nothing can be derived from that.
    arrivals: Option<Count>,
    /// For an `if` whose `else` is yet to come, how often its condition was false.
    otherwise: Count,
    takes_values: bool,
    is_landing: bool,
}

impl<'a> Planner<'a> {
    pub fn new(imported_functions: u32, measure: Measure<'a>, leaves: &'a Leaves) -> Self {
        let (costs, bytes) = match measure {
            Measure::Fuel(costs) => (Some(costs), record::HEADER_BYTES),
            Measure::FuelByLine(costs) => (Some(costs), 8),
            Measure::Time { .. } => (None, record::HEADER_BYTES + timer::BYTES),
            Measure::Coverage => (Some(&EachInstruction as &dyn Costs), 8),
            Measure::Stacks => (None, record::HEADER_BYTES),
        };
        Self {
            costs,
            imported_functions,
            leaves,
            slot_bytes: measure.slot_bytes(),
            is_for_heap: matches!(measure, Measure::Stacks),
            labels: vec![Label {
                arrivals: None,
                ..Label::new(BlockType::Empty)
            }],
            current: Some(Count::Entries),
            bytes,
            sums: Vec::new(),
            landings: Vec::new(),
            branches: matches!(measure, Measure::Coverage).then(Vec::new),
            table_arms: IndexMap::new(),
        }
    }

    /// For a function whose node is a slot of its caller.
    pub fn for_leaf(mut self) -> Self {
        self.bytes = leaf::COUNTERS;
        self
    }

    /// Whether instructions that neither branch, call nor take a length need nothing here.
    pub fn ignores_plain_instructions(&self) -> bool {
        self.current.is_some() || self.costs.is_none()
    }

    #[inline(always)]
    pub fn step(&mut self, operator: &Operator<'_>, offset: usize) -> Result<Step> {
        let mut step = Step::default();
        if let Some(costs) = self.costs {
            let charge = |count, fuel| Charge {
                offset: offset as u32,
                count,
                fuel,
            };
            let (flat, per_unit) = costs.of(operator);
            step.flat = (flat > 0).then(|| charge(self.count(&mut step), flat));
            step.per_unit =
                (per_unit > 0).then(|| charge(Count::Counter(self.new_counter()), per_unit));
        }
        if let Some((target, is_tail)) = self.call_of(operator) {
            self.call(target, is_tail, offset, &mut step);
        } else {
            self.follow_control(operator, offset, &mut step)?;
        }
        Ok(step)
    }

    fn call(&mut self, target: Target, is_tail: bool, offset: usize, step: &mut Step) {
        let count = match target.may_be_host() {
            true if self.is_for_heap => {
                Count::Counter(*step.raise_before.insert(self.new_counter()))
            }
            true => self.count(step),
            false => Count::Never,
        };
        let slot = self.bytes + if is_tail { abi::TAIL } else { 0 };
        self.bytes += match target {
            Target::Leaf(callee) if let Some(bytes) = self.leaves.slot_bytes(callee) => bytes,
            _ => self.slot_bytes,
        };
        if target == Target::Import && !is_tail && (self.costs.is_some() || self.is_for_heap) {
            step.raise_after = Some(self.new_counter());
        }
        let returns = step.raise_after.map(Count::Counter);
        self.current = returns.or(is_tail.then_some(Count::Never));
        step.call = Some(Call {
            offset: offset as u32,
            target,
            is_tail,
            slot,
            count,
            returns: returns.unwrap_or(Count::Never),
        });
    }

    fn call_of(&self, operator: &Operator<'_>) -> Option<(Target, bool)> {
        let direct = |function: u32| {
            if function < self.imported_functions {
                Target::Import
            } else if self.leaves.slot_bytes(function).is_some() {
                Target::Leaf(function)
            } else {
                Target::Defined(function)
            }
        };
        match *operator {
            Operator::Call { function_index } => Some((direct(function_index), false)),
            Operator::ReturnCall { function_index } => Some((direct(function_index), true)),
            Operator::MemoryGrow { .. } if self.is_for_heap => Some((Target::HeapProbe, false)),
            _ if self.is_for_heap && Construction::of(operator).is_some() => {
                Some((Target::HeapProbe, false))
            }
            Operator::CallIndirect { .. } | Operator::CallRef { .. } => {
                Some((Target::Dynamic, false))
            }
            Operator::ReturnCallIndirect { .. } | Operator::ReturnCallRef { .. } => {
                Some((Target::Dynamic, true))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn follow_control(
        &mut self,
        operator: &Operator<'_>,
        offset: usize,
        step: &mut Step,
    ) -> Result<()> {
        match operator {
            Operator::Block { blockty } | Operator::Try { blockty } => {
                self.labels.push(Label::new(*blockty))
            }
            Operator::Catch { .. } | Operator::CatchAll => {
                self.branch(0, step);
                self.current = None;
            }
            Operator::TryTable { try_table } => {
                for label in handler_labels(try_table) {
                    if let Some(label) = self.label(label) {
                        (label.arrivals, label.is_landing) = (None, true);
                    }
                }
                self.labels.push(Label::new(try_table.ty));
            }
            Operator::Loop { blockty } => {
                self.labels.push(Label {
                    loop_offset: Some(offset),
                    arrivals: None,
                    ..Label::new(*blockty)
                });
                self.current = None;
            }
            Operator::If { blockty } => {
                let otherwise = self.split(offset, step);
                self.labels.push(Label {
                    otherwise,
                    ..Label::new(*blockty)
                });
            }
            Operator::Else => {
                self.branch(0, step);
                self.current = self
                    .label(0)
                    .map(|label| std::mem::replace(&mut label.otherwise, Count::Never));
            }
            Operator::End | Operator::Delegate { .. } => self.end(offset, step),
            Operator::Br { relative_depth } => self.branch(*relative_depth, step),
            Operator::BrIf { relative_depth } => {
                self.branch_if(*relative_depth, true, offset, step)
            }
            Operator::BrOnNull { relative_depth }
            | Operator::BrOnNonNull { relative_depth }
            | Operator::BrOnCast { relative_depth, .. }
            | Operator::BrOnCastFail { relative_depth, .. }
            | Operator::BrOnCastDescEq { relative_depth, .. }
            | Operator::BrOnCastDescEqFail { relative_depth, .. } => {
                self.branch_if(*relative_depth, false, offset, step)
            }
            Operator::BrTable { targets } => self.branch_table(targets, offset)?,
            Operator::Return
            | Operator::Unreachable
            | Operator::Throw { .. }
            | Operator::Rethrow { .. }
            | Operator::ThrowRef => self.current = Some(Count::Never),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, offset: usize, step: &mut Step) {
        let Some(label) = self.labels.pop() else {
            return;
        };
        self.landings.extend(
            label
                .is_landing
                .then(|| label.loop_offset.unwrap_or(offset)),
        );
        if label.loop_offset.is_some() {
            return;
        }
        self.current = match label
            .arrivals
            .map(|arrivals| self.add(arrivals, label.otherwise))
        {
            None => None,
            Some(Count::Never) => self.current,
            Some(arrivals) => {
                let fallen_through = self.count(step);
                Some(self.add(arrivals, fallen_through))
            }
        };
    }

    fn branch(&mut self, depth: u32, step: &mut Step) {
        if self
            .label(depth)
            .is_some_and(|label| label.arrivals.is_some())
        {
            let count = self.count(step);
            self.arrive(depth, count);
        }
        self.current = Some(Count::Never);
    }

    fn branch_if(&mut self, depth: u32, is_plain: bool, offset: usize, step: &mut Step) {
        let Some(label) = self.label(depth).copied() else {
            return;
        };
        // The rarer side is counted. A branch out of several blocks is mostly a way out for a rare
        // case, while one to a loop is mostly taken.
        let is_unlikely = is_plain
            && label.loop_offset.is_none()
            && depth as usize + 1 < self.labels.len()
            && depth > 0;
        if is_unlikely && !label.takes_values && self.costs.is_some() {
            let (before, counter) = (self.count(step), self.new_counter());
            step.raise_if_taken = Some(counter);
            let passed = self.sum(Sum::Subtract(before, Count::Counter(counter)));
            self.current = Some(passed);
            self.arrive(depth, Count::Counter(counter));
            self.note_branch(offset, [passed, Count::Counter(counter)]);
        } else if label.arrivals.is_some() || self.branches.is_some() {
            let taken = self.split(offset, step);
            self.arrive(depth, taken);
        } else {
            self.current = None;
        }
    }

    fn branch_table(&mut self, table: &BrTable<'_>, offset: usize) -> Result<()> {
        let depths = || table.targets().chain([Ok(table.default())]);
        // The block that counts an arm takes no values. The outermost label is the function's own,
        // whose results are not known here.
        let mut counts_arms = self.branches.is_some();
        for depth in depths() {
            let depth = depth?;
            counts_arms &= (depth as usize) < self.labels.len().saturating_sub(1)
                && self.label(depth).is_some_and(|label| !label.takes_values);
        }
        self.table_arms = IndexMap::new();
        for depth in depths() {
            let depth = depth?;
            if !counts_arms {
                self.label(depth)
                    .into_iter()
                    .for_each(|label| label.arrivals = None);
            } else if !self.table_arms.contains_key(&depth) {
                let counter = self.new_counter();
                self.table_arms.insert(depth, counter);
                self.arrive(depth, Count::Counter(counter));
            }
        }
        if self.table_arms.len() > 1 {
            let arms = Vec::from_iter(self.table_arms.values().copied().map(Count::Counter));
            self.note_branch(offset, arms);
        }
        self.current = Some(Count::Never);
        Ok(())
    }

    fn note_branch(&mut self, offset: usize, arms: impl Into<Vec<Count>>) {
        if let Some(branches) = &mut self.branches {
            let (offset, arms) = (offset as u32, arms.into());
            branches.push(Branch { offset, arms });
        }
    }

    /// Counts the side of a branch that goes on to the next instruction. Returns the other side.
    fn split(&mut self, offset: usize, step: &mut Step) -> Count {
        if self.costs.is_none() {
            return Count::Never;
        }
        let (before, counter) = (self.count(step), self.new_counter());
        step.raise_after = Some(counter);
        self.current = Some(Count::Counter(counter));
        let other = self.sum(Sum::Subtract(before, Count::Counter(counter)));
        self.note_branch(offset, [Count::Counter(counter), other]);
        other
    }

    fn arrive(&mut self, depth: u32, count: Count) {
        let arrivals = self
            .label(depth)
            .and_then(|label| label.arrivals)
            .map(|earlier| self.add(earlier, count));
        if let Some(label) = self.label(depth) {
            label.arrivals = arrivals;
        }
    }

    /// How often the current instruction runs.
    #[inline(always)]
    fn count(&mut self, step: &mut Step) -> Count {
        if self.current.is_none() && self.costs.is_some() {
            step.raise_before = Some(self.new_counter());
            self.current = step.raise_before.map(Count::Counter);
        }
        self.current.unwrap_or(Count::Never)
    }

    fn new_counter(&mut self) -> u32 {
        self.bytes += 8;
        self.bytes - 8
    }

    fn add(&mut self, first: Count, second: Count) -> Count {
        match (first, second) {
            (Count::Never, only) | (only, Count::Never) => only,
            _ => self.sum(Sum::Add(first, second)),
        }
    }

    fn sum(&mut self, sum: Sum) -> Count {
        self.sums.push(sum);
        Count::Sum(self.sums.len() as u32 - 1)
    }

    fn label(&mut self, depth: u32) -> Option<&mut Label> {
        self.labels.iter_mut().nth_back(depth as usize)
    }
}

impl Label {
    fn new(ty: BlockType) -> Self {
        Self {
            loop_offset: None,
            arrivals: Some(Count::Never),
            otherwise: Count::Never,
            takes_values: ty != BlockType::Empty,
            is_landing: false,
        }
    }
}
