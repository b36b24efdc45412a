//! The frames of raw stacks.

use wasmheat_wasm::FileOffset;

use super::labels::LabelSet;
use crate::code_map::TextOffset;
use crate::guest::GuestId;

/// One frame, as a collector sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    /// A byte of the machine instruction that was running, or of the call.
    Native(GuestId, TextOffset),
    /// An instruction of the original wasm.
    Wasm(GuestId, FileOffset),
    /// A frame that the guest's language has given this number.
    Interpreted(GuestId, u32),
    /// A native function of the host, by its position in [`Recorded::host_functions`](crate::resolve::Recorded::host_functions).
    Host(u32),
    /// The root of all stacks that have these labels.
    Labels(LabelSet),
    /// The host or the engine, called by the frame before.
    Exit,
    /// No code at all.
    Marker(Marker),
}

impl RawFrame {
    /// The guest whose code it is.
    pub fn guest(self) -> Option<GuestId> {
        match self {
            Self::Native(guest, _) | Self::Wasm(guest, _) | Self::Interpreted(guest, _) => {
                Some(guest)
            }
            Self::Host(_) | Self::Labels(_) | Self::Exit | Self::Marker(_) => None,
        }
    }
}

/// A frame that stands for something other than a function of the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Marker {
    /// The sample found its buffer full.
    Lost,
    /// The stack was too deep, and its outer frames are missing.
    Truncated,
    /// The stack could not be followed to its root.
    Broken,
    /// Code that the profiler does not know.
    Unregistered,
    /// The engine's glue between two components.
    Adapter,
    /// Time or fuel that no sample stands for.
    Unsampled,
    /// An async guest that waits at a place which could not be seen.
    Suspended,
    /// The callers of stacks that there was no room for.
    Folded,
    /// The fuel that setting up an instance burns.
    Instantiation,
    /// The time of the heap's probes.
    HeapProbes,
    /// The stack of the guest's language could not be followed.
    FailedWalk,
    /// A task that waits for several things, of which some have ended without saying which.
    Uncertain,
    /// Code of another process that has no names.
    Unnamed,
    /// The kernel, at work for the frame before.
    Kernel,
}

impl Marker {
    pub(crate) const ALL: [Self; 14] = [
        Self::Lost,
        Self::Truncated,
        Self::Broken,
        Self::Unregistered,
        Self::Adapter,
        Self::Unsampled,
        Self::Suspended,
        Self::Folded,
        Self::Instantiation,
        Self::HeapProbes,
        Self::FailedWalk,
        Self::Uncertain,
        Self::Unnamed,
        Self::Kernel,
    ];
}

/// A [`RawFrame`] in one word, which compares and hashes in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedFrame(u64);

const TAG_SHIFT: u32 = 61;

impl From<RawFrame> for PackedFrame {
    #[inline]
    fn from(frame: RawFrame) -> Self {
        let (tag, guest, number) = match frame {
            RawFrame::Native(guest, offset) => (0, guest.0, offset.0),
            RawFrame::Wasm(guest, offset) => (1, guest.0, offset.0),
            RawFrame::Interpreted(guest, id) => (2, guest.0, id),
            RawFrame::Exit => (3, 0, 0),
            RawFrame::Labels(set) => (5, 0, set.0),
            RawFrame::Host(function) => (6, 0, function),
            RawFrame::Marker(marker) => (4, 0, marker as u32),
        };
        debug_assert!(
            u64::from(guest) << 32 < 1 << TAG_SHIFT,
            "a guest's id has 29 bits"
        );
        Self(tag << TAG_SHIFT | u64::from(guest) << 32 | u64::from(number))
    }
}

impl From<PackedFrame> for RawFrame {
    #[inline]
    fn from(PackedFrame(word): PackedFrame) -> Self {
        let guest = GuestId(((word % (1 << TAG_SHIFT)) >> 32) as u32);
        let number = word as u32;
        match word >> TAG_SHIFT {
            0 => Self::Native(guest, TextOffset(number)),
            1 => Self::Wasm(guest, FileOffset(number)),
            2 => Self::Interpreted(guest, number),
            3 => Self::Exit,
            5 => Self::Labels(LabelSet(number)),
            6 => Self::Host(number),
            _ => Self::Marker(Marker::ALL[number as usize]),
        }
    }
}
