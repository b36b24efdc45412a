//! The guests that raw frames refer to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::code_map::CodeMap;
use crate::wasm::Wasm;

/// Tells the guests of one profiler apart. None is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GuestId(pub u32);

/// One module or component that has been compiled.
pub struct Guest {
    /// The original, where names and lines come from.
    pub wasm: Wasm,
    /// The way from its machine code to the original.
    pub code: CodeMap,
    /// What a reader must know of any profile that shows it.
    pub notes: Vec<String>,
}

/// Guests by their ids, which is the order in which they were added.
pub type GuestMap = BTreeMap<GuestId, Arc<Guest>>;
