//! Following constants and copies through locals, and deciding the branches that depend on them.
//!
//! An engine folds arithmetic by itself. What it does not see is that a path which has just set a
//! result decides the test after the join, as is usual after an inlined call.

use super::{Block, ENTRY, Exit, Graph, Id, Liveness, Local, Loops, Op};

const MAX_FACTS: usize = 64;
/// The largest test that is copied onto a path that decides it.
const MAX_THREADED_OPS: usize = 12;
/// Larger constants take more bytes than the local that holds them.
const SHORT_CONSTANTS: std::ops::Range<i32> = -8192..8192;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Constant(i32),
    /// What this local holds now.
    Copy(Local),
}

#[derive(Clone, Default)]
struct Knowledge {
    locals: Vec<(Local, Value)>,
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
            for op in &mut block.ops {
                match (known.step(op), &op) {
                    (Some(Value::Copy(local)), Op::Get(_)) => *op = Op::Get(local),
                    (Some(Value::Constant(value)), Op::Get(_))
                        if SHORT_CONSTANTS.contains(&value) =>
                    {
                        *op = Op::I32(value);
                    }
                    _ => {}
                }
            }
            if let Some(edge) = known.decide(block) {
                block.ops.push(Op::Drop);
                block.jump_to(block.edges[edge].target);
            }
            known.stack.clear();
            for edge in 0..block.edges.len() {
                self.thread(id, edge, &known, &loops);
            }
        }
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
                block.ops.iter().for_each(|op| _ = known.step(op));
                let decided = known.decide(block);
                let edges = block.edges.iter().enumerate();
                let edges = edges.filter(|&(edge, _)| decided.is_none_or(|only| only == edge));
                let edges = edges.map(|(_, edge)| (edge.target, known.locals.as_slice()));
                let catches = block.catches.iter().map(|catch| (catch.target, &[][..]));
                for (target, facts) in edges.chain(catches) {
                    let before = starts[target].as_ref().map(|start| start.locals.len());
                    let start = starts[target].get_or_insert_with(|| {
                        let mut locals = facts.to_vec();
                        locals.retain(|&(local, _)| liveness.at_start(target).contains(local));
                        Knowledge {
                            locals,
                            stack: Vec::new(),
                        }
                    });
                    start.locals.retain(|fact| facts.contains(fact));
                    if before != Some(start.locals.len()) {
                        (is_stale[target], has_changed) = (true, true);
                    }
                }
            }
        }
        starts
    }

    /// Leads an edge past a short test whose outcome is known on it.
    fn thread(&mut self, source: Id, edge: usize, known: &Knowledge, loops: &Loops) {
        let super::Edge { target, count } = self.blocks[source].edges[edge];
        let test = &self.blocks[target];
        let is_header = loops.is_header.get(target).is_none_or(|&is| is);
        if is_header || test.ops.len() > MAX_THREADED_OPS || test.may_throw() {
            return;
        }
        let mut known = known.clone();
        test.ops.iter().for_each(|op| _ = known.step(op));
        let Some(outcome) = known.decide(test) else {
            return;
        };
        let mut copy = Block::new(test.ops.iter().cloned().chain([Op::Drop]).collect(), count);
        copy.jump_to(test.edges[outcome].target);
        let test = &mut self.blocks[target];
        test.count = (test.count - count).max(0.0);
        test.edges[outcome].count = (test.edges[outcome].count - count).max(0.0);
        self.blocks[source].edges[edge].target = self.add_block(copy);
    }
}

impl Knowledge {
    /// Returns what is known of the value that the instruction pushes.
    fn step(&mut self, op: &Op) -> Option<Value> {
        let value = match *op {
            Op::I32(value) => Some(Value::Constant(value)),
            Op::Get(local) => {
                let fact = self.locals.iter().find(|&&(known, _)| known == local);
                Some(fact.map_or(Value::Copy(local), |&(_, value)| value))
            }
            Op::Set(local) | Op::Tee(local) => Some(self.assign(local)),
            Op::Plain(plain) => self.fold(plain.opcode()).map(Value::Constant),
            _ => None,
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
        let (value, old) = (self.stack.last().copied().flatten(), Value::Copy(local));
        if value == Some(old) {
            return old;
        }
        self.locals
            .retain(|&(known, value)| known != local && value != old);
        (self.stack.iter_mut()).for_each(|entry| *entry = entry.filter(|&value| value != old));
        if self.locals.len() == MAX_FACTS {
            self.locals.remove(0);
        }
        self.locals.extend(value.map(|value| (local, value)));
        value.unwrap_or(old)
    }

    fn constant(&self, depth: usize) -> Option<i32> {
        match self.stack.iter().nth_back(depth)? {
            Some(Value::Constant(value)) => Some(*value),
            _ => None,
        }
    }

    fn fold(&self, opcode: u8) -> Option<i32> {
        let b = self.constant(0)?;
        if opcode == 0x45 {
            return Some((b == 0).into());
        }
        let a = self.constant(1)?;
        let (unsigned_a, unsigned_b) = (a as u32, b as u32);
        Some(match opcode {
            0x46 => (a == b).into(),
            0x47 => (a != b).into(),
            0x48 => (a < b).into(),
            0x49 => (unsigned_a < unsigned_b).into(),
            0x4a => (a > b).into(),
            0x4b => (unsigned_a > unsigned_b).into(),
            0x4c => (a <= b).into(),
            0x4d => (unsigned_a <= unsigned_b).into(),
            0x4e => (a >= b).into(),
            0x4f => (unsigned_a >= unsigned_b).into(),
            0x6a => a.wrapping_add(b),
            0x6b => a.wrapping_sub(b),
            0x71 => a & b,
            0x72 => a | b,
            0x73 => a ^ b,
            _ => return None,
        })
    }

    /// The edge that a block takes, once all its instructions have been stepped over.
    fn decide(&self, block: &Block) -> Option<usize> {
        match &block.exit {
            Exit::Branch => Some(usize::from(self.constant(0)? == 0)),
            Exit::Switch(cases) => {
                let case = cases
                    .get(self.constant(0)? as u32 as usize)
                    .or(cases.last())?;
                Some(*case as usize)
            }
            _ => None,
        }
    }
}
