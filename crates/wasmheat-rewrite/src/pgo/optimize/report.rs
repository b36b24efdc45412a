//! What the optimizer did, and what it passed over.

use std::collections::BTreeSet;
use std::fmt;

/// An optimized file, and how it came about.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Optimized {
    /// The new module or component.
    pub wasm: Vec<u8>,
    /// In the order in which they were made.
    pub decisions: Vec<Decision>,
    /// The bytes of all code sections before.
    pub old_code_size: usize,
    /// The bytes of all code sections now.
    pub new_code_size: usize,
    /// About how much fuel the training run burnt, at Wasmtime's default costs. It is 0 if the
    /// profile has no counts of instructions. Lengths are only charged where they are constants.
    pub old_fuel: u64,
    /// The same for the new code.
    pub new_fuel: u64,
    /// The file to be found at [`Optimizer::source_map_url`](super::Optimizer::source_map_url).
    pub source_map: Option<String>,
    /// Why some of the original's symbols could not be carried over.
    pub warnings: Vec<String>,
    /// The names of the custom sections that described the old code, and were not written anew.
    pub dropped_sections: BTreeSet<String>,
    /// The position of a core module and the index of a table that it exports, for each such
    /// table on which guards now rely.
    pub trusted_tables: BTreeSet<(usize, u32)>,
}

/// What became of one hot place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The position of its core module in the file.
    pub module: usize,
    /// The offset in the original file of the instruction, or of the function's first.
    pub offset: usize,
    /// How often it ran, by the profile.
    pub count: u64,
    /// The index of the function that it calls, in the original.
    pub callee: Option<u32>,
    /// What was done.
    pub action: Action,
}

/// A change, or why none was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Action {
    /// An indirect call now tests for the callee, and calls it directly.
    Devirtualized,
    /// The callee was copied in.
    Inlined,
    /// The callee's quick way out was copied in.
    InlinedEarlyExit,
    /// A `br_table` now tests for its usual case first.
    Peeled,
    /// The function was written anew, with fewer instructions on its likely paths.
    LaidOut,
    /// Nothing.
    PassedOver(Reason),
    /// The function's jumps no longer go through its `br_table`.
    Threaded,
    /// The function has a copy for while a global is 0.
    Specialized,
    /// A short `memory.copy` or `memory.fill` is done with loads and stores.
    Expanded,
    /// The function's code is as it was, and has branch hints.
    Hinted,
}

/// Why a hot place was left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`Display` says what each means")]
#[non_exhaustive]
pub enum Reason {
    TableChanged,
    TableImported,
    TableExported,
    TableOffsetUnknown,
    CalleeUnknown,
    NoUsualCallee,
    CalleeImported,
    CalleeTooLarge,
    CalleeRunsLong,
    Recursive,
    TooDeep,
    TooLarge,
    Unsupported,
    OverBudget,
    OutOfFuel,
    CallOfReference,
    Allocator,
}

impl Decision {
    pub(super) fn is_change(&self) -> bool {
        !matches!(self.action, Action::PassedOver(_))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TableChanged => "the module can change the table",
            Self::TableImported => "the table is imported",
            Self::TableExported => "the table is exported, so the host could change it",
            Self::TableOffsetUnknown => "an element segment's offset is not a constant",
            Self::CalleeUnknown => "the table has no known function of that type there",
            Self::NoUsualCallee => "its usual callees have too small a share",
            Self::CalleeImported => "the callee is imported",
            Self::CalleeTooLarge => "the callee is too large",
            Self::CalleeRunsLong => "the callee runs too long for the call to matter",
            Self::Recursive => "the call is recursive",
            Self::TooDeep => "inlined calls would nest too deeply",
            Self::TooLarge => "the function is too large or too deeply nested",
            Self::Unsupported => "it has an instruction that the optimizer does not follow",
            Self::CallOfReference => "a reference to a function cannot be tested for its callee",
            Self::Allocator => "Go's allocator is kept as it is, for heap profiles",
            Self::OverBudget => "the size budget is spent",
            Self::OutOfFuel => "the fuel is spent",
        })
    }
}
