//! A copy of a function for while a global is 0.
//!
//! Asyncify puts a test of its state, a global, before nearly every piece of a function. The state is
//! 0 unless the stack is being unwound or rewound. So the function gets two versions: one in which it
//! is 0, and one in which it is not. Most tests are then decided, and little is left of the second.
//!
//! A *fork* chooses between the two wherever the global may have changed: at the entry, after a
//! call that can set it, and at the header of each loop with such a call, which keeps that the only
//! way into the loop.

use std::collections::BTreeMap;

use wasmparser::{Operator, ValType};

use super::Action;
use super::program::Program;
use crate::edit::module::Module;
use crate::pgo::graph::{
    Block, Call, Callee, ENTRY, Edge, Exit, Graph, Id, Loops, MAX_BLOCKS, MAX_LOCALS, Op, Width,
};

/// The least share of a global's tests that must find it 0.
const MIN_ZERO_SHARE: f64 = 0.9;
/// How many reads of the global each fork must save.
const MIN_READS_PER_FORK: f64 = 1.25;
const BUDGET_SHARE: f64 = 0.6;

/// The global, and the functions whose call can change it.
struct Flag {
    global: u32,
    setters: Vec<bool>,
}

impl Program<'_, '_> {
    pub(super) fn specialize(&mut self) {
        let (options, module) = (self.input.options, self.input.module);
        let graphs = self.hottest_first();
        let tests = count_tests(graphs.iter().map(|(_, graph)| &**graph));
        let usually_zero = tests.into_iter().filter(|&(global, [zero, other])| {
            let ty = module.globals[global as usize].ty;
            // Another imported global may be the same one.
            let is_own = module.globals[global as usize].import_name.is_none();
            is_own
                && ty.mutable
                && ty.content_type == ValType::I32
                && options.is_hot(zero)
                && zero >= MIN_ZERO_SHARE * (zero + other)
        });
        let most_tested = usually_zero.max_by(|a, b| a.1[0].total_cmp(&b.1[0]));
        let Some(flag) = most_tested.and_then(|(global, _)| Flag::of(module, global)) else {
            return;
        };
        for (index, (reads, growth, graph)) in self.transform(|original| {
            let reads = flag.reads(original);
            let mut graph = options.is_hot(reads).then(|| flag.specialize(original))??;
            options.tidy(&mut graph);
            let growth = graph.size() as f64 - original.size() as f64;
            (reads >= MIN_READS_PER_FORK * flag.reads(&graph)).then_some((reads, growth, graph))
        }) {
            let spent = self.budget.spend(growth, BUDGET_SHARE);
            let action = spent.map_or_else(Action::PassedOver, |()| Action::Specialized);
            self.note_function(index, reads, action);
            if spent.is_ok() {
                self.replace(index, graph);
            }
        }
    }
}

/// For each global that is branched on, how often it was 0 and how often not.
fn count_tests<'g>(graphs: impl Iterator<Item = &'g Graph>) -> BTreeMap<u32, [f64; 2]> {
    let mut tests: BTreeMap<u32, [f64; 2]> = BTreeMap::new();
    for block in graphs.flat_map(|graph| &graph.blocks) {
        let mut last = block.ops().rev();
        let (global, zero_edge) = match (&block.exit, last.next(), last.next()) {
            (Exit::Branch, Some(&Op::GlobalGet(global)), _) => (global, 1),
            (Exit::Branch, Some(Op::Eqz(Width::I32)), Some(&Op::GlobalGet(global))) => (global, 0),
            _ => continue,
        };
        let [zero, other] = tests.entry(global).or_default();
        *zero += block.edges[zero_edge].count;
        *other += block.edges[1 - zero_edge].count;
    }
    tests
}

