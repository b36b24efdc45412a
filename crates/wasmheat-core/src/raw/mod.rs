//! What collectors record: stacks of numbers, with no names yet.

mod frame;
mod labels;
mod profile;
mod timeline;

pub use self::frame::{Marker, PackedFrame, RawFrame};
pub use self::labels::{LabelCell, LabelSet, LabelSets, Labels};
pub use self::profile::{NodeId, RawProfile, Values};
pub use self::timeline::{Stamp, Thread};
