//! Following constants and copies through locals, and deciding the branches that depend on them.
//!
//! An engine folds arithmetic by itself. What it does not see is that a path which has just set a
//! result decides the test after the join, as is usual after an inlined call.

use super::{
    Block, Call, Constant, ENTRY, Edge, Exit, Graph, Id, Liveness, Local, Loops, Op, Width, case_of,
};

const MAX_FACTS: usize = 64;
/// The largest test that is copied onto a path that decides it.
const MAX_THREADED_OPS: usize = 12;
/// Larger constants take more bytes than the local that holds them.
const SHORT_CONSTANTS: std::ops::Range<i64> = -8192..8192;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::pgo) enum Value {
    Constant(Constant),
    /// What this local holds now.
    Copy(Local),
}

#[derive(Clone, Default)]
struct Knowledge {
    facts: Vec<(Local, Value)>,
    /// The top of the stack.
    stack: Vec<Option<Value>>,
}

impl Graph {
    /// Leaves dead code, for [`Graph::clean_up`].
    pub fn propagate_values(&mut self) {
        let loops = Loops::of(self);
        let starts = self.knowledge_at_starts(&loops.order);
        for &id in &loops.order {
            let Some(mut known) = starts[id].clone() else {
                continue;
            };
            let block = &mut self.blocks[id];
            for op in block.insts.iter_mut().map(|inst| &mut inst.op) {
                match (known.step(op), &op) {
                    (Some(Value::Copy(local)), Op::Get(_)) => *op = Op::Get(local),
                    (Some(Value::Constant(constant)), Op::Get(_))
                        if SHORT_CONSTANTS.contains(&constant.value) =>
                    {
                        *op = Op::Const(constant);
                    }
                    _ => {}
                }
            }
            if let Some(edge) = known.decide(block) {
                block.decide(edge);
            }
            known.stack.clear();
            for edge in 0..block.edges.len() {
                self.skip_test(id, edge, &known, &loops);
            }
        }
    }

    /// Each call, with what its own block shows of its last operands.
    pub fn calls_with_operands(&self) -> Vec<(&Call, Vec<Option<Value>>)> {
        let mut calls = Vec::new();
        for block in &self.blocks {
            let mut known = Knowledge::default();
            for op in block.ops() {
                if let Some(call) = op.as_call() {
                    let depths = (0..call.pops as usize).rev();
                    calls.push((call, depths.map(|depth| known.operand(depth)).collect()));
                }
                known.step(op);
            }
        }
        calls
    }

    /// `None` for a block that is never reached.
    fn knowledge_at_starts(&self, order: &[Id]) -> Vec<Option<Knowledge>> {
        let liveness = Liveness::of(self);
        let mut starts = vec![None; self.blocks.len()];
        starts[ENTRY] = Some(Knowledge::default());
        let mut is_stale = vec![true; self.blocks.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &id in order {
                if !std::mem::take(&mut is_stale[id]) {
                    continue;
                }
                let Some(mut known) = starts[id].clone() else {
                    continue;
                };
                let block = &self.blocks[id];
                block.ops().for_each(|op| _ = known.step(op));
                let decided = known.decide(block);
                let edges = block.edges.iter().enumerate();
                let edges = edges.filter(|&(edge, _)| decided.is_none_or(|only| only == edge));
                let edges = edges.map(|(_, edge)| (edge.target, known.facts.as_slice()));
                let catches = block.catches.iter().map(|catch| (catch.target, &[][..]));
                for (target, facts) in edges.chain(catches) {
                    let before = starts[target].as_ref().map(|start| start.facts.len());
                    let start = starts[target].get_or_insert_with(|| {
                        let mut facts = facts.to_vec();
                        facts.retain(|&(local, _)| liveness.at_start(target).contains(local));
                        Knowledge {
                            facts,
                            stack: Vec::new(),
                        }
                    });
                    start.facts.retain(|fact| facts.contains(fact));
                    if before != Some(start.facts.len()) {
                        (is_stale[target], has_changed) = (true, true);
                    }
                }
            }
        }
        starts
    }