impl Flag {
    /// An import or an indirect call may do anything.
    fn of(module: &Module<'_>, global: u32) -> Option<Self> {
        let bodies = module.map_bodies(|_, body| {
            let (mut is_setter, mut callees) = (false, Vec::new());
            while !body.operators.eof() {
                use Operator::*;
                match body.operators.read()? {
                    GlobalSet { global_index } => is_setter |= global_index == global,
                    Call { function_index } | ReturnCall { function_index } => {
                        callees.push(function_index);
                    }
                    CallIndirect { .. } | ReturnCallIndirect { .. } => is_setter = true,
                    CallRef { .. } | ReturnCallRef { .. } => is_setter = true,
                    _ => {}
                }
            }
            Ok((is_setter, callees))
        });
        let mut callers = vec![Vec::new(); module.function_count() as usize];
        let mut pending = Vec::from_iter(0..module.imported_functions);
        for (function, (is_setter, callees)) in (module.imported_functions..).zip(bodies.ok()?) {
            pending.extend(is_setter.then_some(function));
            (callees.into_iter()).for_each(|callee| callers[callee as usize].push(function));
        }
        let mut setters = vec![false; callers.len()];
        while let Some(function) = pending.pop() {
            setters[function as usize] = true;
            pending.append(&mut callers[function as usize]);
        }
        Some(Self { global, setters })
    }

    fn is_read(&self, op: &Op) -> bool {
        matches!(*op, Op::GlobalGet(global) if global == self.global)
    }

    fn reads(&self, graph: &Graph) -> f64 {
        let reads = |block: &Block| block.ops().filter(|op| self.is_read(op)).count() as f64;
        graph
            .blocks
            .iter()
            .map(|block| block.count * reads(block))
            .sum()
    }

    fn may_change(&self, call: &Call) -> bool {
        !call.is_tail
            && match call.callee {
                Callee::Direct(function) => self.setters[function as usize],
                Callee::Bulk { .. } => false,
                Callee::Indirect { .. } | Callee::Reference { .. } => true,
            }
    }

    /// `None` if the global can change in a way that no fork follows, or the result is too large.
    fn specialize(&self, original: &Graph) -> Option<Graph> {
        let is_set = |op: &Op| matches!(*op, Op::GlobalSet(global, _) if global == self.global);
        let is_simple = |block: &Block| block.has_plain_edges() && !block.ops().any(is_set);
        let mut changes = original.calls().filter(|call| self.may_change(call));
        let locals = changes.try_fold(0, |sum, call| Some(sum + call.shape.as_ref()?.values()))?;
        if locals > MAX_LOCALS || !original.blocks.iter().all(is_simple) {
            return None;
        }
        let (mut graph, mut forks) = (original.clone(), vec![ENTRY]);
        for id in 0..graph.blocks.len() {
            while let Some(cut) = graph.cut_at_call(id, |call| self.may_change(call)) {
                let path = graph.add_block(cut.original_path(cut.call.count));
                graph.blocks[id].jump_to(path);
                forks.extend(cut.after);
            }
        }
        let (loops, count) = (Loops::of(&graph), graph.blocks.len());
        if 3 * count > MAX_BLOCKS {
            return None;
        }
        let mut has_fork = vec![false; count];
        let headers = forks.iter().flat_map(|&id| loops.around(id));
        (forks.iter().copied().chain(headers)).for_each(|id| has_fork[id] = true);

        // A block's fork takes its place, and the two versions of all blocks follow.
        for is_zero in [true, false] {
            let first = graph.blocks.len();
            for id in 0..count {
                let mut block = self.version(&graph.blocks[id], is_zero);
                block.retarget(|target| {
                    if has_fork[target] {
                        target
                    } else {
                        first + target
                    }
                });
                graph.blocks.push(block);
            }
        }
        for id in (0..count).filter(|&id| has_fork[id]) {
            graph.blocks[id] = self.fork(&graph.blocks[id], [count + id, 2 * count + id]);
        }
        Some(graph)
    }

    fn version(&self, block: &Block, is_zero: bool) -> Block {
        let mut block = block.clone();
        block.scale(if is_zero { 1.0 } else { 0.0 });
        for position in 0..block.insts.len() {
            let is_condition = match block.insts.get(position + 1) {
                Some(next) => matches!(next.op, Op::Eqz(Width::I32) | Op::Select),
                None => block.exit == Exit::Branch,
            };
            let op = &mut block.insts[position].op;
            if self.is_read(op) && (is_zero || is_condition) {
                *op = Op::i32((!is_zero).into());
            }
        }
        block
    }

    fn fork(&self, block: &Block, [zero, other]: [Id; 2]) -> Block {
        let mut fork = Block::new(block.origin(), [Op::GlobalGet(self.global)], block.count);
        let edge = |target, count| Edge { target, count };
        fork.branch_to(edge(other, 0.0), edge(zero, block.count));
        fork
    }
}
