//! Testing an indirect call's table index for its usual values, and calling those directly.
//!
//! Every other index still goes through the table, and so traps as it did.

use std::collections::BTreeMap;

use wasm_encoder::{ExportKind, ValType};
use wasmparser::WasmModuleResources;

use super::program::Program;
use super::{Action, Reason};
use crate::pgo::feedback;
use crate::pgo::graph::{
    Binary, Block, Call, Callee, Constant, Cut, Graph, Id, MAX_LOCALS, Op, Width,
};

/// A callee with less of a site's calls is not worth a test.
const MIN_SHARE: f64 = 0.03;
const BUDGET_SHARE: f64 = 0.4;

struct Target {
    index: u32,
    function: u32,
    count: f64,
}

struct Guard {
    targets: Vec<Target>,
    /// The globals that count right and wrong guesses.
    feedback: Option<[u32; 2]>,
}

impl Program<'_, '_> {
    pub(super) fn devirtualize(&mut self) {
        let (options, graphs) = (self.input.options, self.hottest_first());
        let mut sites = Vec::new();
        for (index, graph) in &graphs {
            let calls = graph.calls().filter(|call| options.is_hot(call.count));
            sites.extend(calls.map(|call| (*index, call)));
        }
        sites.sort_by(|a, b| b.1.count.total_cmp(&a.1.count));

        // By function and offset, with the locals that they add.
        let mut guards: BTreeMap<u32, (BTreeMap<usize, Guard>, usize)> = BTreeMap::new();
        for (index, call) in sites {
            let Callee::Indirect { ty, table } = call.callee else {
                continue;
            };
            let (guards, locals) = guards.entry(index).or_default();
            match self.choose_targets(call, ty, table, locals) {
                Ok(targets) => {
                    for &Target {
                        function, count, ..
                    } in &targets
                    {
                        self.note(
                            index,
                            call.offset,
                            count,
                            Some(function),
                            Action::Devirtualized,
                        );
                    }
                    let is_exported = self.input.tables.exported.contains(&table);
                    self.trusted_tables.extend(is_exported.then_some(table));
                    let feedback = None;
                    guards.insert(call.offset, Guard { targets, feedback });
                }
                Err(reason) => self.note(
                    index,
                    call.offset,
                    call.count,
                    None,
                    Action::PassedOver(reason),
                ),
            }
        }
        if options.emit_feedback_counters {
            let all = guards
                .values_mut()
                .flat_map(|(guards, _)| guards.values_mut());
            for (number, guard) in all.enumerate() {
                guard.feedback = Some(feedback::global_names(number).map(|name| {
                    let global = self.editor.add_global(ValType::I64, 0);
                    self.editor.add_export(&name, ExportKind::Global, global);
                    global
                }));
            }
        }
        for (index, graph) in graphs {
            if let Some((guards, _)) = guards.remove(&index).filter(|(all, _)| !all.is_empty()) {
                let mut graph = Graph::clone(&graph);
                add_guards(&mut graph, guards);
                options.tidy(&mut graph);
                self.replace(index, graph);
            }
        }
    }

    /// Adds the locals that the guard needs to `locals`.
    fn choose_targets(
        &mut self,
        call: &Call,
        ty: u32,
        table: u32,
        locals: &mut usize,
    ) -> Result<Vec<Target>, Reason> {
        let options = self.input.options;
        let site = self
            .input
            .sites
            .get(&call.offset)
            .ok_or(Reason::NoUsualCallee)?;
        let mut callees = Vec::from_iter(&site.callee_to_count);
        callees.sort_by_key(|&(_, &count)| std::cmp::Reverse(count));
        let (mut targets, mut obstacle) = (Vec::new(), None);
        for (&index, &count) in callees.into_iter().take(options.max_targets) {
            let count = (count as f64).min(call.count);
            if count >= MIN_SHARE * call.count {
                match self.function_at(table, index, ty) {
                    Ok(function) => targets.push(Target {
                        index,
                        function,
                        count,
                    }),
                    Err(reason) => drop(obstacle.get_or_insert(reason)),
                }
            }
        }
        let covered: f64 = targets.iter().map(|target| target.count).sum();
        if targets.is_empty() || covered / call.count < options.min_ratio {
            return Err(obstacle.unwrap_or(Reason::NoUsualCallee));
        }
        let shape = call.shape.as_ref().ok_or(Reason::Unsupported)?;
        let values = shape.values();
        if *locals + values > MAX_LOCALS {
            return Err(Reason::TooLarge);
        }
        let bytes = 3 * values + targets.len() * (16 + 2 * values);
        self.budget.spend(bytes as f64, BUDGET_SHARE)?;
        *locals += values;
        Ok(targets)
    }

