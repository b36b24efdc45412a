//! What keeps each function of a core module alive.
//!
//! Exports, tables and the start function are the roots of a graph whose edges are calls and
//! references. A function's retainer is its immediate dominator: the nearest node that lies on every
//! way to it. Without that node, a linker would drop the function too.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Bfs;
use wasmheat_wasm::{CoreModule, Holder, Referent, read_body};
use wasmparser::ExternalKind;

/// The first nodes. The others are the functions with a body, and then the globals.
const ROOTS: [&str; 4] = [
    "[kept by several]",
    "[exported]",
    "[in a table]",
    "[start function]",
];
const ALL: usize = 0;
const EXPORTS: usize = 1;
const TABLES: usize = 2;
const START: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Retainer {
    /// No function, but the reason of this name.
    Root(&'static str),
    /// The function with the body at this position.
    Function(usize),
}

/// The position of each body and its retainer, which comes earlier in the list.
pub(super) fn retainers(
    file: &[u8],
    module: &CoreModule,
) -> wasmparser::Result<Vec<(usize, Retainer)>> {
    let graph = graph(file, module)?;
    let root = NodeIndex::new(ALL);
    let dominators = simple_fast(&graph, root);
    let mut list = Vec::with_capacity(module.bodies.len());
    // For each node, what retains the nodes that it dominates. A global passes its own retainer on.
    let mut passed = vec![None; graph.node_count()];
    // A dominator lies on every way to a node, the shortest too, so this search finds it first.
    let mut search = Bfs::new(&graph, root);
    while let Some(node) = search.next(&graph) {
        let own = (dominators.immediate_dominator(node)).and_then(|it| passed[it.index()]);
        passed[node.index()] = match node.index().checked_sub(ROOTS.len()) {
            None => Some(Retainer::Root(ROOTS[node.index()])),
            Some(body) if body < module.bodies.len() => {
                list.extend(own.map(|retainer| (body, retainer)));
                Some(Retainer::Function(body))
            }
            Some(_) => own,
        };
    }
    let dead = (0..module.bodies.len()).filter(|body| passed[ROOTS.len() + body].is_none());
    list.extend(dead.map(|body| (body, Retainer::Root("[unreachable]"))));
    Ok(list)
}

fn graph(file: &[u8], module: &CoreModule) -> wasmparser::Result<DiGraph<(), ()>> {
    let first_global = ROOTS.len() + module.bodies.len();
    let node = |referent| match referent {
        Referent::Function(index) => {
            (module.body(index)).map(|_| ROOTS.len() + index as usize - module.imports.len())
        }
        Referent::Global(index) => {
            (module.globals.get(index as usize)).map(|_| first_global + index as usize)
        }
    };
    let mut edges = Vec::from([EXPORTS, TABLES, START].map(|root| (ALL, root)));
    let mut add = |from, to| edges.extend(node(to).map(|to| (from, to)));
    for export in &module.exports {
        match export.kind {
            ExternalKind::Func => add(EXPORTS, Referent::Function(export.index)),
            ExternalKind::Global => add(EXPORTS, Referent::Global(export.index)),
            _ => {}
        }
    }
    if let Some(start) = module.start {
        add(START, Referent::Function(start));
    }
    for (holder, referent) in module.references(file)? {
        match holder {
            Holder::Table => add(TABLES, referent),
            Holder::Global(index) => add(first_global + index as usize, referent),
            Holder::Declaration => {}
        }
    }
    for (from, body) in (ROOTS.len()..).zip(&module.bodies) {
        for operator in read_body(file, body).get_operators_reader()? {
            if let Some(referent) = Referent::of(&operator?) {
                add(from, referent);
            }
        }
    }
    edges.sort_unstable();
    edges.dedup();
    let mut graph = DiGraph::new();
    for _ in 0..first_global + module.globals.len() {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.into_iter().map(|(from, to)| (from as u32, to as u32)));
    Ok(graph)
}
