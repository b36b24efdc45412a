//! Reading what exact probes have counted, in a store's probe memory or in a dump.
//!
//! [`wasmheat_rewrite::probes::abi`] describes that memory. An [`Image`] is a copy of it, and is not
//! trusted. [`Totals`] adds the counters of any number of images up as raw stacks.

mod function;
mod image;
mod places;
mod reader;
mod totals;
mod tree;

pub use self::function::{Function, Functions};
pub use self::image::Image;
pub(crate) use self::places::Places;
pub use self::reader::{Overhead, Timing};
pub use self::totals::{Reading, Totals};
pub(crate) use self::tree::Tree;
