//! Turning the jumps of a state machine into plain branches.
//!
//! Go compiles each function as a loop around one `br_table`, so that a goroutine can resume in any
//! block. A jump sets a local to the number of its block, and goes round the loop:
//!
//! ```text
//! loop                                    if resume != 0: switch resume
//!   switch resume                    =>   0: ...; goto 2
//!   0: ...; resume = 2; continue          1: ...
//!   1: ...                                2: ...; goto 1
//!   2: ...; resume = 1; continue
//! ```
//!
//! The function's own loops then show again, and the switch leads into their sides.

use super::Action;
use super::program::Program;
use super::results::KnownResults;
use crate::pgo::graph::{
    Block, ENTRY, Edge, Exit, Graph, Id, Inst, Local, Loops, MAX_BLOCKS, MAX_LOOP_DEPTH, Op, Width,
    case_of,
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

/// `None` unless the function starts with a switch to which only such jumps lead back.
pub(super) fn thread(
    graph: &Graph,
    known_results: &KnownResults,
    is_hot: &dyn Fn(f64) -> bool,
) -> Option<Threaded> {
    let (switch, state) = first_switch(graph)?;
    let jumps = jumps_to(graph, switch, state)?;
    if jumps.is_empty() || !graph.blocks.iter().all(Block::has_plain_edges) {
        return None;
    }
    let (mut graph, mut total) = (graph.clone(), 0.0);
    for Jump { source, edge, case } in jumps {
        let count = graph.blocks[source].edges[edge].count;
        let block = &mut graph.blocks[switch];
        block.count = (block.count - count).max(0.0);
        block.edges[case].count = (block.edges[case].count - count).max(0.0);
        graph.blocks[source].edges[edge].target = graph.blocks[switch].edges[case].target;
        total += count;
    }
    let table = test_for_start(&mut graph, switch, state)?;
    if known_results.apply(&mut graph) {
        graph.propagate_values();
    }
    let loops = Loops::within(&graph, MAX_LOOP_DEPTH)?;
    copy_for_resuming(&mut graph, table, &loops, is_hot);
    graph.clean_up();
    graph.make_reducible(&Loops::within(&graph, MAX_LOOP_DEPTH)?);
    (graph.blocks.len() <= MAX_BLOCKS).then_some(Threaded {
        graph,
        jumps: total,
    })
}

/// The block after the entry, if it only switches on a parameter, and that parameter.
///
/// LLVM writes such a switch too, further in, for a loop with several entries. Threading that only
/// leads to a gate in its place.
fn first_switch(graph: &Graph) -> Option<(Id, Local)> {
    let entry = &graph.blocks[ENTRY];
    let id = entry
        .edges
        .first()
        .filter(|_| entry.exit == Exit::Jump)?
        .target;
    let (
        [
            Inst {
                op: Op::Get(state), ..
            },
        ],
        Exit::Switch(_),
    ) = (graph.blocks[id].insts.as_slice(), &graph.blocks[id].exit)
    else {
        return None;
    };
    let is_given = entry.ops().all(|op| op.written_local() != Some(*state));
    (is_given && (*state as usize) < graph.parameters).then_some((id, *state))
}

/// `None` unless each back edge has just set `state` to a constant.
fn jumps_to(graph: &Graph, switch: Id, state: Local) -> Option<Vec<Jump>> {
    let Exit::Switch(cases) = &graph.blocks[switch].exit else {
        return None;
    };
    let mut jumps = Vec::new();
    for (source, block) in graph
        .blocks
        .iter()
        .enumerate()
        .filter(|&(id, _)| id != ENTRY)
    {
        for edge in (0..block.edges.len()).filter(|&edge| block.edges[edge].target == switch) {
            let mut earlier = block.ops().rev();
            earlier.find(|op| op.written_local() == Some(state))?;
            let Op::Const(index) = earlier.next()? else {
                return None;
            };
            let case = case_of(cases, index.unsigned());
            let is_endless = graph.blocks[switch].edges[case].target == switch;
            jumps.push((!is_endless).then_some(Jump { source, edge, case })?);
        }
    }
    Some(jumps)
}

/// Lets a call from the start pass the switch by. Returns the block that now has the switch.
///
/// The start comes first among the edges, so each loop keeps the header that a call meets first.
fn test_for_start(graph: &mut Graph, switch: Id, state: Local) -> Option<Id> {
    let mut table = graph.blocks[switch].clone();
    let Exit::Switch(cases) = &table.exit else {
        return None;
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
    Some(resume.target)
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
        is_copied[id] =
            !loops.is_header[id] && (leads_to_copy || around.next().is_some_and(is_hot));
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
