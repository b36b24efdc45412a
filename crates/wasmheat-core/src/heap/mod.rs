//! Heap profiles, apart from how a guest's calls reach the host.
//!
//! Before a guest runs, a [`HeapAnalysis`] finds its allocators by the names in an [`AllocatorList`],
//! plans the probes, and judges what they will miss. While it runs, a [`HeapState`] books each
//! allocation and free. [`RawHeap`] is what a recording then yields.

mod allocators;
mod analysis;
mod blocks;
mod raw;
mod sampling;
mod state;
mod tracked;

pub use self::allocators::{AllocatorList, check_description};
pub use self::analysis::{Accounts, Coverage, HeapAnalysis, function_kinds};
pub use self::raw::RawHeap;
pub(crate) use self::raw::{COLUMNS, ONLY_GROWS};
pub use self::sampling::Rate;
pub use self::state::{AllocationSite, HeapState, LastStack, Levels, MemoryKey, Totals};
pub use self::tracked::TrackedBlocks;
