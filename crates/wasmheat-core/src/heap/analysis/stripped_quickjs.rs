//! Finding the allocator of a QuickJS that has no names.
//!
//! A runtime calls it through a struct of pointers to functions, which lies in the module's data.

use std::collections::HashMap;

use wasmheat_rewrite::heap::ScannedModule;
use wasmheat_symbols::NamedFunction;
use wasmheat_symbols::languages::javascript::{ATOM, MALLOC_FUNCTIONS};
use wasmheat_symbols::languages::module_with_data;
use wasmheat_wasm::Binary;

use super::call_graph::{CallGraph, Functions};

/// For each pointer of the struct: how many parameters and results its function has, and whether
/// that leads to a `memory.grow`. Bellard's releases lack the first, and the last gives a block's size.
const SHAPES: [(usize, usize, bool); 5] = [
    (3, 1, true),
    (2, 1, true),
    (2, 0, false),
    (3, 1, true),
    (1, 1, false),
];

/// No allocator has more functions on its ways to a `memory.grow`.
const MAX_HELPERS: usize = 32;
const MAX_LIBRARIES: usize = 16;

/// The functions of each such struct, under the names of [`MALLOC_FUNCTIONS`].
pub(super) fn allocators(
    binary: &Binary,
    module: &ScannedModule<'_>,
    graph: &CallGraph,
) -> Vec<NamedFunction> {
    // A component's linker keeps the data of its libraries in a module of its own, which also says
    // where each one's functions lie in the table.
    let Some(holder) = module_with_data(binary, ATOM) else {
        return Vec::new();
    };
    let data = &binary.bytes()[binary.modules()[holder].data.clone()];
    let bases = binary.modules().iter().flat_map(|it| {
        let bases = it
            .linked_globals()
            .filter(|(_, name)| name.ends_with(":table_base"));
        bases.filter_map(|(index, _)| it.globals.get(index as usize)?.initial)
    });
    let mut tables = bases
        .take(MAX_LIBRARIES)
        .chain([0])
        .map(|base| module.first_table(base as u32));
    (tables.find_map(|table| Some(search(data, &table, module, graph)).filter(|it| !it.is_empty())))
        .unwrap_or_default()
}

fn search(
    data: &[u8],
    table: &HashMap<u32, u32>,
    module: &ScannedModule<'_>,
    graph: &CallGraph,
) -> Vec<NamedFunction> {
    if table.len() < SHAPES.len() - 1 {
        return Vec::new();
    }
    let growers = graph.iter().filter(|(_, it)| it.grows_memory);
    let growing = graph.leading_to(&growers.map(|(index, _)| index).collect(), |_| true);
    let function_at = |start: usize, position: usize| {
        // The struct starts with the second pointer.
        let word = data
            .get((start + 4 * position).checked_sub(4)?..)?
            .first_chunk()?;
        let function = *table.get(&u32::from_le_bytes(*word))?;
        let (parameters, results, grows) = SHAPES[position];
        let fits = module.arity(function)? == [parameters, results]
            && growing.contains(&function) == grows;
        fits.then_some(function)
    };
    // Numbers that only happen to be such pointers would lead to much else.
    let only_allocates = |function: &u32| {
        let helpers = graph.reachable(&Functions::from([*function]), |it| growing.contains(&it));
        helpers.len() <= MAX_HELPERS
    };
    let mut found = Vec::new();
    for start in 0..data.len() {
        if let Some(malloc) = function_at(start, 1)
            && let [Some(free), Some(realloc), Some(_)] = [2, 3, 4].map(|it| function_at(start, it))
            && [malloc, realloc].iter().all(only_allocates)
        {
            let calloc = function_at(start, 0).filter(|it| *it != realloc && only_allocates(it));
            let functions = [calloc, Some(malloc), Some(free), Some(realloc)];
            found.extend(functions.into_iter().zip(MALLOC_FUNCTIONS).filter_map(
                |(index, name)| {
                    Some(NamedFunction {
                        index: index?,
                        name: name.to_owned(),
                        is_export_alone: false,
                    })
                },
            ));
        }
    }
    found
}
