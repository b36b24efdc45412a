//! The names and parameters of the allocators that need no description. A language brings its own.
//!
//! Each entry is a name, in which `*` is any text, and lists of parameters with `|` between them.
//! An optimizer removes the parameters that are unused or always the same, and keeps the order of
//! the rest. Where what is left can still be told apart, the shorter lists are here too.

use wasmheat_rewrite::heap::{Allocator, Convention};
use wasmheat_symbols::languages::{self, AllocatorKind};

use super::{Family, KnownAllocator, signature};

type Entry = (&'static str, &'static str);

/// Every name in this file has one of these in it, mangled or not.
const FRAGMENTS: [&str; 12] = [
    "alloc", "Alloc", "free", "memalign", "new", "delete", "_Zn", "_Zd", "remap", "resize",
    "ctors", "claim",
];

const C_PREFIXES: [&str; 6] = [
    "",
    "dl",
    "__libc_",
    "emmalloc_",
    "emscripten_builtin_",
    "mi_",
];
const C: [Entry; 10] = [
    ("malloc", "size"),
    ("calloc", "count, size"),
    ("realloc", "ptr, size"),
    ("reallocarray", "ptr, count, size"),
    ("free", "ptr"),
    ("aligned_alloc", "_, size"),
    ("memalign", "_, size"),
    ("posix_memalign", "out, _, size"),
    ("valloc", "size"),
    ("zalloc", "size"),
];
const MIMALLOC: [Entry; 21] = [
    ("mi_malloc_small", "size"),
    ("mi_zalloc_small", "size"),
    ("mi_mallocn", "count, size"),
    ("mi_reallocn", "ptr, count, size"),
    ("mi_malloc_aligned", "size, _"),
    ("mi_zalloc_aligned", "size, _"),
    ("mi_calloc_aligned", "count, size, _"),
    ("mi_realloc_aligned", "ptr, size, _"),
    ("mi_new", "size"),
    ("mi_new_nothrow", "size"),
    ("mi_new_n", "count, size"),
    ("mi_new_aligned", "size, _"),
    ("mi_new_aligned_nothrow", "size, _"),
    ("mi_heap_malloc", "_, size"),
    ("mi_heap_zalloc", "_, size"),
    ("mi_heap_calloc", "_, count, size"),
    ("mi_heap_realloc", "_, ptr, size"),
    ("mi_heap_malloc_aligned", "_, size, _"),
    ("mi_free_size", "ptr, _ | ptr"),
    ("mi_free_aligned", "ptr, _ | ptr"),
    ("mi_free_size_aligned", "ptr, _, _ | ptr, _ | ptr"),
];

/// Placement `new` has other parameters, and allocates nothing.
const CPP_NEW: [Entry; 2] = [
    ("(unsigned long)", "size"),
    ("(unsigned long, std::*)", "size, _ | size, _, _ | size"),
];
const CPP_DELETE: [Entry; 4] = [
    ("(void*)", "ptr"),
    ("(void*, std::*)", "ptr, _ | ptr, _, _ | ptr"),
    ("(void*, unsigned long)", "ptr, _ | ptr"),
    ("(void*, unsigned long, std::*)", "ptr, _, _ | ptr, _ | ptr"),
];

const RUST_PREFIXES: [&str; 5] = [
    "__rust_",
    "__rdl_",
    "__rg_",
    "__rustc::__rust_",
    "__rustc::__rdl_",
];
const RUST: [Entry; 4] = [
    ("alloc", "size, _ | size"),
    ("alloc_zeroed", "size, _ | size"),
    ("realloc", "ptr, _, _, size | ptr, _, size | ptr, size"),
    ("dealloc", "ptr, _, _ | ptr, _ | ptr"),
];

/// `(&self, Layout)`, and last the caller's location if the method tracks it. A `Layout` has its
/// alignment first, but its size first in compilers before 2023.
const TAKES_LAYOUT: &str = "_, align, size, _ | _, align, size | _, size, align | align, size, _ \
    | align, size | size, align | _, size | size";
/// `(&self, block, ...)`. A global allocator's `self` is a constant, so it is the first to go.
const TAKES_BLOCK: &str = "_, ptr, _, _, _ | _, ptr, _, _ | ptr, _, _ | _, ptr, _ | ptr, _ \
    | _, ptr | ptr";
