//! What keeps each function of a core module alive.
//!
//! Exports, tables and the start function are the roots of a graph whose edges are calls and
//! references. A function's retainer is its immediate dominator: the nearest node that lies on every
//! way to it. Without that node, a linker would drop the function too.

use wasmheat_wasm::{CoreModule, Holder, Referent, read_body};
use wasmparser::ExternalKind;

use super::dominators;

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
    let mut list = Vec::with_capacity(module.bodies.len());
    // For each node, what retains the nodes that it dominates. A global passes its own retainer on.
    let mut passed = vec![None; graph.len()];
    passed[ALL] = Some(Retainer::Root(ROOTS[ALL]));
    for (node, dominator) in dominators::immediate(&graph) {
        let own = passed[dominator];
        passed[node] = match node.checked_sub(ROOTS.len()) {
            None => Some(Retainer::Root(ROOTS[node])),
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

/// The successors of each node.
fn graph(file: &[u8], module: &CoreModule) -> wasmparser::Result<Vec<Vec<usize>>> {
    let first_global = ROOTS.len() + module.bodies.len();
    let node = |referent| match referent {
        Referent::Function(index) => {
            (module.body(index)).map(|_| ROOTS.len() + index as usize - module.imports.len())
        }
        Referent::Global(index) => {
            (module.globals.get(index as usize)).map(|_| first_global + index as usize)
        }
    };
    let mut graph = vec![Vec::new(); first_global + module.globals.len()];
    graph[ALL] = vec![EXPORTS, TABLES, START];
    let mut add = |from: usize, to| graph[from].extend(node(to));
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
    Ok(graph)
}
