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

mod batch;
mod code;
mod collapsed;
mod destination;
mod difference;
mod error;
mod export;
mod file;
mod filter;
mod frames;
mod merge;
mod pprof;
mod profile;
pub mod pulley;
mod stacks;
mod text;
mod timeline;
mod tree;

pub use code::{Code, CodeId, InstructionSet};
pub use destination::Destination;
pub use error::Error;
pub use file::{Format, Output};
pub use frames::{
    Function, FunctionId, Line, Location, LocationId, Mapping, MappingId, Stack, StackId,
};
pub use profile::{Label, LabelValue, LabelsId, Profile, Sample, ValueType};
pub use text::printable;
pub use timeline::{Moment, Timeline};
pub use tree::{CallTree, Frame, FrameKind, Step};
