//! Turning the jumps of a state machine into plain branches.
//!
//! Go compiles each function as a loop around one `br_table`, so that a goroutine can resume in any
//! block. A jump sets a local to the number of its block, and goes round the loop:
//!
//!     loop                                    if resume != 0: switch resume
//!       switch resume                    =>   0: ...; goto 2
//!       0: ...; resume = 2; continue          1: ...
//!       1: ...                                2: ...; goto 1
//!       2: ...; resume = 1; continue
//!
//! The function's own loops then show again, and the switch leads into their sides.

use super::Action;
use super::program::Program;
use super::results::KnownResults;
use crate::pgo::graph::{
    Block, Edge, Exit, Graph, Id, Local, Loops, MAX_BLOCKS, MAX_LOOP_DEPTH, Op, Width, case_of,
};

/// A function whose jumps have been threaded.
pub(super) struct Threaded {
    pub graph: Graph,
    /// How many of them it ran.
    pub jumps: f64,
}

/// An edge back to the switch, and the edge that the switch is then sure to take.
struct Jump {
    source: Id,
    edge: usize,
    case: usize,
}

impl Program<'_, '_> {
    pub(super) fn thread(&mut self) {
        // These come first, as the bytes that they save can pay for the others.
        for (&index, emitted) in &self.input.cold {
            let original = self.input.module.function(index).map(|it| it.range().len());
            let growth = emitted.body.bytes.len() as f64 - original.unwrap_or(0) as f64;
            if self.budget.spend(growth, 1.0).is_ok() {
                self.note_function(index, 0.0, Action::Threaded);
                self.bodies.insert(index, emitted.clone());
            }
        }
        let (options, known_results) = (self.input.options, &self.input.known_results);
        for (index, (growth, threaded)) in self.transform(|graph| {
            let threaded = thread(graph, known_results, &|count| options.is_hot(count));
            let mut threaded = threaded.or_else(|| {
                let mut graph = options.is_hot(graph.entries()).then(|| graph.clone())?;
                (known_results.apply(&mut graph)).then_some(Threaded { graph, jumps: 0.0 })
            })?;
            options.tidy(&mut threaded.graph);
            Some((threaded.graph.size() as f64 - graph.size() as f64, threaded))
        }) {
            if self.budget.spend(growth, 1.0).is_ok() {
                self.note_function(index, threaded.jumps, Action::Threaded);
                self.replace(index, threaded.graph);
            }
        }
    }
}

/// `None` unless the function has a switch to which only such jumps lead back.
pub(super) fn thread(graph: &Graph, known_results: &KnownResults, is_hot: &dyn Fn(f64) -> bool) -> Option<Threaded> {
    let has_switch = (0..graph.blocks.len()).any(|id| state_of(graph, id).is_some());
    if !has_switch || !graph.blocks.iter().all(Block::has_plain_edges) {
        return None;
    }
    let loops = Loops::of(graph);
    let headers = loops.order.iter().filter(|&&id| loops.is_header[id]);
    let (switch, state, jumps) = headers.take(MAX_LOOP_DEPTH).find_map(|&id| {
        let state = state_of(graph, id)?;
        Some((id, state, jumps_to(graph, &loops, id, state)?))
    })?;

    let (mut graph, mut total) = (graph.clone(), 0.0);
    for Jump { source, edge, case } in jumps {
        let count = graph.blocks[source].edges[edge].count;
        let block = &mut graph.blocks[switch];
        block.count = (block.count - count).max(0.0);
        block.edges[case].count = (block.edges[case].count - count).max(0.0);
        graph.blocks[source].edges[edge].target = graph.blocks[switch].edges[case].target;
        total += count;
    }
    let is_resumable = (state as usize) < graph.parameters;
    if is_resumable {
        test_for_start(&mut graph, switch, state);
    }
    // Unless it is a parameter, the first state is mostly a constant too, and the switch goes.
    if known_results.apply(&mut graph) || !is_resumable {
        graph.propagate_values();
    }
    if let (true, &[_, resume]) = (is_resumable, graph.blocks[switch].edges.as_slice()) {
        let loops = Loops::within(&graph, MAX_LOOP_DEPTH)?;
        copy_for_resuming(&mut graph, resume.target, &loops, is_hot);
    }
    graph.clean_up();
    graph.make_reducible(&Loops::within(&graph, MAX_LOOP_DEPTH)?);
    (graph.blocks.len() <= MAX_BLOCKS).then_some(Threaded {
        graph,
        jumps: total,
    })
}

