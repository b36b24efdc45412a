//! The allocators that are known by name, and how a user describes another.

use wasmheat_rewrite::heap::{Allocator, Convention, Parameter};

use crate::filter::matches;

/// Functions that free each other's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// With C++ and CPython, which end in `malloc` and `free`.
    C,
    Rust,
    /// Its blocks are freed by the allocator of the guest's language.
    CanonicalAbi,
    Zig,
    AssemblyScript,
    /// A garbage collector frees its blocks without a call for each.
    Collected,
    Described,
}

pub(super) struct Known {
    pattern: String,
    pub allocator: Allocator,
    pub family: Family,
}

/// Every name below has one of these in it, mangled or not.
const FRAGMENTS: [&str; 11] = [
    "alloc", "Alloc", "free", "Free", "memalign", "new", "delete", "_Zn", "_Zd", "remap", "resize",
];

const C_PREFIXES: [&str; 6] = [
    "",
    "dl",
    "__libc_",
    "emmalloc_",
    "emscripten_builtin_",
    "mi_",
];
const C: [&str; 10] = [
    "malloc(size)",
    "calloc(count, size)",
    "realloc(ptr, size)",
    "reallocarray(ptr, count, size)",
    "free(ptr)",
    "aligned_alloc(_, size)",
    "memalign(_, size)",
    "posix_memalign(out, _, size)",
    "valloc(size)",
    "zalloc(size)",
];
const MIMALLOC: [&str; 9] = [
    "mi_malloc_small(size)",
    "mi_mallocn(count, size)",
    "mi_malloc_aligned(size, _)",
    "mi_zalloc_aligned(size, _)",
    "mi_calloc_aligned(count, size, _)",
    "mi_realloc_aligned(ptr, size, _)",
    "mi_free_size(ptr, _)",
    "mi_free_aligned(ptr, _)",
    "mi_free_size_aligned(ptr, _, _)",
];
const PYTHON_PREFIXES: [&str; 3] = ["PyMem_Raw", "PyMem_", "PyObject_"];
const PYTHON: [&str; 4] = [
    "Malloc(size)",
    "Calloc(count, size)",
    "Realloc(ptr, size)",
    "Free(ptr)",
];
/// Placement `new` has other parameters, and allocates nothing.
const CPP_PREFIXES: [[&str; 2]; 2] = [
    ["operator new", "operator delete"],
    ["operator new[]", "operator delete[]"],
];
const CPP_NEW: [&str; 3] = [
    "(unsigned long)(size)",
    "(unsigned long, std::*)(size, _)",
    "(unsigned long, std::*)(size, _, _)",
];
const CPP_DELETE: [&str; 5] = [
    "(void*)(ptr)",
    "(void*, std::*)(ptr, _)",
    "(void*, std::*)(ptr, _, _)",
    "(void*, unsigned long)(ptr, _)",
    "(void*, unsigned long, std::*)(ptr, _, _)",
];
const RUST_PREFIXES: [&str; 5] = [
    "__rust_",
    "__rdl_",
    "__rg_",
    "__rustc::__rust_",
    "__rustc::__rdl_",
];
const RUST: [&str; 4] = [
    "alloc(size, _)",
    "alloc_zeroed(size, _)",
    "realloc(ptr, _, _, size)",
    "dealloc(ptr, _, _)",
];
/// A safe build passes its error trace as one more parameter.
const ZIG_FIRST_PARAMETERS: [&str; 2] = ["_", "_, _"];
const ZIG: [(&str, &str, Convention); 4] = [
    ("alloc", "size, _, _", Convention::C),
    ("resize", "ptr, _, _, size, _", Convention::InPlace),
    ("remap", "ptr, _, _, size, _", Convention::C),
    ("free", "ptr, _, _, _", Convention::C),
];
/// A managed object comes after a header, and a block's own length comes before its address.
const ASSEMBLYSCRIPT: [(&str, i32); 7] = [
    ("__new(size, _)", -16),
    ("~lib/rt/*/__new(size, _)", -16),
    ("~lib/rt/*/__alloc(size)", 0),
    ("~lib/rt/*/__realloc(ptr, size)", 0),
    ("~lib/rt/*/__free(ptr)", 0),
    ("~lib/rt/tlsf/allocateBlock(_, size)", 4),
    ("__free(ptr)", 0),
];
const TINYGO: [&str; 2] = ["runtime.alloc(size, _)", "runtime.alloc(size, _, _)"];
/// The other functions of this prefix are only called by these.
const GO: [&str; 4] = [
    "runtime.mallocgc()",
    "runtime.mallocgcTinySize*()",
    "runtime.mallocgcSmallNoScanSC*()",
    "runtime.mallocgcSmallScanNoHeaderSC*()",
];

