//! From a graph to structured code.

mod code;
mod handlers;
mod nesting;

use std::collections::HashMap;

use wasm_encoder::BlockType;

use self::code::Code;
pub(in crate::pgo) use self::code::Emitted;
use self::nesting::{Nesting, Scope};
use super::{Block, Cast, Edge, Exit, Graph, Id, Inst, Op, Order, Width};

/// A branch is hinted if at most this share of its runs go the other way.
const UNLIKELY: f64 = 0.02;

#[derive(Clone, Copy)]
pub(in crate::pgo) struct Style {
    pub order: Order,
    pub has_hints: bool,
    /// Whether to save a negation by writing `if`. Cranelift puts the arm of an `if` out of line.
    pub saves_fuel: bool,
    pub has_legacy_exceptions: bool,
}

struct Emitter<'a> {
    graph: &'a Graph,
    nesting: &'a Nesting,
    style: Style,
    code: Code,
    /// For each block, the depth outside its `block` and outside its `loop`.
    labels: Vec<[u32; 2]>,
    /// What each handler catches.
    tags: &'a HashMap<Id, Option<u32>>,
    /// How many handlers with a `try` of their own are open.
    open_handlers: usize,
}

/// A block that ends in a branch, without a negation that turning the branch around can stand for.
struct Test<'a> {
    insts: &'a [Inst],
    yes: Edge,
    no: Edge,
}

pub(in crate::pgo) fn emit(graph: &Graph, style: Style) -> Emitted {
    let nesting = Nesting::of(graph, style.order, |id, next| {
        let test = Test::of(&graph.blocks[id]);
        let may_use_if = style.saves_fuel && !style.has_legacy_exceptions;
        may_use_if && test.yes.target == next && test.negated_comparison().is_none()
    });
    let catches = graph.blocks.iter().flat_map(|block| &block.catches);
    let tags = catches.map(|catch| (catch.target, catch.tag)).collect();
    let mut relaxed = Vec::new();
    loop {
        let mut emitter = Emitter {
            code: Code::new(graph, &relaxed),
            labels: vec![[0; 2]; graph.blocks.len()],
            tags: &tags,
            open_handlers: 0,
            nesting: &nesting,
            graph,
            style,
        };
        emitter.function();
        if emitter.code.unreadable.is_empty() {
            return emitter.code.emitted;
        }
        relaxed.append(&mut emitter.code.unreadable);
        relaxed.sort_unstable();
    }
}

/// Whether a branch is nearly sure to take the edge `taken`, or nearly sure not to.
pub(in crate::pgo) fn hint(graph: &Graph, taken: Edge, other: Edge) -> Option<bool> {
    // Wasmtime takes a hint to mean that the unlikely side is cold, whoever else goes there.
    let limit = UNLIKELY * (taken.count + other.count);
    let is_cold = |edge: Edge| edge.count.max(graph.blocks[edge.target].count) < limit;
    (is_cold(taken) || is_cold(other)).then(|| is_cold(other))
}

impl<'a> Test<'a> {
    fn of(block: &'a Block) -> Self {
        let (insts, yes, no) = match block.insts.split_last() {
            Some((last, rest)) if matches!(last.op, Op::Eqz(Width::I32)) => (rest, 1, 0),
            _ => (block.insts.as_slice(), 0, 1),
        };
        let (yes, no) = (block.edges[yes], block.edges[no]);
        Self { insts, yes, no }
    }

    /// The opposite of its last instruction, if that is a comparison.
    fn negated_comparison(&self) -> Option<Inst> {
        let last = self.insts.last()?;
        match last.op {
            Op::Binary(width, test) => Some(Op::Binary(width, test.negated()?).at(last.origin)),
            _ => None,
        }
    }
}