    /// A function of another type, even a subtype, is left to the table's own check.
    fn function_at(&self, table: u32, index: u32, ty: u32) -> Result<u32, Reason> {
        let function = self.input.tables.function_at(table, index)?;
        let resources = self.input.module.functions[0].resources();
        let own = resources.type_index_of_function(function);
        // The validator keeps one copy of equal types.
        match own
            .and_then(|own| resources.sub_type_at(own))
            .zip(resources.sub_type_at(ty))
        {
            Some((own, wanted)) if std::ptr::eq(own, wanted) => Ok(function),
            _ => Err(Reason::CalleeUnknown),
        }
    }
}

fn add_guards(graph: &mut Graph, mut guards: BTreeMap<usize, Guard>) {
    for id in 0..graph.blocks.len() {
        while let Some(cut) = graph.cut_at_call(id, |call| {
            call.count > 0.0 && guards.contains_key(&call.offset)
        }) && let Some(guard) = guards.remove(&cut.call.offset)
        {
            add_guard(graph, id, &cut, &guard);
        }
    }
}

fn add_guard(graph: &mut Graph, mut test: Id, cut: &Cut, guard: &Guard) {
    let types = |locals: &[u32]| Vec::from_iter(locals.iter().map(|&at| graph.locals[at as usize]));
    let (operands, results) = (types(&cut.arguments), types(&cut.results));
    let parameters = operands.len() - 1;
    let path = |callee: Callee, operands: &[ValType], count: f64, counter: usize| {
        let call = Call {
            is_tail: cut.call.is_tail,
            offset: cut.call.offset,
            count,
            ..Call::new(callee, operands, &results)
        };
        let mut ops = guard
            .feedback
            .map_or(Vec::new(), |globals| increment(globals[counter]));
        ops.extend(
            cut.arguments[..operands.len()]
                .iter()
                .map(|&local| Op::Get(local)),
        );
        ops.push(Op::Call(Box::new(call)));
        cut.path(ops, count)
    };
    let mut rest = cut.call.count;
    for &Target {
        index,
        function,
        count,
    } in &guard.targets
    {
        rest = (rest - count).max(0.0);
        let direct = path(Callee::Direct(function), &operands[..parameters], count, 0);
        let [direct, other] =
            [direct, Block::new(cut.origin, [], rest)].map(|it| graph.add_edge_to(it));
        let width = match operands[parameters] {
            ValType::I32 => Width::I32,
            _ => Width::I64,
        };
        let (actual, usual) = (
            cut.arguments[parameters],
            Constant::new(width, index.into()),
        );
        let ops = [
            Op::Get(actual),
            Op::Const(usual),
            Op::Binary(width, Binary::Eq),
        ];
        graph.blocks[test].extend(cut.origin, ops);
        graph.blocks[test].branch_to(direct, other);
        test = other.target;
    }
    graph.blocks[test] = path(cut.call.callee, &operands, rest, 1);
}

fn increment(global: u32) -> Vec<Op> {
    vec![
        Op::GlobalGet(global),
        Op::i64(1),
        Op::Binary(Width::I64, Binary::Add),
        Op::GlobalSet(global, Some(ValType::I64)),
    ]
}
