//! Which functions the host can call, and which can lead to an allocation.

use std::collections::HashSet;

use wasmparser::{ElementItems, ElementKind, ExternalKind, Operator};

use crate::edit::module::Module;
use crate::probes::{Layout, Target};

/// The exports, the start function, and those that the host may be given a reference to.
pub(super) fn called_by_host(module: &Module<'_>) -> wasmparser::Result<HashSet<u32>> {
    let exported = module.exported_functions().map(|(index, _)| index);
    let mut functions = HashSet::from_iter(exported.chain(module.start));
    let shares_a_table = module.imported_tables > 0
        || module
            .exports
            .iter()
            .any(|it| it.kind == ExternalKind::Table);
    for segment in &module.elements {
        if !shares_a_table && !matches!(segment.kind, ElementKind::Declared) {
            continue;
        }
        match segment.items.clone() {
            ElementItems::Functions(indices) => {
                for index in indices {
                    functions.insert(index?);
                }
            }
            ElementItems::Expressions(_, expressions) => {
                for expression in expressions {
                    if let Operator::RefFunc { function_index } =
                        expression?.get_operators_reader().read()?
                    {
                        functions.insert(function_index);
                    }
                }
            }
        }
    }
    Ok(functions)
}

/// For each body, whether it can be on the stack of a hook. `has_hook` takes a body's position.
pub(super) fn on_stacks(
    layouts: &[Layout],
    imported: u32,
    has_hook: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let (mut callers, mut pending) = (vec![Vec::new(); layouts.len()], Vec::new());
    for (position, layout) in layouts.iter().enumerate() {
        for call in &layout.calls {
            match call.target {
                Target::Defined(callee) | Target::Leaf(callee) => {
                    callers[(callee - imported) as usize].push(position)
                }
                Target::Import | Target::Dynamic | Target::Growth => pending.push(position),
            }
        }
    }
    pending.extend((0..layouts.len()).filter(|position| has_hook(*position)));
    let mut is_on_stacks = vec![false; layouts.len()];
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut is_on_stacks[position], true) {
            pending.append(&mut callers[position]);
        }
    }
    is_on_stacks
}