impl Emitter<'_> {
    fn function(&mut self) {
        let (graph, nesting) = (self.graph, self.nesting);
        let mut previous = None;
        for (position, &id) in nesting.layout.iter().enumerate() {
            let is_run_into = previous.is_some_and(|it: Id| nesting.next[it] == Some(id));
            (nesting.closing[position].iter()).for_each(|&it| self.close(it, is_run_into));
            let block = &graph.blocks[id];
            // A payload must be stored before a new scope hides it.
            if block.is_landing() {
                self.code.insts(&block.insts, block.count);
            }
            (nesting.opening[position].iter().rev())
                .for_each(|&scope| self.open(scope, block.count));
            if block.is_landing() {
                self.jump(id, block.edges[0]);
            } else if block.may_throw() {
                self.open_guard(id, block.count);
                self.block(id, block);
                self.close_guard(id);
            } else {
                self.block(id, block);
            }
            previous = Some(id);
        }
        let last_scopes = &nesting.closing[nesting.layout.len()];
        last_scopes.iter().for_each(|&it| self.close(it, false));
        if !last_scopes.is_empty() || previous.is_some_and(|id| graph.blocks[id].may_throw()) {
            self.code.sink().unreachable();
        }
        self.code.sink().end();
    }

    fn open(&mut self, scope: Scope, count: f64) {
        match scope {
            // The exceptions that the handler does not match go on as any block's do.
            Scope::Loop(handler) if self.has_own_try(handler) => self.open_guard(handler, count),
            Scope::Loop(header) => {
                self.labels[header][1] = self.code.depth;
                self.code.sink().loop_(BlockType::Empty);
                self.code.depth += 1;
            }
            Scope::Block(handler) if self.has_own_try(handler) => {
                self.labels[handler] = [self.code.depth; 2];
                self.open_handlers += 1;
                self.open_try(count);
            }
            Scope::Block(target) => {
                self.labels[target][0] = self.code.depth;
                self.code.open_block(&self.graph.blocks[target].payload);
            }
            Scope::If(_) => {}
        }
    }

    fn close(&mut self, scope: Scope, is_run_into: bool) {
        match scope {
            Scope::Block(handler) if self.has_own_try(handler) => {
                self.start_clause(self.tags.get(&handler).copied().flatten());
            }
            Scope::Loop(handler) if self.has_own_try(handler) => {
                self.code.close();
                self.open_handlers -= 1;
                self.close_guard(handler);
            }
            Scope::Block(target)
                if !self.graph.blocks[target].payload.is_empty() && !is_run_into =>
            {
                self.code.sink().unreachable();
                self.code.close();
            }
            _ => self.code.close(),
        }
    }

    fn label(&self, source: Id, target: Id) -> u32 {
        let is_back_edge = self.nesting.is_back_edge(source, target);
        self.code.depth - 1 - self.labels[target][usize::from(is_back_edge)]
    }

    fn block(&mut self, id: Id, block: &Block) {
        if block.exit != Exit::Branch {
            self.code.insts(&block.insts, block.count);
            self.code.mark(block.exit_origin);
        }
        match &block.exit {
            Exit::Jump => self.jump(id, block.edges[0]),
            Exit::Branch => self.branch(id, block),
            Exit::Switch(cases) => {
                let label = |&case: &u32| self.label(id, block.edges[case as usize].target);
                let mut labels: Vec<_> = cases.iter().map(label).collect();
                let default = labels.pop().unwrap_or_default();
                self.code.charged(block.count).br_table(labels, default);
            }
            Exit::Cast(cast) => self.cast(id, block, *cast),
            Exit::Return => drop(self.code.sink().return_()),
            Exit::Rethrow(handler) => {
                let label = self.label(id, *handler);
                self.code.charged(block.count).rethrow(label);
            }
            Exit::Leave => {}
        }
    }

    fn jump(&mut self, source: Id, edge: Edge) {
        if Some(edge.target) != self.nesting.next[source] {
            let label = self.label(source, edge.target);
            self.code.charged(edge.count).br(label);
        }
    }

    /// Whether the branch instruction is for the first edge, and the second is what follows it.
    fn takes_first(&self, source: Id, first: Edge, second: Edge) -> bool {
        let is_back = |edge: Edge| self.nesting.is_back_edge(source, edge.target);
        match self.nesting.next[source] {
            Some(next) => next == second.target,
            // What is not taken needs a jump of its own.
            None if self.style.saves_fuel => first.count >= second.count,
            None if is_back(first) != is_back(second) => is_back(first),
            // Engines put the side that is not taken next.
            None => first.count <= second.count,
        }
    }

    fn branch(&mut self, source: Id, block: &Block) {
        let test = Test::of(block);
        let (has_if, takes_yes) = (
            self.nesting.has_if[source],
            self.takes_first(source, test.yes, test.no),
        );
        let (taken, other) = match takes_yes || has_if {
            true => (test.yes, test.no),
            false => (test.no, test.yes),
        };
        let (kept, negation) = match test.negated_comparison() {
            _ if takes_yes || has_if => (test.insts.len(), None),
            Some(negated) => (test.insts.len() - 1, Some(negated)),
            None => (
                test.insts.len(),
                Some(Op::Eqz(Width::I32).at(block.exit_origin)),
            ),
        };
        self.code.insts(&test.insts[..kept], block.count);
        self.code.insts(negation.as_slice(), block.count);
        self.code.mark(block.exit_origin);
        if taken.target == other.target {
            self.code.sink().drop();
            return self.jump(source, other);
        }
        (self.code).hint(hint(self.graph, taken, other).filter(|_| self.style.has_hints));
        if has_if {
            self.code.charged(block.count).if_(BlockType::Empty);
            self.code.depth += 1;
        } else {
            let label = self.label(source, taken.target);
            self.code.charged(block.count).br_if(label);
            self.jump(source, other);
        }
    }

    fn cast(&mut self, source: Id, block: &Block, cast: Cast) {
        let takes_passed = self.takes_first(source, block.edges[0], block.edges[1]);
        let [taken, other] = [!takes_passed, takes_passed].map(|it| block.edges[usize::from(it)]);
        let label = self.label(source, taken.target);
        let mut code = self.code.charged(block.count);
        match (cast, takes_passed) {
            (Cast::NonNull, true) => code.br_on_non_null(label),
            (Cast::NonNull, false) => code.br_on_null(label),
            (Cast::Type { from, to }, true) => code.br_on_cast(label, from, to),
            (Cast::Type { from, to }, false) => code.br_on_cast_fail(label, from, to),
        };
        self.jump(source, other);
    }
}
