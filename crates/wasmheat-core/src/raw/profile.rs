//! The tree of raw stacks.

use std::time::Instant;

use wasmheat_profile::internal::Pairs;

use super::frame::{PackedFrame, RawFrame};
use super::labels::LabelSet;
use super::timeline::{RawTimeline, Stamp};
use crate::guest::GuestId;

/// A stack of a [`RawProfile`]. It comes after the stack of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// The stack with no frames: the host, before it has called the guest.
    pub const ROOT: Self = Self(0);

    /// Every id, in order.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..).map(Self)
    }

    /// Its position in [`RawProfile::values`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A count (of samples or calls) and a weight (nanoseconds or fuel).
pub type Values = [u64; 2];

/// A tree of stacks. Its size follows the distinct stacks, not the number of samples.
#[derive(Clone)]
pub struct RawProfile {
    /// Every node but the root.
    nodes: Pairs<PackedFrame>,
    values: Vec<Values>,
    /// What was lost, cut or unknown.
    pub notes: Vec<String>,
    pub(crate) timeline: Option<RawTimeline>,
}

impl Default for RawProfile {
    fn default() -> Self {
        Self {
            nodes: Pairs::default(),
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

    /// The node for a call from `parent`, which is made if it is new.
    #[inline]
    pub fn child(&mut self, parent: NodeId, frame: impl Into<PackedFrame>) -> NodeId {
        debug_assert!(
            parent.index() < self.values.len(),
            "the node is of another tree"
        );
        let node = NodeId(self.nodes.intern(parent.0, frame.into()) + 1);
        if node.index() == self.values.len() {
            self.values.push(Values::default());
        }
        node
    }

    /// The node of a stack whose frames are given innermost first.
    pub fn stack(&mut self, labels: Option<LabelSet>, frames: &[RawFrame]) -> NodeId {
        let root = labels.map_or(NodeId::ROOT, |set| {
            self.child(NodeId::ROOT, RawFrame::Labels(set))
        });
        (frames.iter().rev()).fold(root, |parent, frame| self.child(parent, *frame))
    }

    /// Gives this tree every stack of `other`, without its values. Returns our node for each of its.
    pub(crate) fn add_nodes_of(&mut self, other: &Self) -> Vec<NodeId> {
        let mut ours = Vec::with_capacity(other.values.len());
        ours.push(NodeId::ROOT);
        for (number, (parent, frame)) in other.packed_nodes().enumerate() {
            let parent = ours[parent.index()];
            // A sampler's tree only grows, so its old nodes are found in place, with no search.
            let is_in_place =
                number < self.nodes.len() && self.nodes.get(number) == (parent.0, frame);
            ours.push(match is_in_place {
                true => NodeId(number as u32 + 1),
                false => self.child(parent, frame),
            });
        }
        ours
    }

    /// What has been added since an `earlier` state, with only the stacks that have any of it.
    /// With the time of that state, the result has its part of the timeline too.
    pub fn since(&self, earlier: &Self, time: Option<Instant>) -> Self {
        let mut in_earlier = vec![Some(NodeId::ROOT)];
        for (parent, frame) in self.packed_nodes() {
            let parent = in_earlier[parent.index()];
            in_earlier.push(parent.and_then(|parent| earlier.known_child(parent, frame)));
        }
        let added = self.values.iter().zip(in_earlier).map(|(now, node)| {
            let before = node.map_or(Values::default(), |node| earlier.values[node.index()]);
            [0, 1].map(|column| now[column].saturating_sub(before[column]))
        });
        let added: Vec<_> = added.collect();
        let mut is_needed: Vec<_> = added.iter().map(|it| *it != Values::default()).collect();
        for (position, (parent, _)) in self.packed_nodes().enumerate().rev() {
            is_needed[parent.index()] |= is_needed[position + 1];
        }

        let mut change = Self {
            notes: self.notes.clone(),
            ..Self::default()
        };
        change.add(NodeId::ROOT, added[0]);
        let mut copies = vec![NodeId::ROOT; self.values.len()];
        for (position, (parent, frame)) in (1..).zip(self.packed_nodes()) {
            if is_needed[position] {
                copies[position] = change.child(copies[parent.index()], frame);
                change.add(copies[position], added[position]);
            }
        }
        let mut unplaced = added;
        change.timeline = self.timeline.as_ref().zip(time).map(|(timeline, time)| {
            timeline.tail(time, |node, weight| {
                let [_, left] = &mut unplaced[node.index()];
                let weight = weight.min(*left);
                *left -= weight;
                (copies[node.index()], weight)
            })
        });
        change
    }

    /// Adds to a node what was measured just now, on this thread.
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

    /// Adds to a call from `parent`. Zeros make no node.
    pub fn add_child(&mut self, parent: NodeId, frame: RawFrame, values: Values) {
        if values != Values::default() {
            let node = self.child(parent, frame);
            self.add(node, values);
        }
    }

    /// Adds to a stack whose frames are given innermost first. Zeros make no node.
    pub fn add_stack(&mut self, frames: &[RawFrame], values: Values) {
        if values != Values::default() {
            let node = self.stack(None, frames);
            self.add(node, values);
        }
    }

    /// The caller and innermost frame of a node. `None` for the root.
    pub(crate) fn node(&self, node: NodeId) -> Option<(NodeId, RawFrame)> {
        let (parent, frame) = self.nodes.get(node.index().checked_sub(1)?);
        Some((NodeId(parent), frame.into()))
    }

    /// The node that `child` would give, if there is one already.
    pub(crate) fn known_child(&self, parent: NodeId, frame: PackedFrame) -> Option<NodeId> {
        Some(NodeId(self.nodes.find(parent.0, frame)? + 1))
    }

    /// The caller and innermost frame of every node but the root, in the order of their ids.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, RawFrame)> + '_ {
        self.packed_nodes()
            .map(|(parent, frame)| (parent, frame.into()))
    }

    fn packed_nodes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (NodeId, PackedFrame)> + ExactSizeIterator + '_ {
        let pairs = (0..self.nodes.len()).map(|number| self.nodes.get(number));
        pairs.map(|(parent, frame)| (NodeId(parent), frame))
    }

    /// The guest of every node that has one.
    pub fn guests(&self) -> impl Iterator<Item = GuestId> + '_ {
        self.nodes().filter_map(|(_, frame)| frame.guest())
    }

    /// Every node, with its values as a profile has them.
    pub(crate) fn signed_values(&self) -> impl Iterator<Item = (NodeId, [i64; 2])> {
        let signed = |values: &Values| values.map(|it| it.try_into().unwrap_or(i64::MAX));
        NodeId::all().zip(self.values.iter().map(signed))
    }

    /// How many stacks have a value.
    pub fn stack_count(&self) -> usize {
        self.values.iter().filter(|it| **it != [0, 0]).count()
    }

    /// The values of every node, in the order of their ids.
    pub fn values(&self) -> &[Values] {
        &self.values
    }
}
