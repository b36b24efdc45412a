//! Comparing DWARF's addresses with the code, which a tool may have changed since.

use std::ops::Range;

use wasmheat_wasm::{Binary, CodeOffset, CoreModule, FileOffset};

/// The function bodies that some DWARF claims to describe.
pub(super) struct Bodies {
    binary: Binary,
    module: usize,
    /// How much too low the addresses are.
    shortfall: u64,
}

/// How many of the functions that DWARF describes are where it says, and how many are not.
#[derive(Clone, Copy, Default)]
pub(super) struct Alignment {
    pub placed: usize,
    pub misplaced: usize,
}

impl Bodies {
    /// `first_function` is the address of the first body, from a producer whose addresses are off.
    pub fn new(binary: &Binary, module: usize, first_function: Option<u64>) -> Self {
        let core = &binary.modules()[module];
        let first_body = (core.bodies.first()).map(|body| (body.start - core.code.start) as u64);
        Self {
            binary: binary.clone(),
            module,
            shortfall: (first_body.zip(first_function))
                .map_or(0, |(real, said)| real.saturating_sub(said)),
        }
    }

    pub fn address(&self, offset: FileOffset) -> u64 {
        (offset.index().saturating_sub(self.core().code.start) as u64)
            .saturating_sub(self.shortfall)
    }

    /// `None` outside all bodies.
    pub fn offset(&self, address: u64) -> Option<FileOffset> {
        let offset = address.checked_add(self.shortfall + self.core().code.start as u64)?;
        let offset = FileOffset(offset.try_into().ok()?);
        self.core().function_at(offset).map(|_| offset)
    }

    pub fn function_at(&self, offset: FileOffset) -> Option<u32> {
        Some(self.core().function_at(offset)?.0)
    }

    /// The function that starts and ends at these addresses. The start alone would not do: the
    /// first function has the same one in every build.
    pub fn function(&self, addresses: &Range<u64>) -> Option<u32> {
        let (function, body) = self.ending_at(addresses.end)?;
        let entry = self.core().entry_range(self.binary.bytes(), body);
        let start = CodeOffset(addresses.start.checked_add(self.shortfall)?);
        entry.contains(&start).then_some(function)
    }

    /// Whether a sequence of lines ends with a function, and covers no other.
    pub fn holds_sequence(&self, addresses: &Range<u64>) -> bool {
        self.ending_at(addresses.end).is_some_and(|(_, body)| {
            let entry = self.core().entry_range(self.binary.bytes(), body);
            *entry.start() <= CodeOffset(addresses.start.saturating_add(self.shortfall))
        })
    }

    fn ending_at(&self, end: u64) -> Option<(u32, &Range<usize>)> {
        let last_byte = self.offset(end.checked_sub(1)?)?;
        let found = self.core().function_at(last_byte);
        found.filter(|(_, body)| body.end == last_byte.index() + 1)
    }

    fn core(&self) -> &CoreModule {
        &self.binary.modules()[self.module]
    }
}

impl Alignment {
    pub fn count(&mut self, is_placed: bool) {
        self.placed += usize::from(is_placed);
        self.misplaced += usize::from(!is_placed);
    }

    pub fn add(&mut self, other: Self) {
        self.placed += other.placed;
        self.misplaced += other.misplaced;
    }

    /// Where half are misplaced, the others may be in place by chance.
    pub fn is_stale(self) -> bool {
        self.misplaced > 0 && self.misplaced >= self.placed
    }
}
