//! What collectors record: stacks of numbers, with no names yet.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use wasmheat_symbols::FileOffset;

use crate::guest::TextOffset;
use crate::guests::GuestId;
use crate::labels::LabelSet;
use crate::timeline::{RawTimeline, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RawFrame {
    /// A byte of the machine instruction that was running, or of the call.
    #[cfg_attr(not(signal_sampler), allow(dead_code))]
    Native(GuestId, TextOffset),
    /// An instruction of the original wasm.
    Wasm(GuestId, FileOffset),
    /// A frame that the guest's language has given this number.
    Interpreted(GuestId, u32),
    /// The root of all stacks that have these labels.
    Labels(LabelSet),
    /// The host or the engine, called by the frame before.
    Exit,
    Marker(Marker),
}

impl RawFrame {
    pub fn guest(self) -> Option<GuestId> {
        match self {
            Self::Native(guest, _) | Self::Wasm(guest, _) | Self::Interpreted(guest, _) => {
                Some(guest)
            }
            Self::Labels(_) | Self::Exit | Self::Marker(_) => None,
        }
    }
}

/// A frame that stands for something other than a function of the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(not(signal_sampler), allow(dead_code))]
pub(crate) enum Marker {
    Lost,
    Truncated,
    Broken,
    Unregistered,
    Adapter,
    Unsampled,
    Suspended,
    Folded,
    Instantiation,
    HeapProbes,
    FailedWalk,
}

impl Marker {
    pub const ALL: [Self; 11] = [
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
    ];
}

/// A [`RawFrame`] in one word, which compares and hashes in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PackedFrame(u64);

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
            RawFrame::Marker(marker) => (4, 0, marker as u32),
        };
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
            _ => Self::Marker(Marker::ALL[number as usize]),
        }
    }
}

/// A stack of a [`RawProfile`]. It comes after the stack of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(u32);

impl NodeId {
    /// The stack with no frames: the host, before it has called the guest.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A count (of samples or calls) and a weight (nanoseconds or fuel).
pub(crate) type Values = [u64; 2];

/// A tree of stacks. Its size follows the distinct stacks, not the number of samples.
#[derive(Clone)]
pub(crate) struct RawProfile {
    /// Every node but the root.
    nodes: IndexSet<(NodeId, PackedFrame), RandomState>,
    values: Vec<Values>,
    pub notes: Vec<String>,
    pub timeline: Option<RawTimeline>,
}

impl Default for RawProfile {
    fn default() -> Self {
        Self {
            nodes: IndexSet::default(),
            values: vec![Values::default()],
            notes: Vec::new(),
            timeline: None,
        }
    }
}

impl RawProfile {
    /// For a sampler that starts now.
    pub fn new(has_timeline: bool) -> Self {
        Self {
            timeline: has_timeline.then(RawTimeline::starting_now),
            ..Self::default()
        }
    }

    #[inline]
    pub fn child(&mut self, parent: NodeId, frame: impl Into<PackedFrame>) -> NodeId {
        let (position, is_new) = self.nodes.insert_full((parent, frame.into()));
        if is_new {
            self.values.push(Values::default());
        }
        NodeId(position as u32 + 1)
    }

    /// The node of a stack whose frames are given innermost first.
    pub fn stack(&mut self, frames: &[RawFrame]) -> NodeId {
        self.labelled_stack(None, frames)
    }

    pub fn labelled_stack(&mut self, labels: Option<LabelSet>, frames: &[RawFrame]) -> NodeId {
        let root = labels.map_or(NodeId::ROOT, |set| {
            self.child(NodeId::ROOT, RawFrame::Labels(set))
        });
        (frames.iter().rev()).fold(root, |parent, frame| self.child(parent, *frame))
    }

    /// What has been added since an `earlier` state, with only the stacks that have any of it.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut in_earlier = vec![Some(NodeId::ROOT)];
        for (parent, frame) in &self.nodes {
            let parent = in_earlier[parent.index()];
            in_earlier.push(parent.and_then(|parent| earlier.known_child(parent, *frame)));
        }
        let added = self.values.iter().zip(in_earlier).map(|(now, node)| {
            let before = node.map_or(Values::default(), |node| earlier.values[node.index()]);
            [0, 1].map(|column| now[column].saturating_sub(before[column]))
        });
        let added: Vec<_> = added.collect();
        let mut is_needed: Vec<_> = added.iter().map(|it| *it != Values::default()).collect();
        for (position, (parent, _)) in self.nodes.iter().enumerate().rev() {
            is_needed[parent.index()] |= is_needed[position + 1];
        }

        let mut change = Self {
            notes: self.notes.clone(),
            ..Self::default()
        };
        change.add(NodeId::ROOT, added[0]);
        let mut copies = vec![NodeId::ROOT; self.values.len()];
        for (position, (parent, frame)) in (1..).zip(&self.nodes) {
            if is_needed[position] {
                copies[position] = change.child(copies[parent.index()], *frame);
                change.add(copies[position], added[position]);
            }
        }
        change
    }

    pub fn add(&mut self, node: NodeId, values: Values) {
        self.add_at(None, node, values);
    }

    /// For a sample that was taken earlier, or on another thread.
    pub fn add_at(&mut self, stamp: Option<Stamp>, node: NodeId, values: Values) {
        if let Some(timeline) = &mut self.timeline {
            timeline.add(stamp, node, values[1]);
        }
        for (sum, value) in self.values[node.index()].iter_mut().zip(values) {
            *sum = sum.saturating_add(value);
        }
    }

    pub fn add_child(&mut self, parent: NodeId, frame: RawFrame, values: Values) {
        if values != Values::default() {
            let node = self.child(parent, frame);
            self.add(node, values);
        }
    }

    pub fn add_stack(&mut self, frames: &[RawFrame], values: Values) {
        if values != Values::default() {
            let node = self.stack(frames);
            self.add(node, values);
        }
    }

    /// The caller and innermost frame of a node. `None` for the root.
    pub fn node(&self, node: NodeId) -> Option<(NodeId, RawFrame)> {
        let (parent, frame) = *self.nodes.get_index(node.index().checked_sub(1)?)?;
        Some((parent, frame.into()))
    }

    /// The node that `child` would give, if there is one already.
    pub fn known_child(&self, parent: NodeId, frame: PackedFrame) -> Option<NodeId> {
        Some(NodeId(
            self.nodes.get_index_of(&(parent, frame))? as u32 + 1,
        ))
    }

    /// The caller and innermost frame of every node but the root, in the order of their ids.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, RawFrame)> + '_ {
        (self.nodes.iter()).map(|(parent, frame)| (*parent, (*frame).into()))
    }

    /// The guest of every node that has one.
    pub fn guests(&self) -> impl Iterator<Item = GuestId> + '_ {
        self.nodes().filter_map(|(_, frame)| frame.guest())
    }

    /// The values of every node, in the order of their ids.
    pub fn values(&self) -> &[Values] {
        &self.values
    }
}
