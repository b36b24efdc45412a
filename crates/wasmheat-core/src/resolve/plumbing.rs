//! Ending a heap profile's stacks at the code that asked for memory.

use std::collections::HashMap;

use wasmheat_profile::{FrameKind, Function, FunctionId, Profile, StackId};
use wasmheat_symbols::languages;

use crate::heap::AllocatorList;
use wasmheat_profile::internal::matches;

/// Functions that only pass a request on. Left at the end of each stack, they would be all that a
/// table of functions shows. A language brings its own.
const PLUMBING: [&str; 11] = [
    "alloc::alloc::*",
    "alloc::raw_vec::*",
    "<alloc::alloc::*",
    "<alloc::raw_vec::*",
    "alloc::boxed::box_new_uninit",
    "std::*::__libcpp_allocate*",
    "std::*::__libcpp_operator_new*",
    "std::*::__allocate_at_least*",
    "std::*::allocator<*>::allocate*",
    "std::*::allocator_traits<*>::allocate*",
    "mem.Allocator.*",
];
/// Reduced DWARF gives an inlined function only the last part of its name.
const PLUMBING_FILES: [&str; 2] = [
    "*/library/alloc/src/alloc.rs",
    "*/library/alloc/src/raw_vec*",
];
/// How many calls an entry point of Rust's allocator may lie above the function that has probes.
const MAX_ALLOCATOR_CALLS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Ordinary,
    Plumbing,
    /// Any allocator's name. A function that really was called would have had probes.
    Allocator,
    RustEntryPoint,
}

pub(super) struct Trimmer<'a> {
    allocators: &'a AllocatorList,
    kinds: HashMap<FunctionId, Kind>,
    trimmed: HashMap<StackId, StackId>,
}

impl<'a> Trimmer<'a> {
    pub fn new(allocators: &'a AllocatorList) -> Self {
        Self {
            allocators,
            kinds: HashMap::new(),
            trimmed: HashMap::new(),
        }
    }

    /// The stack without the allocator and the plumbing, unless it has nothing else.
    pub fn trim(&mut self, profile: &mut Profile, whole: StackId) -> StackId {
        if let Some(known) = self.trimmed.get(&whole) {
            return *known;
        }
        let (stack, lines) = self.allocator_end(profile, whole);
        let trimmed = self
            .without_plumbing(profile, stack, lines)
            .unwrap_or(whole);
        self.trimmed.insert(whole, trimmed);
        trimmed
    }

    /// Whether an allocator that was inlined is at work at the end of a stack.
    pub fn ends_in_allocator(&mut self, profile: &Profile, stack: StackId) -> bool {
        self.allocator_end(profile, stack) != (stack, 0)
    }

    /// The stack that ends in the outermost inlined allocator, and how many of its last location's
    /// lines lie in that. All that an allocator calls or inlines is the allocator too.
    fn allocator_end(&mut self, profile: &Profile, whole: StackId) -> (StackId, usize) {
        let mut end = (whole, 0);
        let stacks = std::iter::successors(Some(whole), |stack| profile.stack(*stack).caller);
        for stack in stacks.take(MAX_ALLOCATOR_CALLS) {
            let location = profile.location(profile.stack(stack).location);
            let outermost = profile.frames(location).find(|frame| {
                match self.kind(frame.line.function, frame.function) {
                    Kind::RustEntryPoint => true,
                    Kind::Allocator => stack == whole && frame.kind == FrameKind::Inlined,
                    Kind::Ordinary | Kind::Plumbing => false,
                }
            });
            if let Some(frame) = outermost {
                end = (stack, location.lines.len() - frame.inline_depth);
            }
        }
        end
    }

    /// Drops the innermost `lines` of the last location, and then the plumbing.
    fn without_plumbing(
        &mut self,
        profile: &mut Profile,
        mut stack: StackId,
        mut lines: usize,
    ) -> Option<StackId> {
        loop {
            let innermost = profile.stack(stack);
            let mut location = profile.location(innermost.location).clone();
            location.lines.drain(..std::mem::take(&mut lines));
            let kept = location.lines.iter().position(|line| {
                self.kind(line.function, profile.function(line.function)) != Kind::Plumbing
            });
            if let Some(kept) = kept {
                location.lines.drain(..kept);
                let location = profile.add_location(location);
                return Some(profile.add_stack(innermost.caller, location));
            }
            stack = innermost.caller?;
        }
    }

    fn kind(&mut self, id: FunctionId, function: &Function) -> Kind {
        *self.kinds.entry(id).or_insert_with(|| {
            let Function { name, file, .. } = function;
            if self.allocators.is_rust_entry_point(name) {
                Kind::RustEntryPoint
            } else if (PLUMBING
                .iter()
                .chain(languages::ALL.iter().flat_map(|it| it.plumbing)))
            .any(|pattern| matches(pattern, name))
                || PLUMBING_FILES.iter().any(|pattern| matches(pattern, file))
            {
                Kind::Plumbing
            } else if self.allocators.knows(name) {
                Kind::Allocator
            } else {
                Kind::Ordinary
            }
        })
    }
}
