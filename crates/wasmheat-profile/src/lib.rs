//! The profile model that every part of wasmheat shares, and its file formats.
//!
//! A [`Profile`] is a set of samples. Each has a call stack and one value for each sample type.
//! Stacks share their common callers, so a profile's size follows its distinct stacks.
//!
//! ```
//! use wasmheat_profile::{Format, Profile};
//!
//! let profile = Profile::from_bytes(b"main;parse 30\nmain;render 10\n")?;
//! assert_eq!(profile.total(0), 40);
//!
//! let mut pprof = Vec::new();
//! profile.write(Format::Pprof, &mut pprof)?;
//! assert_eq!(Profile::from_bytes(&pprof)?.total(0), 40);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod code;
mod collapsed;
#[doc(hidden)]
pub mod coverage;
mod cpuprofile;
mod destination;
mod difference;
mod error;
mod export;
mod filter;
mod format;
mod frame;
mod heap_summary;
mod history;
mod limits;
mod load;
mod merge;
mod namesakes;
mod open;
mod pairs;
mod pattern;
mod pprof;
mod profile;
pub mod pulley;
mod sample;
#[doc(hidden)]
pub mod size;
mod tables;
mod text;
mod timeline;
mod tree;

pub use code::{Code, CodeId, InstructionSet};
pub use destination::Destination;
pub use error::Error;
pub use format::Format;
pub use frame::{Frame, FrameKind};
pub use heap_summary::{Allocations, HeapSummary};
pub use history::Slice;
pub use profile::Profile;
pub use sample::{Label, LabelValue, LabelsId, Sample, ValueType};
pub use tables::{
    Function, FunctionId, Line, Location, LocationId, Mapping, MappingId, Stack, StackId,
};
pub use text::printable;
pub use timeline::{Moment, Timeline};

/// What wasmheat's other crates share with this one. It is no part of the API, and may change in
/// any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::collapsed::{FRACTION_UNIT, as_decimal};
    pub use crate::cpuprofile::{V8_MAPPING, V8_NAMES_NOTE};
    pub use crate::destination::write_buffered;
    pub use crate::frame::FunctionKey;
    pub use crate::heap_summary::{SIZE_LABEL, TYPE_LABEL, add_memory_sample};
    pub use crate::namesakes::{Endings, Namesakes};
    pub use crate::pairs::Pairs;
    pub use crate::pattern::{Filter, SKIPPED_FRAME, matches};
    pub use crate::tree::{CallTree, Step};

    /// The most that a profile's file may have.
    pub const MAX_FILE_BYTES: u64 = crate::limits::FILE_BYTES.most;
}
