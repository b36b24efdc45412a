//! Lifting the instructions that start and end blocks.

use std::collections::HashMap;

use wasm_encoder::ValType;
use wasmparser::{BlockType, BrTable, Operator, WasmModuleResources};

use super::Lifter;
use super::counts::Unknown;
use super::exceptions::Try;
use crate::pgo::Reason;
use crate::pgo::graph::{Block, ENTRY, Edge, Exit, Id, Local, MAX_LOOP_DEPTH, Op};

#[derive(Default)]
pub(super) struct Frame {
    /// The height of the stack under its parameters.
    pub base: usize,
    /// Where a branch to it goes, and the locals in which that block expects values.
    label: Id,
    label_slots: Vec<Local>,
    /// `None` for a frame in dead code.
    pub kind: Option<Kind>,
    is_branched_to: bool,
}

pub(super) enum Kind {
    Block,
    Loop,
    /// Until its `else`: where that goes, and the saved parameters.
    If(Id, Vec<Local>),
    Try(Try),
}

impl Frame {
    pub fn as_try(&self) -> Option<&Try> {
        match &self.kind {
            Some(Kind::Try(open)) => Some(open),
            _ => None,
        }
    }
}

type Signature = (Vec<ValType>, Vec<ValType>);

impl Lifter<'_> {
    pub(super) fn open_function(&mut self, ty: u32) -> Result<(), Reason> {
        (self.graph.locals, self.graph.results) = self.signature(BlockType::FuncType(ty))?;
        self.graph.parameters = self.graph.locals.len();
        self.graph.blocks[ENTRY].count = self.flow;
        self.open(Kind::Block, 0, &self.graph.results.clone());
        Ok(())
    }

    /// Returns false for any other kind of instruction. `next_count` is that of the next one.
    pub(super) fn control(
        &mut self,
        operator: &Operator<'_>,
        next_count: Option<f64>,
    ) -> Result<bool, Reason> {
        use Operator::*;
        match *operator {
            Else => self.else_arm()?,
            Catch { .. } | CatchAll => self.catch_clause(next_count)?,
            End | Delegate { .. } => self.end(next_count)?,
            Block { .. } | Loop { .. } | If { .. } | TryTable { .. } | Try { .. }
                if self.current.is_none() =>
            {
                self.frames.push(Frame::default());
            }
            _ if self.current.is_none() => {}
            Block { blockty } => {
                let (parameters, results) = self.signature(blockty)?;
                self.save()?;
                self.open(Kind::Block, parameters.len(), &results);
                self.load(self.base());
            }
            Loop { blockty } => {
                let (parameters, _) = self.signature(blockty)?;
                self.open_loops += 1;
                if self.open_loops > MAX_LOOP_DEPTH {
                    return Err(Reason::TooLarge);
                }
                self.save()?;
                self.open(Kind::Loop, parameters.len(), &parameters);
                self.jump(0);
                let frame = &self.frames[self.frames.len() - 1];
                self.saved.splice(frame.base.., frame.label_slots.clone());
                self.graph.blocks[frame.label].count = next_count.unwrap_or(self.flow);
                self.enter(frame.label);
            }
            If { blockty } => {
                let (parameters, results) = self.signature(blockty)?;
                self.save_under_condition()?;
                let then_count = next_count.unwrap_or(self.flow / 2.0);
                let then = self.new_edge(then_count);
                let otherwise = self.new_edge((self.flow - then_count).max(0.0));
                self.finish(Exit::Branch, vec![then, otherwise]);
                let saved = self.saved[self.saved.len() - parameters.len()..].to_vec();
                self.open(
                    Kind::If(otherwise.target, saved),
                    parameters.len(),
                    &results,
                );
                self.enter(then.target);
            }
            TryTable { ref try_table } => self.try_table(try_table)?,
            Try { blockty } => self.legacy_try(blockty, self.origin.offset.index())?,
            Rethrow { relative_depth } => self.rethrow(relative_depth)?,
            Br { relative_depth } => {
                self.save()?;
                self.jump(relative_depth);
            }
            BrIf { relative_depth } => {
                self.save_under_condition()?;
                let onward = self.new_edge(next_count.unwrap_or(self.flow / 2.0));
                let taken = self.edge_to(relative_depth, (self.flow - onward.count).max(0.0));
                self.finish(Exit::Branch, vec![taken, onward]);
                self.enter(onward.target);
            }
            BrTable { ref targets } => self.switch(targets)?,
            Return => {
                self.save()?;
                self.load(self.saved.len() - self.graph.results.len());
                self.finish(Exit::Return, Vec::new());
            }
            BrOnNull { relative_depth } | BrOnNonNull { relative_depth } => {
                let is_taken_if_passed = matches!(operator, BrOnNonNull { .. });
                self.branch_on_null(relative_depth, is_taken_if_passed, next_count)?;
            }
            BrOnCast {
                relative_depth,
                from_ref_type: from,
                to_ref_type: to,
            }
            | BrOnCastFail {
                relative_depth,
                from_ref_type: from,
                to_ref_type: to,
            } => {
                let is_taken_if_passed = matches!(operator, BrOnCast { .. });
                self.branch_on_cast([from, to], relative_depth, is_taken_if_passed, next_count)?;
            }
            BrOnCastDescEq { .. } | BrOnCastDescEqFail { .. } => return Err(Reason::Unsupported),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn signature(&self, ty: BlockType) -> Result<Signature, Reason> {
        let convert = |types: &[wasmparser::ValType]| self.local_types(types);
        match ty {
            BlockType::Empty => Ok(Signature::default()),
            BlockType::Type(result) => Ok((Vec::new(), convert(&[result])?)),
            BlockType::FuncType(index) => {
                let ty = self.validator.resources().sub_type_at(index);
                let ty = ty.ok_or(Reason::Unsupported)?.unwrap_func();
                Ok((convert(ty.params())?, convert(ty.results())?))
            }
        }
    }

    /// The stack must be saved.
    pub(super) fn open(&mut self, kind: Kind, parameters: usize, label_types: &[ValType]) {
        let base = self.saved.len() - parameters;
        let frame = Frame {
            base,
            label: self.new_block(0.0),
            label_slots: self.slots_from(base, label_types),
            kind: Some(kind),
            is_branched_to: false,
        };
        self.frames.push(frame);
    }

    fn else_arm(&mut self) -> Result<(), Reason> {
        let Some(kind @ Kind::If(..)) = self.frames.last_mut().and_then(|top| top.kind.as_mut())
        else {
            return Ok(());
        };
        if let Kind::If(otherwise, parameters) = std::mem::replace(kind, Kind::Block) {
            self.fall_to_label()?;
            self.saved.splice(self.base().., parameters);
            self.enter(otherwise);
        }
        Ok(())
    }

    pub(super) fn fall_to_label(&mut self) -> Result<(), Reason> {
        if self.current.is_some() {
            self.save()?;
            self.jump(0);
        }
        Ok(())
    }

    fn end(&mut self, next_count: Option<f64>) -> Result<(), Reason> {
        let is_loop = match self.frames.last_mut().and_then(|top| top.kind.as_mut()) {
            None => {
                self.frames.pop();
                return Ok(());
            }
            Some(Kind::Loop) => true,
            Some(Kind::If(otherwise, parameters)) => {
                let (otherwise, parameters) = (*otherwise, std::mem::take(parameters));
                self.fall_to_label()?;
                // The missing arm passes its parameters on as its results.
                self.saved.splice(self.base().., parameters);
                (self.current, self.flow) = (Some(otherwise), self.graph.blocks[otherwise].count);
                self.jump(0);
                false
            }
            Some(_) => {
                self.fall_to_label()?;
                false
            }
        };
        if is_loop && self.current.is_some() {
            self.save()?;
        }
        let frame = self.frames.pop().unwrap_or_default();
        if let Some(Kind::Try(open)) = frame.kind {
            self.catches = open.outer;
        }
        if is_loop {
            self.open_loops -= 1;
            self.load(self.base());
        } else if frame.is_branched_to {
            let label = &mut self.graph.blocks[frame.label];
            label.count = next_count.unwrap_or(label.count);
            self.saved.splice(frame.base.., frame.label_slots);
            self.enter(frame.label);
            if self.frames.is_empty() {
                self.finish(Exit::Return, Vec::new());
            }
        }
        Ok(())
    }

    fn switch(&mut self, targets: &BrTable<'_>) -> Result<(), Reason> {
        self.save_under_condition()?;
        let source = self.current.unwrap_or(ENTRY);
        let (mut cases, mut edges, mut by_depth) = (Vec::new(), Vec::new(), HashMap::new());
        for depth in targets.targets().chain([Ok(targets.default())]) {
            let depth = depth.map_err(|_| Reason::Unsupported)?;
            cases.push(*by_depth.entry(depth).or_insert_with(|| {
                let label = self.label(depth).0;
                self.unknown.push(Unknown::new(source, edges.len(), label));
                edges.push(self.edge_to(depth, 0.0));
                edges.len() as u32 - 1
            }));
            self.check_size()?;
        }
        self.finish(Exit::Switch(cases.into()), edges);
        Ok(())
    }

    /// Saves the stack, and leaves its top entry there.
    pub(super) fn save_under_condition(&mut self) -> Result<(), Reason> {
        self.save()?;
        self.load(self.saved.len() - 1);
        self.saved.pop();
        Ok(())
    }

    pub(super) fn label(&mut self, depth: u32) -> (Id, Vec<Local>) {
        let position = self.frames.len() - 1 - depth as usize;
        let frame = &mut self.frames[position];
        frame.is_branched_to = true;
        (frame.label, frame.label_slots.clone())
    }

    pub(super) fn new_edge(&mut self, count: f64) -> Edge {
        let target = self.new_block(count);
        Edge { target, count }
    }

    /// An edge to a label, which copies the top of the saved stack to where the label expects it.
    pub(super) fn edge_to(&mut self, depth: u32, count: f64) -> Edge {
        let (mut target, slots) = self.label(depth);
        if !matches!(
            self.frames[self.frames.len() - 1 - depth as usize].kind,
            Some(Kind::Loop)
        ) {
            self.graph.blocks[target].count += count;
        }
        let values = &self.saved[self.saved.len() - slots.len()..];
        if values != slots {
            let gets = values.iter().map(|&local| Op::Get(local));
            let sets = slots.iter().rev().map(|&local| Op::Set(local));
            let mut copy = Block::new(self.origin, gets.chain(sets), count);
            copy.jump_to(target);
            target = self.add_block(copy);
        }
        Edge { target, count }
    }

    fn jump(&mut self, depth: u32) {
        let edge = self.edge_to(depth, self.flow);
        self.finish(Exit::Jump, vec![edge]);
    }

    pub(super) fn finish(&mut self, exit: Exit, edges: Vec<Edge>) {
        if let Some(id) = self.current.take() {
            let block = &mut self.graph.blocks[id];
            (block.exit, block.exit_origin, block.edges) = (exit, self.origin, edges);
        }
    }
}
