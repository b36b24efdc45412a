//! What is copied in for a callee: all of it, or its early exit.

use super::early_exit::early_exit;
use super::{Action, Optimizer, Pass, Reason};
use crate::pgo::graph::Graph;

const MAX_CALLEE_BYTES: usize = 800;
/// In a callee that runs more instructions, the call itself does not matter.
const MAX_WORK: f64 = 600.0;
/// What a call costs, in instructions.
const CALL_COST: f64 = 30.0;
/// Each gives another early exit to choose from.
const EXIT_SHARES: [f64; 3] = [0.02, 0.15, 0.4];
/// The least share of the calls that an early exit must save.
const MIN_EXIT_SHARE: f64 = 0.25;
/// Bytes added to both when an early exit is weighed against the whole callee. They favour the
/// whole, whose own calls can then be inlined too.
const WHOLE_BIAS: f64 = 500.0;

pub(super) struct Template {
    /// Its calls are marked with their positions.
    pub graph: Graph,
    pub bytes: usize,
    pub entries: f64,
    /// The share of calls that it saves.
    pub share: f64,
    pub action: Action,
}

impl Template {
    /// `calls` are those of the function that the profile shows.
    pub fn best(
        graph: &Graph,
        function: u32,
        calls: f64,
        options: &Optimizer,
    ) -> Result<Self, Reason> {
        // A profile of indirect calls alone does not say how often a function was entered.
        let entries = graph.entries().max(calls);
        let template = |mut graph: Graph, share, action| {
            graph.clean_up();
            let bytes = graph.size() + 4 + 2 * graph.parameters;
            if bytes > MAX_CALLEE_BYTES {
                return Err(Reason::CalleeTooLarge);
            }
            if graph.heat() > MAX_WORK * entries {
                return Err(Reason::CalleeRunsLong);
            }
            options.tidy(&mut graph);
            Ok(Self {
                graph: marked(&graph),
                bytes,
                entries,
                share,
                action,
            })
        };
        let mut best = template(graph.clone(), 1.0, Action::Inlined);
        if !options.runs(Pass::EarlyExit) {
            return best;
        }
        for exit in EXIT_SHARES
            .iter()
            .filter_map(|&share| early_exit(graph, function, share))
        {
            let share = exit.share - exit.waste / CALL_COST;
            if share >= MIN_EXIT_SHARE
                && let Ok(exit) = template(exit.graph, share, Action::InlinedEarlyExit)
                && best.as_ref().map_or(0.0, Self::bargain) < exit.bargain()
            {
                best = Ok(exit);
            }
        }
        best
    }

    fn bargain(&self) -> f64 {
        self.share / (self.bytes as f64 + WHOLE_BIAS)
    }
}

pub(super) fn marked(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for (mark, call) in (0..).zip(graph.calls_mut()) {
        call.mark = Some(mark);
    }
    graph
}
