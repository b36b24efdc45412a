//! Giving each loop a single way in, as structured code needs.
//!
//! A loop that is entered from the side gets a *gate* before its header. An edge into its side sets
//! a selector to the number of its target, and goes to the gate. On all other edges the selector is
//! 0, so an ordinary turn of the loop pays one test.
//!
//! ```text
//! gate:     wanted = selector; selector = 0; if wanted != 0 goto table; else goto header
//! table:    switch wanted: a block of this loop, or set the selector and go to an inner gate
//! ```

use std::collections::BTreeMap;

use wasm_encoder::ValType;

use super::liveness::LocalSet;
use super::{Binary, Block, Edge, Exit, Graph, Id, Liveness, Local, Loops, Op, Width};

/// An edge into a loop that does not lead to its header.
struct SideEntry {
    source: Id,
    edge: usize,
    target: Id,
    /// The headers of the loops whose side it enters, the outermost first.
    loops: Vec<Id>,
}

struct Gates<'a> {
    loops: &'a Loops,
    selector: Local,
    wanted: Local,
    /// By the header of its loop.
    blocks: BTreeMap<Id, Id>,
}

impl Graph {
    /// All its blocks must have [plain edges](Block::has_plain_edges).
    pub fn make_reducible(&mut self, loops: &Loops) {
        let mut entries = self.side_entries(loops);
        if entries.is_empty() {
            return;
        }
        // Targets in one loop get numbers in a row, which keeps its table short.
        entries.sort_by_cached_key(|entry| {
            let mut nest = Vec::from_iter(loops.around(entry.target));
            nest.reverse();
            (nest, entry.target)
        });
        let (liveness, unset) = (Liveness::of(self), self.unset_before(&entries));
        let variables = self.locals.len();
        let mut gates = Gates {
            loops,
            selector: self.add_local(ValType::I32),
            wanted: self.add_local(ValType::I32),
            blocks: BTreeMap::new(),
        };
        let originals = self.blocks.len();
        for &header in entries.iter().flat_map(|entry| &entry.loops) {
            (gates.blocks.entry(header)).or_insert_with(|| self.add_block(Block::default()));
        }
        for block in &mut self.blocks[..originals] {
            block.retarget(|target| gates.before(target));
        }

        // For each loop, the targets that lie behind its gate, by their numbers.
        let mut tables: BTreeMap<Id, BTreeMap<u32, Edge>> = BTreeMap::new();
        let same_target = entries.chunk_by(|a, b| a.target == b.target);
        for (number, entries) in (1..).zip(same_target) {
            for entry in entries {
                let source = &self.blocks[entry.source];
                let (origin, count) = (source.exit_origin, source.edges[entry.edge].count);
                let ops = [Op::i32(number as i32), Op::Set(gates.selector)];
                let mut stub = Block::new(origin, ops, count);
                stub.jump_to(gates.before(entry.loops[0]));
                self.blocks[entry.source].edges[entry.edge] = self.add_edge_to(stub);
                for &header in &entry.loops {
                    let (target, table) = (entry.target, tables.entry(header).or_default());
                    let edge = Edge { target, count: 0.0 };
                    table.entry(number).or_insert(edge).count += count;
                }
            }
        }
        for (header, table) in tables {
            // Saying again that they are zero keeps these from being live all around the loop.
            let mut needed = LocalSet::new(variables);
            (table.values()).for_each(|edge| needed.unite(liveness.at_start(edge.target)));
            let is_zeroed = |&local: &Local| {
                unset.contains(local) && !liveness.at_start(header).contains(local)
            };
            let zeroed = Vec::from_iter(needed.iter().filter(is_zeroed));
            gates.build(self, header, &table, &zeroed);
        }
        self.prepend([Op::i32(0), Op::Set(gates.selector)]);
    }

