//! The allocators that are known by name, and how a user describes another.

mod built_in;
mod rust_path;

use wasmheat_rewrite::heap::{Allocator, Convention, Parameter};

use self::rust_path::without_generics;
use wasmheat_profile::internal::matches;

/// Functions that free each other's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    C,
    /// Those that only pass requests on to C's, as the ones of C++ do.
    OverC,
    Rust,
    /// Its blocks are freed by the allocator of the guest's language.
    CanonicalAbi,
    Zig,
    AssemblyScript,
    /// A garbage collector frees its blocks without a call for each.
    Collected,
    Described,
}

/// The functions of one name.
pub(super) struct KnownAllocator {
    pub pattern: String,
    pub family: Family,
    /// The parameters that such a function may have been compiled to, likeliest first. Never empty.
    pub signatures: Vec<Allocator>,
}

/// The allocators that the user has described, then the built-in ones.
pub struct AllocatorList {
    known: Vec<KnownAllocator>,
    fragments: Vec<&'static str>,
}

impl AllocatorList {
    /// A description that fails [`check_description`] is passed over.
    pub fn new(described: &[String]) -> Self {
        let described = described
            .iter()
            .filter_map(|it| KnownAllocator::described(it).ok());
        Self {
            known: described.chain(built_in::allocators()).collect(),
            fragments: built_in::fragments(),
        }
    }

    pub(super) fn described(&self) -> impl Iterator<Item = &KnownAllocator> {
        self.known
            .iter()
            .take_while(|known| known.family == Family::Described)
    }

    /// The allocators that a function of this demangled name may be.
    pub(super) fn find(&self, name: &str) -> impl Iterator<Item = &KnownAllocator> {
        let path = without_generics(name);
        self.known
            .iter()
            .filter(move |known| known.is_called(name, &path))
    }

    /// Whether a demangled name is an allocator's.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.may_know(name) && self.find(name).next().is_some()
    }

    /// Whether a demangled name is that of an entry point of Rust's global allocator.
    pub(crate) fn is_rust_entry_point(&self, name: &str) -> bool {
        self.may_know(name) && self.find(name).any(|known| known.family == Family::Rust)
    }

    /// A quick test that spares most names the demangling.
    pub(super) fn may_know(&self, mangled: &str) -> bool {
        self.described().next().is_some()
            || self
                .fragments
                .iter()
                .any(|fragment| mangled.contains(fragment))
    }
}

impl KnownAllocator {
    fn described(text: &str) -> Result<Self, String> {
        let (name, parameters) = (text.trim_end().strip_suffix(')'))
            .and_then(|text| text.rsplit_once('('))
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or("it must be a name and its parameters, such as pool_alloc(_, size)")?;
        let mut allocator = signature(parameters)?;
        if !allocator.allocates() && !allocator.takes_blocks() {
            return Err("it has neither a size nor a ptr".to_owned());
        }
        // A described function may free other blocks than its own argument.
        allocator.passes_its_block_on = false;
        Ok(Self {
            pattern: name.trim().to_owned(),
            family: Family::Described,
            signatures: vec![allocator],
        })
    }

    /// Whether it hands out blocks.
    pub fn allocates(&self) -> bool {
        self.signatures[0].allocates()
    }

    /// Whether it takes blocks back, if only to resize them.
    pub fn takes_blocks(&self) -> bool {
        self.signatures[0].takes_blocks()
    }

    fn may_end_in(&self, name: &str, path: &str) -> bool {
        let last = self.pattern.as_bytes().last();
        let text = if self.family == Family::Rust {
            path
        } else {
            name
        };
        self.family == Family::Described || last == Some(&b'*') || last == text.as_bytes().last()
    }

    /// `path` is the name without Rust's generic arguments.
    fn is_called(&self, name: &str, path: &str) -> bool {
        match self.family {
            // Most patterns differ in their last letter, which spares thousands of names the rest.
            _ if !self.may_end_in(name, path) => false,
            // A user need not spell out the parameters in a name of C++.
            Family::Described => {
                let bare = name.split_once('(').map(|(bare, _)| bare);
                matches(&self.pattern, name) || bare == Some(&self.pattern)
            }
            Family::Rust => matches(&self.pattern, path),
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

/// Reads a list of parameters, such as `_, size`.
pub(super) fn signature(list: &str) -> Result<Allocator, String> {
    let mut parameters = Vec::new();
    for word in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let parameter = match word {
            "_" => Parameter::Other,
            "align" => Parameter::Alignment,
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
    Ok(Allocator {
        passes_its_block_on: parameters.contains(&Parameter::Block),
        parameters,
        convention: Convention::C,
        unit: 1,
        offset: 0,
    })
}

/// Says what is wrong with a user's description of an allocator.
pub fn check_description(text: &str) -> Result<(), String> {
    (KnownAllocator::described(text).map(drop))
        .map_err(|cause| format!("cannot use the allocator `{text}`: {cause}"))
}

/// Whether a demangled name is that of a function which only an allocator should call.
pub(super) fn is_internal(name: &str) -> bool {
    (built_in::INTERNALS.iter()).any(|pattern| matches(pattern, name))
}

/// Whether a demangled name is that of a function which gives an allocator its first memory.
pub(super) fn is_set_up(name: &str) -> bool {
    let path = without_generics(name);
    (built_in::SET_UP.iter()).any(|pattern| matches(pattern, &path))
}

/// Whether a source file is that of an allocator whose inlined code we know.
pub(super) fn is_trusted_source(file: &str) -> bool {
    let file = file.replace('\\', "/");
    (built_in::TRUSTED_SOURCES.iter()).any(|part| file.contains(part))
}
