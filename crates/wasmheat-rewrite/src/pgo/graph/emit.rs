//! From a graph to structured code.
//!
//! The blocks are written in a row. A `loop` goes around each loop, and a `block` ends before each
//! target of a forward branch, starting early enough to hold its branches and to nest.

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};

use super::{Block, Edge, Exit, Graph, Id, Loops, Op};
use crate::edit::editor::{ModuleEditor, NewBody};

/// A branch is hinted if at most this share of its runs go the other way.
const UNLIKELY: f64 = 0.02;
const I32_EQZ: u8 = 0x45;

/// The target of a branch to it, and whether it is that block's loop.
#[derive(Clone, Copy)]
struct Scope {
    target: Id,
    is_loop: bool,
}

struct Emitter<'a> {
    graph: &'a Graph,
    position: Vec<usize>,
    code: NewBody,
    has_hints: bool,
    /// How many scopes are open.
    depth: u32,
    /// For each block, the depth outside its `block` and outside its `loop`.
    labels: Vec<[u32; 2]>,
}

pub(in crate::pgo) fn emit(
    graph: &Graph,
    has_hints: bool,
    editor: &mut ModuleEditor<'_>,
) -> NewBody {
    let loops = Loops::of(graph);
    let (layout, loop_ends) = loops.layout(graph);
    let mut emitter = Emitter {
        graph,
        position: vec![0; graph.blocks.len()],
        code: NewBody {
            locals: graph.locals.len(),
            ..NewBody::default()
        },
        has_hints,
        depth: 0,
        labels: vec![[0; 2]; graph.blocks.len()],
    };
    (layout.iter().enumerate()).for_each(|(position, &id)| emitter.position[id] = position);
    let (opening, closing) = emitter.scopes(&layout, &loops, &loop_ends);

    emitter.declare_locals();
    for position in 0..=layout.len() {
        for scope in &closing[position] {
            if !scope.is_loop && !graph.blocks[scope.target].payload.is_empty() {
                emitter.sink().unreachable();
            }
            emitter.sink().end();
            emitter.depth -= 1;
        }
        // A payload must be stored before a new scope hides it.
        let block = layout.get(position).map(|&id| &graph.blocks[id]);
        if let Some(landing) = block.filter(|block| !block.payload.is_empty()) {
            (landing.ops.iter()).for_each(|op| op.encode(&mut emitter.code.bytes));
        }
        for scope in opening[position].iter().rev() {
            let payload = &graph.blocks[scope.target].payload;
            match scope.is_loop {
                true => emitter.sink().loop_(BlockType::Empty),
                false => emitter.sink().block(editor.block_type(payload)),
            };
            emitter.labels[scope.target][usize::from(scope.is_loop)] = emitter.depth;
            emitter.depth += 1;
        }
        if let Some(&id) = layout.get(position) {
            emitter.block(id, layout.get(position + 1).copied());
        }
    }
    let last = &graph.blocks[layout[layout.len() - 1]];
    if !closing[layout.len()].is_empty() || !last.catches.is_empty() {
        emitter.sink().unreachable();
    }
    emitter.sink().end();
    emitter.code
}