    fn side_entries(&self, loops: &Loops) -> Vec<SideEntry> {
        let mut entries = Vec::new();
        for &source in &loops.order {
            let around_source = Vec::from_iter(loops.around(source));
            for (edge, &Edge { target, .. }) in self.blocks[source].edges.iter().enumerate() {
                let entered = (loops.around(target).filter(|&header| header != target))
                    .take_while(|header| !around_source.contains(header));
                let mut loops = Vec::from_iter(entered);
                loops.reverse();
                entries.extend((!loops.is_empty()).then_some(SideEntry {
                    source,
                    edge,
                    target,
                    loops,
                }));
            }
        }
        entries
    }

    /// The locals that still have their first value on all of these edges.
    fn unset_before(&self, entries: &[SideEntry]) -> LocalSet {
        let mut predecessors = vec![Vec::new(); self.blocks.len()];
        for (id, block) in self.blocks.iter().enumerate() {
            (block.successors()).for_each(|target| predecessors[target].push(id));
        }
        let mut unset = LocalSet::new(self.locals.len());
        (self.parameters..self.locals.len()).for_each(|local| unset.insert(local as Local));
        let mut is_seen = vec![false; self.blocks.len()];
        let mut pending = Vec::from_iter(entries.iter().map(|entry| entry.source));
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut is_seen[id], true) {
                let written = self.blocks[id].ops().filter_map(Op::written_local);
                written.for_each(|local| unset.remove(local));
                pending.extend(&predecessors[id]);
            }
        }
        unset
    }
}

impl Gates<'_> {
    /// Where an edge to `target` goes.
    fn before(&self, target: Id) -> Id {
        self.blocks.get(&target).copied().unwrap_or(target)
    }

    fn build(&self, graph: &mut Graph, header: Id, table: &BTreeMap<u32, Edge>, zeroed: &[Local]) {
        let origin = graph.blocks[header].origin();
        let (Some(&first), Some(&last)) = (table.keys().next(), table.keys().next_back()) else {
            return;
        };
        let mut switch = Block::new(origin, [], table.values().map(|edge| edge.count).sum());
        for &local in zeroed {
            let zero = Op::zero(graph.locals[local as usize]).into_iter();
            switch.extend(origin, zero.flat_map(|zero| [zero, Op::Set(local)]));
        }
        // By a target, or by the header of the inner loop that it lies within.
        let mut edges: BTreeMap<(Id, bool), u32> = BTreeMap::new();
        // A number that never comes this way may take any edge.
        let mut cases = vec![0; (last - first + 1) as usize];
        for (number, &Edge { target, count }) in table {
            let inner = self.loops.around(target).take_while(|&it| it != header);
            let inner = inner.last().filter(|&inner| inner != target);
            let key = (inner.unwrap_or(target), inner.is_some());
            let edge = *edges.entry(key).or_insert_with(|| {
                let target = inner.map_or(self.before(target), |inner| {
                    let ops = [Op::Get(self.wanted), Op::Set(self.selector)];
                    let mut stub = Block::new(origin, ops, 0.0);
                    stub.jump_to(self.before(inner));
                    graph.add_block(stub)
                });
                switch.edges.push(Edge { target, count: 0.0 });
                switch.edges.len() as u32 - 1
            });
            switch.edges[edge as usize].count += count;
            cases[(number - first) as usize] = edge;
        }
        if switch.edges.len() == 1 {
            switch.exit = Exit::Jump;
        } else {
            let subtract = Op::Binary(Width::I32, Binary::Sub);
            switch.extend(
                origin,
                [Op::Get(self.wanted), Op::i32(first as i32), subtract],
            );
            switch.exit = Exit::Switch(cases.into());
        }

        let (turns, selector) = (graph.blocks[header].count, self.selector);
        let ops = [
            Op::Get(selector),
            Op::Tee(self.wanted),
            Op::i32(0),
            Op::Set(selector),
        ];
        let mut gate = Block::new(origin, ops, turns + switch.count);
        let onward = Edge {
            target: header,
            count: turns,
        };
        gate.branch_to(graph.add_edge_to(switch), onward);
        graph.blocks[self.before(header)] = gate;
    }
}
