//! Heaps that no allocator of ours shows: the engine's, and those of script engines in the guest.

use memchr::memmem;
use wasmheat_rewrite::heap::ScannedModule;

/// Each with a text in its data, which a stripped build has too.
const SCRIPT_ENGINES: [(&str, &str); 3] = [
    ("a JavaScript engine (QuickJS)", "<class_fields_init>"),
    ("a JavaScript engine (SpiderMonkey)", "JSMSG_OVER_RECURSED"),
    ("Ruby", "RUBY_GC_HEAP_"),
];

/// A warning for each such heap in one core module of the guest called `name`.
pub(super) fn notes(module: &ScannedModule<'_>, name: &str) -> impl Iterator<Item = String> {
    let engines = SCRIPT_ENGINES.into_iter();
    let engines =
        engines.filter(|(_, text)| memmem::find(module.data(), text.as_bytes()).is_some());
    let engines = engines.map(move |(engine, _)| {
        format!(
            "{name} holds {engine}, which manages a heap of its own; the profile shows what it \
             takes from the allocator beneath it, not the script's objects or lines"
        )
    });
    engines.chain(module.has_gc_types().then(|| {
        format!(
            "{name} has structs or arrays of the GC proposal; they are not in linear memory, so no \
             figure counts them"
        )
    }))
}
