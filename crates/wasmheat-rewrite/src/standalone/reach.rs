//! Which functions the host can call, and which can lead to an allocation.

use std::collections::HashSet;

use wasmheat_wasm::{Holder, Referent};
use wasmparser::ExternalKind;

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
    for (holder, referent) in module.references(module.file)? {
        if let Referent::Function(function) = referent
            && (holder == Holder::Declaration || holder == Holder::Table && shares_a_table)
        {
            functions.insert(function);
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
                Target::Import | Target::Dynamic | Target::HeapProbe => pending.push(position),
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
