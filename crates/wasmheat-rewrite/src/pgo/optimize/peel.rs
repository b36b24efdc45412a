//! Testing for the usual case of a `br_table`, as a compare is cheaper than a jump through a table.

use wasm_encoder::ValType;

use super::Action;
use super::program::Program;
use crate::pgo::graph::{Binary, Block, Exit, Graph, Id, Local, Op, Width};

/// The least share of the runs that reach a test for which it must hold.
const MIN_SHARE: f64 = 0.5;
const MAX_TESTS: usize = 3;
const BYTES: f64 = 12.0;
const BUDGET_SHARE: f64 = 0.5;

/// The indices that lead over one edge.
struct Case {
    edge: usize,
    first: u32,
    /// `None` if it includes the default.
    length: Option<u32>,
}

impl Program<'_, '_> {
    pub(super) fn peel(&mut self) {
        for (index, original) in self.hottest_first() {
            // With the local that holds the index of a `br_table` while it is tested.
            let mut peeled: Option<(Graph, Local)> = None;
            for mut id in 0..original.blocks.len() {
                for _ in 0..MAX_TESTS {
                    let block = &peeled
                        .as_ref()
                        .map_or(&*original, |(graph, _)| graph)
                        .blocks[id];
                    let Some(case) = usual_case(block) else {
                        break;
                    };
                    let count = block.edges[case.edge].count;
                    if !self.input.options.is_hot(count) {
                        break;
                    }
                    let offset = block.exit_origin.offset.index();
                    if let Err(reason) = self.budget.spend(BYTES, BUDGET_SHARE) {
                        self.note(index, offset, count, None, Action::PassedOver(reason));
                        break;
                    }
                    self.note(index, offset, count, None, Action::Peeled);
                    let (graph, local) = peeled.get_or_insert_with(|| {
                        let mut graph = Graph::clone(&original);
                        let local = graph.add_local(ValType::I32);
                        (graph, local)
                    });
                    id = peel(graph, id, &case, *local);
                }
            }
            if let Some((mut graph, _)) = peeled {
                self.input.options.tidy(&mut graph);
                self.replace(index, graph);
            }
        }
    }
}

fn usual_case(block: &Block) -> Option<Case> {
    let Exit::Switch(cases) = &block.exit else {
        return None;
    };
    let edges = block.edges.iter().enumerate();
    let (edge, usual) = edges.max_by(|a, b| a.1.count.total_cmp(&b.1.count))?;
    let leads_there = |&case: &u32| case as usize == edge;
    let (first, last) = (
        cases.iter().position(leads_there)?,
        cases.iter().rposition(leads_there)?,
    );
    let is_usual = usual.count >= MIN_SHARE * block.count;
    (is_usual && cases[first..last].iter().all(leads_there)).then(|| Case {
        edge,
        first: first as u32,
        length: (last + 1 < cases.len()).then_some((last + 1 - first) as u32),
    })
}

/// Returns the block that now has the `br_table`.
fn peel(graph: &mut Graph, id: Id, case: &Case, index: Local) -> Id {
    let block = &mut graph.blocks[id];
    let (usual, origin) = (block.edges[case.edge], block.exit_origin);
    let mut rest = Block {
        exit: std::mem::take(&mut block.exit),
        edges: std::mem::take(&mut block.edges),
        ..Block::new(
            origin,
            [Op::Get(index)],
            (block.count - usual.count).max(0.0),
        )
    };
    rest.edges[case.edge].count = 0.0;
    let binary = |binary| Op::Binary(Width::I32, binary);
    let test = match case.length {
        None => vec![binary(Binary::GeU)],
        Some(1) => vec![binary(Binary::Eq)],
        Some(length) => vec![
            binary(Binary::Sub),
            Op::i32(length as i32),
            binary(Binary::LtU),
        ],
    };
    block.extend(origin, [Op::Tee(index), Op::i32(case.first as i32)]);
    block.extend(origin, test);
    let rest = graph.add_edge_to(rest);
    graph.blocks[id].branch_to(usual, rest);
    rest.target
}