/// The local on which a block switches, if it does nothing else.
fn state_of(graph: &Graph, id: Id) -> Option<Local> {
    let block = &graph.blocks[id];
    match (&block.exit, block.insts.as_slice()) {
        (Exit::Switch(_), [only]) if let Op::Get(local) = only.op => Some(local),
        _ => None,
    }
}

/// `None` unless each back edge has just set `state` to a constant.
fn jumps_to(graph: &Graph, loops: &Loops, switch: Id, state: Local) -> Option<Vec<Jump>> {
    let Exit::Switch(cases) = &graph.blocks[switch].exit else {
        return None;
    };
    let mut jumps = Vec::new();
    for &source in loops
        .order
        .iter()
        .filter(|&&it| loops.is_back_edge(it, switch))
    {
        let block = &graph.blocks[source];
        for edge in (0..block.edges.len()).filter(|&edge| block.edges[edge].target == switch) {
            let mut earlier = block.ops().rev();
            earlier.find(|op| op.written_local() == Some(state))?;
            let Op::Const(index) = earlier.next()? else {
                return None;
            };
            let case = case_of(cases, index.unsigned());
            jumps.push(Jump { source, edge, case });
        }
    }
    Some(jumps)
}

/// Lets a call from the start pass the switch by.
///
/// The start comes first among the edges, so each loop keeps the header that a call meets first.
fn test_for_start(graph: &mut Graph, switch: Id, state: Local) {
    let mut table = graph.blocks[switch].clone();
    let Exit::Switch(cases) = &table.exit else {
        return;
    };
    let first = &mut table.edges[case_of(cases, 0)];
    let start = *first;
    first.count = 0.0;
    table.count = (table.count - start.count).max(0.0);
    let origin = table.exit_origin;
    let resume = graph.add_edge_to(table);
    let ops = [Op::Get(state), Op::Eqz(Width::I32)];
    graph.blocks[switch] = Block::new(origin, ops, graph.blocks[switch].count);
    graph.blocks[switch].branch_to(start, resume);
}

/// Gives the switch its own copy of the code in and before hot loops, up to the next loop header.
///
/// The blocks of those loops then have no edge from the switch, so an engine can keep values in
/// registers from one to the next, and the innermost loops need no gate.
fn copy_for_resuming(graph: &mut Graph, table: Id, loops: &Loops, is_hot: &dyn Fn(f64) -> bool) {
    let mut is_copied = vec![false; graph.blocks.len()];
    for &id in loops.order.iter().rev() {
        let mut around = loops.around(id).map(|header| graph.blocks[header].count);
        let leads_to_copy = graph.blocks[id].successors().any(|next| is_copied[next]);
        is_copied[id] = !loops.is_header[id]
            && (leads_to_copy || around.next().is_some_and(is_hot));
    }
    let is_reached = graph.reach([table], |_, edge| is_copied[edge.target]);
    let (mut copies, first_copy) = (Vec::from_iter(0..graph.blocks.len()), graph.blocks.len());
    for id in (0..first_copy).filter(|&id| is_reached[id] && id != table) {
        let mut copy = graph.blocks[id].clone();
        copy.scale(0.0);
        copies[id] = graph.add_block(copy);
    }
    for id in (first_copy..graph.blocks.len()).chain([table]) {
        let edges = graph.blocks[id].edges.iter_mut();
        edges.for_each(|Edge { target, .. }| *target = copies[*target]);
    }
}