impl Emitter<'_> {
    fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.code.bytes)
    }

    fn declare_locals(&mut self) {
        let groups = self.graph.locals[self.graph.parameters..].chunk_by(ValType::eq);
        groups.clone().count().encode(&mut self.code.bytes);
        for group in groups {
            group.len().encode(&mut self.code.bytes);
            group[0].encode(&mut self.code.bytes);
        }
    }

    /// The scopes that open and that close before each position, the innermost first.
    fn scopes(
        &self,
        layout: &[Id],
        loops: &Loops,
        loop_ends: &[usize],
    ) -> (Vec<Vec<Scope>>, Vec<Vec<Scope>>) {
        let mut first_branch = vec![usize::MAX; self.graph.blocks.len()];
        let mut closing = vec![Vec::new(); layout.len() + 1];
        for (position, &id) in layout.iter().enumerate().rev() {
            let block = &self.graph.blocks[id];
            let may_fall = matches!(block.exit, Exit::Jump | Exit::Branch);
            let is_branch = |edge: &&Edge| !may_fall || self.position[edge.target] != position + 1;
            let branches = block.edges.iter().filter(is_branch).map(|edge| edge.target);
            for target in branches.chain(block.catches.iter().map(|catch| catch.target)) {
                if self.position[target] > position {
                    first_branch[target] = position;
                }
            }
            if loops.is_header[id] {
                let (target, is_loop) = (id, true);
                closing[loop_ends[id]].push(Scope { target, is_loop });
            }
        }
        let mut opening = vec![Vec::new(); layout.len() + 1];
        // The start and end of each scope so far that no other holds.
        let mut outermost: Vec<(usize, usize)> = Vec::new();
        for (end, closing) in closing.iter_mut().enumerate() {
            let target = layout
                .get(end)
                .filter(|&&id| first_branch[id] != usize::MAX);
            let is_loop = false;
            closing.extend(target.map(|&target| Scope { target, is_loop }));
            for &scope in &*closing {
                let mut start = match scope.is_loop {
                    true => self.position[scope.target],
                    false => first_branch[scope.target],
                };
                while let Some((inner, _)) = outermost.pop_if(|&mut (_, end)| end > start) {
                    start = start.min(inner);
                }
                outermost.push((start, end));
                opening[start].push(scope);
            }
        }
        (opening, closing)
    }

    fn label(&self, source: Id, target: Id) -> u32 {
        let is_back_edge = self.position[target] <= self.position[source];
        self.depth - 1 - self.labels[target][usize::from(is_back_edge)]
    }

    fn block(&mut self, id: Id, next: Option<Id>) {
        let block = &self.graph.blocks[id];
        if !block.catches.is_empty() {
            self.open_try(id, block);
        }
        // A branch can be turned around, which makes a negation before it needless.
        let (ops, is_negated) = match block.ops.split_last() {
            _ if !block.payload.is_empty() => (&[][..], false),
            Some((Op::Plain(last), rest))
                if block.exit == Exit::Branch && last.opcode() == I32_EQZ =>
            {
                (rest, true)
            }
            _ => (block.ops.as_slice(), false),
        };
        ops.iter().for_each(|op| op.encode(&mut self.code.bytes));
        match &block.exit {
            Exit::Jump => self.jump(id, block.edges[0].target, next),
            Exit::Branch => {
                let [yes, no] = [0, 1].map(|edge| block.edges[edge ^ usize::from(is_negated)]);
                self.branch(id, yes, no, next);
            }
            Exit::Switch(cases) => {
                let label = |&case: &u32| self.label(id, block.edges[case as usize].target);
                let mut labels: Vec<_> = cases.iter().map(label).collect();
                let default = labels.pop().unwrap_or_default();
                self.sink().br_table(labels, default);
            }
            Exit::Return => drop(self.sink().return_()),
            Exit::Leave => {}
        }
        if !block.catches.is_empty() {
            self.sink().end();
            self.depth -= 1;
        }
    }

    fn open_try(&mut self, id: Id, block: &Block) {
        use wasm_encoder::Catch::*;
        let catches = block.catches.iter().map(|catch| {
            let label = self.label(id, catch.target);
            match (catch.tag, catch.takes_reference) {
                (Some(tag), false) => One { tag, label },
                (Some(tag), true) => OneRef { tag, label },
                (None, false) => All { label },
                (None, true) => AllRef { label },
            }
        });
        let catches: Vec<_> = catches.collect();
        self.sink().try_table(BlockType::Empty, catches);
        self.depth += 1;
    }

    fn jump(&mut self, source: Id, target: Id, next: Option<Id>) {
        if Some(target) != next {
            let label = self.label(source, target);
            self.sink().br(label);
        }
    }

    /// Engines put the side that is not taken next, so that must be the likelier if it can be.
    fn branch(&mut self, source: Id, yes: Edge, no: Edge, next: Option<Id>) {
        let is_back = |edge: Edge| self.position[edge.target] <= self.position[source];
        let takes_yes = match next {
            Some(next) if next == no.target => true,
            Some(next) if next == yes.target => false,
            _ if is_back(yes) != is_back(no) => is_back(yes),
            _ => yes.count <= no.count,
        };
        let (taken, other) = if takes_yes { (yes, no) } else { (no, yes) };
        if !takes_yes {
            self.sink().i32_eqz();
        }
        if taken.target == other.target {
            self.sink().drop();
            return self.jump(source, other.target, next);
        }
        // Wasmtime takes a hint to mean that the unlikely side is cold, whoever else goes there.
        let limit = UNLIKELY * (taken.count + other.count);
        let is_cold = |edge: Edge| edge.count.max(self.graph.blocks[edge.target].count) < limit;
        if self.has_hints && (is_cold(taken) || is_cold(other)) {
            self.code.hints.push(self.code.bytes.len(), is_cold(other));
        }
        let label = self.label(source, taken.target);
        self.sink().br_if(label);
        self.jump(source, other.target, next);
    }
}
