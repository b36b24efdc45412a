//! The scopes that a row of blocks needs.
//!
//! A `loop` goes around each loop, and a `block` ends before each target of a forward branch,
//! starting early enough to hold its branches and to nest.

use std::cmp::Reverse;

use crate::pgo::graph::{Exit, Graph, Id, Loops, Order};

#[derive(Clone, Copy)]
pub(super) enum Scope {
    /// It ends before this block.
    Block(Id),
    /// It starts at this header.
    Loop(Id),
    /// It is the branch that ends this block.
    If(Id),
}

pub(super) struct Nesting {
    pub loops: Loops,
    pub layout: Vec<Id>,
    /// For each block, its position in `layout`.
    pub position: Vec<usize>,
    /// For each block, the one that it can run into without a branch.
    pub next: Vec<Option<Id>>,
    /// For each block, whether it ends in an `if`.
    pub has_if: Vec<bool>,
    /// The scopes that open and that close before each position, the innermost first.
    pub opening: Vec<Vec<Scope>>,
    pub closing: Vec<Vec<Scope>>,
    /// The start and end of each scope so far that no other holds.
    outermost: Vec<(usize, usize)>,
}

impl Nesting {
    /// `prefers_if` is asked of a block that branches, with the block that it can run into.
    pub fn of(graph: &Graph, order: Order, prefers_if: impl Fn(Id, Id) -> bool) -> Self {
        let (loops, count) = (Loops::of(graph), graph.blocks.len());
        let (layout, loop_ends) = loops.layout(graph, order);
        let mut nesting = Self {
            position: vec![0; count],
            next: vec![None; count],
            has_if: vec![false; count],
            opening: vec![Vec::new(); layout.len() + 1],
            closing: vec![Vec::new(); layout.len() + 1],
            outermost: Vec::new(),
            loops,
            layout: layout.clone(),
        };
        // The scopes that may end before each position, and the blocks that branch there.
        let mut ending = vec![Vec::new(); layout.len() + 1];
        let mut sources = vec![Vec::new(); layout.len() + 1];
        for (position, &id) in layout.iter().enumerate() {
            nesting.position[id] = position;
            if nesting.loops.is_header[id] {
                ending[loop_ends[id]].push(Scope::Loop(id));
            }
        }
        for (position, &id) in layout.iter().enumerate() {
            let block = &graph.blocks[id];
            let may_fall = match block.exit {
                Exit::Jump | Exit::Branch => true,
                // The reference could not pass the end of a loop or of a `try`.
                Exit::Cast(_) => block.catches.is_empty() && ending[position + 1].is_empty(),
                _ => false,
            };
            let targets = block.edges.iter().map(|edge| edge.target);
            let next = targets
                .clone()
                .find(|&it| nesting.position[it] == position + 1);
            let next = next.filter(|_| may_fall);
            nesting.next[id] = next;
            let branches = targets.filter(|&target| Some(target) != next);
            for target in branches.chain(block.catches.iter().map(|catch| catch.target)) {
                let end = nesting.position[target];
                if end > position {
                    sources[end].push(id);
                    let is_plain = block.exit == Exit::Branch && block.catches.is_empty();
                    if next.is_some_and(|next| is_plain && prefers_if(id, next)) {
                        ending[end].push(Scope::If(id));
                    }
                }
            }
        }
        for (end, (scopes, sources)) in ending.into_iter().zip(sources).enumerate() {
            nesting.close_before(graph, end, scopes, &sources);
        }
        nesting
    }

    fn close_before(&mut self, graph: &Graph, end: usize, mut scopes: Vec<Scope>, sources: &[Id]) {
        scopes.sort_by_key(|&scope| match scope {
            Scope::If(id) => Reverse((self.position[id], true)),
            Scope::Loop(id) | Scope::Block(id) => Reverse((self.position[id], false)),
        });
        for scope in scopes {
            match scope {
                Scope::If(id) if self.has_room_for_if(self.position[id]) => {
                    self.has_if[id] = true;
                    self.add(scope, self.position[id], end);
                }
                // A legacy handler is one scope with the `try` that ends where it starts.
                Scope::Loop(id) if graph.blocks[id].is_rethrown => {
                    self.add(scope, self.position[id] - 1, end);
                }
                Scope::Loop(id) => self.add(scope, self.position[id], end),
                _ => {}
            }
        }
        if let Some(&first) = sources.iter().find(|&&source| !self.has_if[source]) {
            self.add(Scope::Block(self.layout[end]), self.position[first], end);
        }
    }

    /// An `if` cannot start any earlier, so no scope may reach across its start.
    fn has_room_for_if(&self, source: usize) -> bool {
        let later = self.outermost.partition_point(|&(_, end)| end <= source);
        (self.outermost.get(later)).is_none_or(|&(start, _)| start > source)
    }

    fn add(&mut self, scope: Scope, mut start: usize, end: usize) {
        while let Some((inner, _)) = self.outermost.pop_if(|&mut (_, end)| end > start) {
            start = start.min(inner);
        }
        self.outermost.push((start, end));
        self.closing[end].push(scope);
        if !matches!(scope, Scope::If(_)) {
            self.opening[start].push(scope);
        }
    }

    pub fn is_back_edge(&self, source: Id, target: Id) -> bool {
        self.position[target] <= self.position[source]
    }
}