/// `(&self, block, ..., new size)`
const RESIZES_BLOCK: &str = "_, ptr, _, _, size, _ | _, ptr, _, _, size | ptr, _, _, size \
    | _, ptr, _, size | ptr, _, size | _, ptr, size | ptr, size";

/// Link-time optimization inlines the functions of [`RUST`], and leaves calls of these.
const RUST_METHODS: [Entry; 22] = [
    ("core::*::GlobalAlloc::alloc", TAKES_LAYOUT),
    ("core::*::GlobalAlloc::alloc_zeroed", TAKES_LAYOUT),
    ("core::*::GlobalAlloc::realloc", RESIZES_BLOCK),
    ("core::*::GlobalAlloc::dealloc", TAKES_BLOCK),
    ("talc::*::Talc::allocate", TAKES_LAYOUT),
    ("talc::*::Talc::try_allocate", TAKES_LAYOUT),
    ("talc::*::Talc::deallocate", TAKES_BLOCK),
    ("talc::*::Talc::malloc", TAKES_LAYOUT),
    ("talc::*::Talc::free", TAKES_BLOCK),
    ("rlsf::*Tlsf::allocate", TAKES_LAYOUT),
    ("rlsf::*Tlsf::deallocate", TAKES_BLOCK),
    ("rlsf::*Tlsf::deallocate_unknown_align", TAKES_BLOCK),
    ("wee_alloc::WeeAlloc::alloc_impl", TAKES_LAYOUT),
    ("wee_alloc::WeeAlloc::dealloc_impl", TAKES_BLOCK),
    (
        "dlmalloc::Dlmalloc::malloc",
        "_, size, align | size, align | _, size | size",
    ),
    (
        "dlmalloc::Dlmalloc::calloc",
        "_, size, align | size, align | _, size | size",
    ),
    ("dlmalloc::Dlmalloc::realloc", RESIZES_BLOCK),
    ("dlmalloc::Dlmalloc::free", TAKES_BLOCK),
    ("dlmalloc::*::Dlmalloc::malloc", "_, size | size"),
    (
        "dlmalloc::*::Dlmalloc::memalign",
        "_, align, size | align, size | _, size | size",
    ),
    ("dlmalloc::*::Dlmalloc::realloc", RESIZES_BLOCK),
    ("dlmalloc::*::Dlmalloc::free", TAKES_BLOCK),
];
/// An inlined copy of wee_alloc's `alloc` calls one of these, with the size in words.
const WEE_ALLOC: [Entry; 2] = [
    ("wee_alloc::alloc_with_refill", SIZE_FIRST),
    ("wee_alloc::alloc_first_fit", SIZE_FIRST),
];
const SIZE_FIRST: &str = "size, _, _, _, _, _ | size, _, _, _, _ | size, _, _, _ | size, _, _ \
    | size, _ | size";

/// Zig 0.16 has renamed the first to the second. The name of the third spells out its settings.
const ZIG_PREFIXES: [&str; 3] = [
    "heap.WasmAllocator.",
    "heap.BrkAllocator.",
    "heap.debug_allocator.DebugAllocator(*).",
];
/// A safe build passes its error trace as one more parameter.
const ZIG: [Entry; 3] = [
    ("alloc", "_, size, _, _ | _, _, size, _, _"),
    ("remap", ZIG_RESIZE),
    ("free", "_, ptr, _, _, _ | _, _, ptr, _, _, _"),
];
const ZIG_RESIZE: &str = "_, ptr, _, _, size, _ | _, _, ptr, _, _, size, _";

/// A managed object comes after a header, and a block's own length comes before its address.
const ASSEMBLYSCRIPT: [(Entry, i32); 7] = [
    (("__new", "size, _"), -16),
    (("~lib/rt/*/__new", "size, _"), -16),
    (("~lib/rt/*/__alloc", "size"), 0),
    (("~lib/rt/*/__realloc", "ptr, size"), 0),
    (("~lib/rt/*/__free", "ptr"), 0),
    (("~lib/rt/tlsf/allocateBlock", "_, size"), 4),
    (("__free", "ptr"), 0),
];

/// Slow paths that get memory for an allocator's own lists. One that runs outside the known
/// functions gives away a caller that we cannot see.
pub(super) const INTERNALS: [&str; 2] = [
    "_mi_malloc_generic",
    "<wee_alloc::size_classes::SizeClassAllocPolicy*::new_cell_for_free_list",
];

