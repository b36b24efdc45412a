//! What is copied in for a callee: all of it, or its early exit.

use super::early_exit::early_exit;
use super::{Action, Optimizer, Pass, Reason};
use crate::pgo::graph::{Constant, ENTRY, Graph, Local, Op};

const MAX_CALLEE_BYTES: usize = 800;
/// No constant argument is likely to make a larger callee small enough.
const MAX_SPECIALIZED_BYTES: usize = 4 * MAX_CALLEE_BYTES;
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

/// The parameters that a call passes constants for.
pub(super) type Constants = Vec<(Local, Constant)>;

pub(super) struct Template {
    /// Its calls are marked with their positions.
    pub graph: Graph,
    pub bytes: f64,
    pub entries: f64,
    /// The share of calls that it saves.
    pub share: f64,
    pub action: Action,
}

impl Template {
    /// Whether its template depends on a call's constants.
    pub fn is_specialized(graph: &Graph, options: &Optimizer) -> bool {
        options.runs(Pass::CleanUp) && graph.size() <= MAX_SPECIALIZED_BYTES
    }

    /// `calls` are those of the function that the profile shows.
    pub fn best(
        graph: &Graph,
        function: u32,
        constants: &Constants,
        calls: f64,
        options: &Optimizer,
    ) -> Result<Self, Reason> {
        // A profile of indirect calls alone does not say how often a function was entered.
        let entries = graph.entries().max(calls);
        let specialized = (!constants.is_empty()).then(|| specialize(graph, constants, options));
        let graph = specialized.as_ref().unwrap_or(graph);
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
                graph: graph.marked(),
                bytes: bytes as f64,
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
        self.share / (self.bytes + WHOLE_BIAS)
    }
}

fn specialize(graph: &Graph, constants: &Constants, options: &Optimizer) -> Graph {
    let mut graph = graph.clone();
    let stores = constants
        .iter()
        .map(|&(local, value)| [Op::Const(value), Op::Set(local)]);
    graph.prepend(stores.flatten());
    graph.propagate_values();
    // What is cut off was run by other calls, so it is no saving.
    let is_reached = graph.reach([ENTRY], |_, _| true);
    let kept = graph
        .blocks
        .iter()
        .zip(is_reached)
        .filter(|&(_, is_reached)| is_reached);
    let heat: f64 = kept.map(|(block, _)| block.heat()).sum();
    graph.original_fuel *= heat / graph.heat().max(1.0);
    options.tidy(&mut graph);
    graph
}