impl Known {
    /// Those that the user has `described`, then the others.
    pub fn all(described: &[String]) -> Vec<Self> {
        let mut all = Vec::new();
        let mut add = |family, convention, offset, text: &str| {
            let parsed = Self::parse(text, family).map(|mut known| {
                (known.allocator.convention, known.allocator.offset) = (convention, offset);
                known
            });
            all.extend(parsed);
        };
        let mut add_plain = |family, prefixes: &[&str], texts: &[&str]| {
            for (prefix, text) in prefixes
                .iter()
                .flat_map(|a| texts.iter().map(move |b| (a, b)))
            {
                add(family, Convention::C, 0, &format!("{prefix}{text}"));
            }
        };
        let described: Vec<_> = described.iter().map(String::as_str).collect();
        add_plain(Family::Described, &[""], &described);
        add_plain(Family::C, &C_PREFIXES, &C);
        add_plain(Family::C, &[""], &MIMALLOC);
        add_plain(Family::C, &PYTHON_PREFIXES, &PYTHON);
        for [new, delete] in CPP_PREFIXES {
            add_plain(Family::C, &[new], &CPP_NEW);
            add_plain(Family::C, &[delete], &CPP_DELETE);
        }
        add_plain(Family::Rust, &RUST_PREFIXES, &RUST);
        add_plain(Family::Collected, &[""], &TINYGO);
        for (name, rest, convention) in ZIG {
            for first in ZIG_FIRST_PARAMETERS {
                let text = format!("heap.WasmAllocator.{name}({first}, {rest})");
                add(Family::Zig, convention, 0, &text);
            }
        }
        let canonical = "cabi_realloc(ptr, _, _, size)";
        add(
            Family::CanonicalAbi,
            Convention::NothingForZero,
            0,
            canonical,
        );
        for (text, offset) in ASSEMBLYSCRIPT {
            add(Family::AssemblyScript, Convention::C, offset, text);
        }
        for text in GO {
            add(Family::Collected, Convention::GoStack, 0, text);
        }
        all
    }

    pub fn parse(text: &str, family: Family) -> Result<Self, String> {
        let (name, parameters) = (text.trim_end().strip_suffix(')'))
            .and_then(|text| text.rsplit_once('('))
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or("it must be a name and its parameters, such as pool_alloc(_, size)")?;
        let words = parameters.split(',').map(str::trim);
        let mut parameters = Vec::new();
        for word in words.filter(|word| !word.is_empty()) {
            let parameter = match word {
                "_" => Parameter::Other,
                "size" => Parameter::Size,
                "count" => Parameter::Count,
                "ptr" => Parameter::Block,
                "out" => Parameter::Out,
                _ => return Err(format!("`{word}` is none of size, count, ptr, out and _")),
            };
            if parameter != Parameter::Other && parameters.contains(&parameter) {
                return Err(format!("it has `{word}` twice"));
            }
            parameters.push(parameter);
        }
        Ok(Self {
            pattern: name.trim().to_owned(),
            allocator: Allocator {
                passes_its_block_on: family != Family::Described
                    && parameters.contains(&Parameter::Block),
                parameters,
                convention: Convention::C,
                offset: 0,
            },
            family,
        })
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    /// A user need not spell out the parameters in a name of C++.
    pub fn is_called(&self, name: &str) -> bool {
        let bare = name.split_once('(').map(|(bare, _)| bare);
        match self.family {
            Family::Described => {
                matches(&self.pattern, name) || bare.is_some_and(|bare| bare == self.pattern)
            }
            // Here, a star that follows `void` is a pointer.
            _ if self.pattern.contains("(void*") => match self.pattern.split_once("std::*") {
                Some((start, _)) => name
                    .strip_prefix(start)
                    .is_some_and(|it| it.starts_with("std::")),
                None => name == self.pattern,
            },
            _ => matches(&self.pattern, name),
        }
    }
}

/// Spares most names the demangling.
pub(super) fn may_be_built_in(mangled: &str) -> bool {
    FRAGMENTS.iter().any(|fragment| mangled.contains(fragment))
}

pub(crate) fn check_description(text: &str) -> Result<(), String> {
    let check = |known: Known| match known.allocator.allocates() || known.allocator.takes_blocks() {
        true => Ok(()),
        false => Err("it has neither a size nor a ptr".to_owned()),
    };
    (Known::parse(text, Family::Described).and_then(check))
        .map_err(|cause| format!("cannot use the allocator `{text}`: {cause}"))
}