/// These write an allocator's state, and hand out no block.
pub(super) const SET_UP: [&str; 3] = [
    "__wasm_call_ctors",
    "talc::*::Talc::claim",
    "rlsf::*::Tlsf::insert_free_block*",
];

/// Parts of the paths of Rust's allocators that pass each request on unchanged, or not at all.
pub(super) const TRUSTED_SOURCES: [&str; 7] = [
    "/library/",
    "/talc-",
    "/rlsf-",
    "/wee_alloc-",
    "/lol_alloc-",
    "/dlmalloc-",
    "/mimalloc-",
];

/// Every built-in name has one of these in it.
pub(super) fn fragments() -> Vec<&'static str> {
    let of_languages = languages::ALL.iter().flat_map(|it| it.allocator_fragments);
    let new = of_languages.filter(|fragment| !FRAGMENTS.contains(fragment));
    FRAGMENTS.iter().chain(new).copied().collect()
}

pub(super) fn allocators() -> Vec<KnownAllocator> {
    use Family::*;
    let new = ["operator new", "operator new[]"];
    let delete = ["operator delete", "operator delete[]"];
    let mut all = Vec::new();
    for (family, prefixes, entries) in [
        (Family::C, &C_PREFIXES[..], &self::C[..]),
        (Family::C, &[""], &MIMALLOC),
        (OverC, &new, &CPP_NEW),
        (OverC, &delete, &CPP_DELETE),
        (Rust, &RUST_PREFIXES, &RUST),
        (Rust, &[""], &RUST_METHODS),
        (Zig, &ZIG_PREFIXES, &ZIG),
    ] {
        for prefix in prefixes {
            all.extend((entries.iter()).map(|entry| known(family, prefix, *entry, |_| {})));
        }
    }
    // A program's own allocator may free the block around the one that it is given. That is the
    // one on record if its `alloc` was inlined.
    let may_be_own = |it: &&mut KnownAllocator| {
        it.pattern.contains("__rust_") || it.pattern.contains("GlobalAlloc")
    };
    for signature in all
        .iter_mut()
        .filter(may_be_own)
        .flat_map(|it| &mut it.signatures)
    {
        signature.passes_its_block_on = false;
    }
    let following = |convention| move |it: &mut Allocator| it.convention = convention;
    let resize = ("resize", ZIG_RESIZE);
    all.extend(ZIG_PREFIXES.map(|it| known(Zig, it, resize, following(Convention::InPlace))));
    all.extend(WEE_ALLOC.map(|entry| known(Rust, "", entry, |it| it.unit = 4)));
    let of_languages = languages::ALL
        .iter()
        .flat_map(|language| language.allocators);
    all.extend(of_languages.map(|it| {
        let family = match it.kind {
            AllocatorKind::Collected => Collected,
            AllocatorKind::Wrapper | AllocatorKind::Objects => OverC,
        };
        let adjust = |allocator: &mut Allocator| {
            allocator.convention =
                (it.parameters).map_or(Convention::MemoryStack, |_| Convention::C);
            allocator.passes_its_block_on &= it.kind == AllocatorKind::Wrapper;
        };
        known(family, "", (it.name, it.parameters.unwrap_or("")), adjust)
    }));
    all.extend(
        ASSEMBLYSCRIPT
            .map(|(entry, offset)| known(AssemblyScript, "", entry, |it| it.offset = offset)),
    );
    let canonical = ("cabi_realloc", "ptr, _, _, size");
    all.push(known(
        CanonicalAbi,
        "",
        canonical,
        following(Convention::NothingForZero),
    ));
    all
}

fn known(
    family: Family,
    prefix: &str,
    (name, lists): Entry,
    adjust: impl Fn(&mut Allocator),
) -> KnownAllocator {
    let signatures = lists.split('|').map(|list| {
        let mut allocator = signature(list).expect("the built-in lists are valid");
        adjust(&mut allocator);
        allocator
    });
    KnownAllocator {
        pattern: format!("{prefix}{name}"),
        family,
        signatures: signatures.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_passes_the_quick_test() {
        let patterns = allocators().into_iter().map(|known| known.pattern);
        let others = INTERNALS.into_iter().chain(SET_UP).map(str::to_owned);
        for pattern in patterns.chain(others) {
            assert!(
                fragments().iter().any(|it| pattern.contains(it)),
                "{pattern}"
            );
        }
    }
}
