//! The arenas from which newer releases of QuickJS carve their small blocks.

use memchr::memmem;
use wasmheat_rewrite::heap::{Allocator, Convention, Plan, ScannedModule};
use wasmheat_symbols::languages::javascript::ATOM;

use super::survey::Survey;
use crate::heap::allocators::signature;

/// It gets a new arena, whose own block is not counted.
const REFILL: &str = "arena_new";
const FREE: &str = "js_free_rt";
/// The functions of quickjs-ng that give large blocks, and that resize or free all.
const FUNCTIONS: [(&str, &str); 9] = [
    (REFILL, "_, size"),
    (FREE, "_, ptr"),
    ("js_arena_free", "_, ptr"),
    ("arena_malloc_large", "_, size"),
    ("arena_calloc_large", "_, size"),
    ("js_arena_realloc", "_, ptr, size"),
    ("js_realloc_rt", "_, ptr, size"),
    ("js_realloc", "_, ptr, size"),
    ("js_realloc2", "_, ptr, size, _"),
];

/// Whether the module has the table of the sizes of an arena's blocks, in a QuickJS.
pub(super) fn are_in(module: &ScannedModule<'_>) -> bool {
    let sizes = Vec::from_iter(
        (2..=16_u16)
            .chain([18])
            .flat_map(|words| (8 * words).to_le_bytes()),
    );
    [&sizes[..], ATOM.as_bytes()]
        .iter()
        .all(|it| memmem::find(module.data(), it).is_some())
}

/// The probes that see each block. `None` if the code is not as they need it.
pub(super) fn plan(survey: &Survey<'_>, module: &ScannedModule<'_>) -> Option<Plan> {
    let parameters = |name: &str| FUNCTIONS.iter().find(|it| it.0 == name).map(|it| it.1);
    let named = (survey.wasm.symbolizer()).functions(survey.module, &|it| parameters(it).is_some());
    let mut plan = Plan::default();
    for function in &named {
        let mut allocator = signature(parameters(&function.name)?).ok()?;
        allocator.passes_its_block_on = false;
        if function.name == REFILL {
            allocator = Allocator {
                convention: Convention::NothingForZero,
                unit: 0,
                ..allocator
            };
            plan.arena_users
                .extend(survey.graph.callers(function.index));
        }
        module.fits(function.index, &allocator).then_some(())?;
        plan.allocators.insert(function.index, allocator);
    }
    let mut users = survey
        .graph
        .iter()
        .filter(|(index, _)| plan.arena_users.contains(index));
    let is_whole = users.all(|(_, function)| function.may_take_arena_block)
        && named.iter().any(|function| function.name == FREE);
    (is_whole && !plan.arena_users.is_empty()).then_some(plan)
}

pub(super) fn note(name: &str) -> String {
    format!(
        "the QuickJS in {name} carves blocks of up to 512 bytes from arenas of 4 KiB, and only those \
         arenas are counted, each where a new one was needed"
    )
}