    /// Leads an edge past a short test whose outcome is known on it.
    fn skip_test(&mut self, source: Id, edge: usize, known: &Knowledge, loops: &Loops) {
        let Edge { target, count } = self.blocks[source].edges[edge];
        let (mut known, mut copy, mut passed) = (known.clone(), Block::empty(count), Vec::new());
        // Blocks that only move a result may lie before the test.
        let mut id = target;
        let outcome = loop {
            let test = &self.blocks[id];
            let is_header = loops.is_header.get(id).is_none_or(|&is| is);
            let is_long = copy.insts.len() + test.insts.len() + passed.len() > MAX_THREADED_OPS;
            if is_header || is_long || test.is_landing() || test.may_throw() {
                return;
            }
            test.ops().for_each(|op| _ = known.step(op));
            copy.insts.extend(test.insts.iter().cloned());
            match known.decide(test) {
                Some(outcome) => break outcome,
                None if test.exit == Exit::Jump => passed.push((id, 0)),
                None => return,
            }
            id = test.edges[0].target;
        };
        (copy.exit_origin, copy.edges) =
            (self.blocks[id].exit_origin, self.blocks[id].edges.clone());
        copy.decide(outcome);
        for (id, edge) in passed.into_iter().chain([(id, outcome)]) {
            let block = &mut self.blocks[id];
            block.count = (block.count - count).max(0.0);
            block.edges[edge].count = (block.edges[edge].count - count).max(0.0);
        }
        self.blocks[source].edges[edge] = self.add_edge_to(copy);
    }
}

impl Knowledge {
    /// Returns what is known of the value that the instruction pushes.
    fn step(&mut self, op: &Op) -> Option<Value> {
        let value = match *op {
            Op::Get(local) => {
                let fact = self.facts.iter().find(|&&(known, _)| known == local);
                Some(fact.map_or(Value::Copy(local), |&(_, value)| value))
            }
            Op::Set(local) | Op::Tee(local) => Some(self.assign(local)),
            _ => self.fold(op).map(Value::Constant),
        };
        let (pops, pushes) = op.arity();
        self.stack
            .truncate(self.stack.len().saturating_sub(pops as usize));
        self.stack.extend((0..pushes).map(|_| value));
        if self.stack.len() > 2 * MAX_FACTS {
            self.stack.drain(..self.stack.len() - MAX_FACTS);
        }
        value
    }

    fn assign(&mut self, local: Local) -> Value {
        let (value, old) = (self.operand(0), Value::Copy(local));
        if value == Some(old) {
            return old;
        }
        (self.facts).retain(|&(known, value)| known != local && value != old);
        (self.stack.iter_mut()).for_each(|entry| *entry = entry.filter(|&value| value != old));
        if self.facts.len() == MAX_FACTS {
            self.facts.remove(0);
        }
        self.facts.extend(value.map(|value| (local, value)));
        value.unwrap_or(old)
    }

    fn operand(&self, depth: usize) -> Option<Value> {
        *self.stack.iter().nth_back(depth)?
    }

    fn constant(&self, depth: usize) -> Option<Constant> {
        match self.operand(depth)? {
            Value::Constant(constant) => Some(constant),
            Value::Copy(_) => None,
        }
    }

    fn fold(&self, op: &Op) -> Option<Constant> {
        Some(match *op {
            Op::Const(constant) => constant,
            Op::Binary(_, binary) => binary.apply(self.constant(1)?, self.constant(0)?),
            Op::Eqz(_) => (self.constant(0)?.value == 0).into(),
            Op::Wrap => Constant::new(Width::I32, self.constant(0)?.value),
            Op::Extend => Constant::new(Width::I64, self.constant(0)?.unsigned() as i64),
            Op::Select => self.constant(if self.constant(0)?.value == 0 { 1 } else { 2 })?,
            _ => return None,
        })
    }

    /// The edge that a block takes, once all its instructions have been stepped over.
    fn decide(&self, block: &Block) -> Option<usize> {
        match &block.exit {
            Exit::Branch => Some(usize::from(self.constant(0)?.value == 0)),
            Exit::Switch(cases) => Some(case_of(cases, self.constant(0)?.unsigned())),
            _ => None,
        }
    }
}
