//! Lifting `try_table`, and the legacy `try` with its `catch`, `delegate` and `rethrow`.

use std::collections::{HashMap, VecDeque};

use wasmparser::{BlockType, Operator, OperatorsReader, TryTable, WasmModuleResources};

use super::control::Kind;
use super::counts::Unknown;
use super::{Lifter, MAX_STACK};
use crate::pgo::Reason;
use crate::pgo::graph::{Catch, Edge, Exit, Id, Local};

/// What follows the body of a legacy `try`, but must be known at its start.
#[derive(Default)]
pub(super) struct Clauses {
    /// Each with its tag, and whether a `rethrow` names it.
    catches: Vec<(Option<u32>, bool)>,
    delegate: Option<u32>,
}

/// An open `try` or `try_table`.
pub(super) struct Try {
    /// The handlers in force around it.
    pub outer: Vec<Catch>,
    /// The landings of the clauses that are yet to come, with the locals of their payloads.
    coming: VecDeque<(Id, Vec<Local>)>,
    /// The landing of the clause that is being lifted.
    current: Option<Id>,
}

/// The clauses of each legacy `try`, by its offset.
pub(super) fn find_clauses(
    mut operators: OperatorsReader<'_>,
) -> wasmparser::Result<HashMap<usize, Clauses>> {
    let (mut found, mut open) = (HashMap::new(), Vec::<(usize, Clauses)>::new());
    while !operators.eof() {
        use Operator::*;
        let (operator, offset) = operators.read_with_offset()?;
        let depth = match operator {
            Rethrow { relative_depth } => relative_depth,
            _ => 0,
        };
        match (&operator, open.iter_mut().nth_back(depth as usize)) {
            (Block { .. } | Loop { .. } | If { .. } | Try { .. } | TryTable { .. }, _) => {
                open.push((offset, Clauses::default()));
            }
            (Catch { tag_index }, Some((_, it))) => it.catches.push((Some(*tag_index), false)),
            (CatchAll, Some((_, it))) => it.catches.push((None, false)),
            (Rethrow { .. }, Some((_, it))) => {
                (it.catches.last_mut().into_iter()).for_each(|catch| catch.1 = true);
            }
            (Delegate { relative_depth }, Some((_, it))) => it.delegate = Some(*relative_depth),
            _ => {}
        }
        if matches!(operator, End | Delegate { .. }) {
            let has_any = |(_, it): &(_, Clauses)| !it.catches.is_empty() || it.delegate.is_some();
            found.extend(open.pop().filter(has_any));
        }
    }
    Ok(found)
}

impl Lifter<'_> {
    pub(super) fn try_table(&mut self, table: &TryTable) -> Result<(), Reason> {
        use wasmparser::Catch::*;
        // A module's handlers are all written in one way.
        if self.dialect.has_legacy_exceptions {
            return Err(Reason::Unsupported);
        }
        self.check_handlers(table.catches.len())?;
        let outer = self.catches.clone();
        for catch in table.catches.iter().rev() {
            let (tag, takes_reference, depth) = match *catch {
                One { tag, label } => (Some(tag), false, label),
                OneRef { tag, label } => (Some(tag), true, label),
                All { label } => (None, false, label),
                AllRef { label } => (None, true, label),
            };
            let (target, slots) = self.label(depth);
            let landing = self.add_landing(&slots, Edge { target, count: 0.0 });
            self.unknown.push(Unknown::new(landing, 0, target));
            let catch = Catch {
                tag,
                takes_reference,
                target: landing,
            };
            self.catches.insert(0, catch);
        }
        self.open_try(table.ty, outer, VecDeque::new())
    }

    pub(super) fn legacy_try(&mut self, ty: BlockType, offset: usize) -> Result<(), Reason> {
        let clauses = self.clauses.remove(&offset).unwrap_or_default();
        self.check_handlers(clauses.catches.len())?;
        let (outer, mut coming) = (self.catches.clone(), VecDeque::new());
        // The handlers in force just inside a label are those around the next `try` within it.
        let passed = &self.frames[self.frames.len() - clauses.delegate.unwrap_or(0) as usize..];
        if let Some(outermost) = passed.iter().find_map(|frame| frame.as_try()) {
            self.catches.clone_from(&outermost.outer);
        }
        let base = self.validator.operand_stack_height() as usize - self.signature(ty)?.0.len();
        for &(tag, is_rethrown) in clauses.catches.iter().rev() {
            let tag_type = tag.and_then(|tag| self.validator.resources().tag_at(tag));
            let payload = self.local_types(tag_type.map_or(&[], |ty| ty.params()))?;
            let (slots, handler) = (self.slots_from(base, &payload), self.new_edge(0.0));
            let target = self.add_landing(&slots, handler);
            if is_rethrown {
                let landing = &mut self.graph.blocks[target];
                (landing.is_rethrown, landing.catches) = (true, self.catches.clone());
                self.weight += self.catches.len();
            }
            let catch = Catch {
                tag,
                takes_reference: false,
                target,
            };
            self.catches.insert(0, catch);
            coming.push_front((target, slots));
        }
        self.open_try(ty, outer, coming)
    }

    fn check_handlers(&self, added: usize) -> Result<(), Reason> {
        let are_few = self.catches.len() + added <= MAX_STACK;
        are_few.then_some(()).ok_or(Reason::TooLarge)
    }

    fn open_try(
        &mut self,
        ty: BlockType,
        outer: Vec<Catch>,
        coming: VecDeque<(Id, Vec<Local>)>,
    ) -> Result<(), Reason> {
        let (parameters, results) = self.signature(ty)?;
        self.save()?;
        let kind = Kind::Try(Try {
            outer,
            coming,
            current: None,
        });
        self.open(kind, parameters.len(), &results);
        let body = self.new_edge(self.flow);
        self.finish(Exit::Jump, vec![body]);
        self.enter(body.target);
        Ok(())
    }

    pub(super) fn catch_clause(&mut self, count: Option<f64>) -> Result<(), Reason> {
        let Some(Kind::Try(open)) = self.frames.last_mut().and_then(|top| top.kind.as_mut()) else {
            return Ok(());
        };
        let (landing, slots) = open.coming.pop_front().ok_or(Reason::Unsupported)?;
        (open.current, self.catches) = (Some(landing), open.outer.clone());
        self.fall_to_label()?;
        let handler = self.graph.blocks[landing].edges[0].target;
        for id in [landing, handler] {
            self.graph.blocks[id].count = count.unwrap_or(0.0);
        }
        self.graph.blocks[landing].jump_to(handler);
        self.saved.splice(self.base().., slots);
        self.enter(handler);
        Ok(())
    }

    pub(super) fn rethrow(&mut self, depth: u32) -> Result<(), Reason> {
        let frame = self.frames.iter().nth_back(depth as usize);
        let handler = frame.and_then(|frame| frame.as_try()?.current);
        self.save()?;
        self.finish(
            Exit::Rethrow(handler.ok_or(Reason::Unsupported)?),
            Vec::new(),
        );
        Ok(())
    }
}
