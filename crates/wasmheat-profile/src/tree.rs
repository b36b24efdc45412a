//! A profile's stacks with their inlined functions spelled out, and merged as a view needs them.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::pairs::Pairs;
use crate::{Frame, Profile, StackId};

const NONE: u32 = u32::MAX;

/// A tree of frames, in which siblings with equal keys are one node.
///
/// Nodes are numbered from 0, each after its parent.
#[derive(Clone, Debug)]
pub struct CallTree<Key> {
    keys: Vec<Key>,
    /// Each node's parent and key.
    nodes: Pairs,
    node_of_stack: Vec<u32>,
    columns: usize,
    own: Vec<i64>,
}

/// One step of [`CallTree::walk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Before this node's children.
    Enter(usize),
    /// After them.
    Leave(usize),
}

impl<Key: Hash + Eq> CallTree<Key> {
    /// Gathers every sample of `profile`, whatever its labels.
    pub fn new<'a>(profile: &'a Profile, mut key: impl FnMut(Frame<'a>) -> Key) -> Self {
        let mut keys = IndexSet::with_hasher(RandomState::default());
        let mut location_keys = Vec::new();
        let mut starts = vec![0];
        for (_, location) in profile.locations() {
            let frames = profile.frames(location);
            location_keys.extend(frames.map(|frame| keys.insert_full(key(frame)).0 as u32));
            starts.push(location_keys.len());
        }

        let mut nodes = Pairs::default();
        let mut node_of_stack: Vec<u32> = Vec::with_capacity(profile.stacks().len());
        for (_, stack) in profile.stacks() {
            let caller = stack.caller.map(|caller| node_of_stack[caller.index()]);
            let location = stack.location.index();
            let frames = location_keys[starts[location]..starts[location + 1]].iter();
            let node = frames.fold(caller, |parent, key| Some(nodes.intern_child(parent, *key)));
            node_of_stack.push(node.expect("each location has a line"));
        }

        let columns = profile.sample_types().len();
        let mut own = vec![0_i64; nodes.len() * columns];
        for sample in profile.samples() {
            let sums = &mut own[node_of_stack[sample.stack.index()] as usize * columns..];
            for (sum, value) in sums.iter_mut().zip(sample.values) {
                *sum = sum.saturating_add(*value);
            }
        }
        Self {
            keys: keys.into_iter().collect(),
            nodes,
            node_of_stack,
            columns,
            own,
        }
    }
}

impl<Key> CallTree<Key> {
    /// How many nodes there are.
    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The distinct keys.
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// The position of a node's key in [`keys`](Self::keys).
    pub fn key_of(&self, node: usize) -> usize {
        self.nodes.child(node).1 as usize
    }

    /// `None` at a root.
    pub fn parent(&self, node: usize) -> Option<usize> {
        self.nodes.child(node).0.map(|parent| parent as usize)
    }

    /// The values of the samples that end at a node, one for each sample type.
    pub fn own(&self, node: usize) -> &[i64] {
        &self.own[node * self.columns..][..self.columns]
    }

    /// For each node, the sum of `value` over it and all beneath it.
    pub fn sums(&self, value: impl Fn(&[i64]) -> i64) -> Vec<i64> {
        let mut sums: Vec<_> = self.own.chunks_exact(self.columns).map(value).collect();
        for node in (0..sums.len()).rev() {
            if let Some(parent) = self.parent(node) {
                sums[parent] = sums[parent].saturating_add(sums[node]);
            }
        }
        sums
    }

    /// Goes through the tree depth first, and through siblings in the order of their `rank`.
    ///
    /// A node without a rank is left out, with all beneath it.
    pub fn walk<Rank: Ord>(
        &self,
        rank: impl Fn(usize) -> Option<Rank>,
    ) -> impl Iterator<Item = Step> {
        let roots = self.nodes.len();
        let mut first_child = vec![NONE; roots + 1];
        let mut next_sibling = vec![NONE; roots];
        for node in (0..roots).rev() {
            let parent = self.parent(node).unwrap_or(roots);
            next_sibling[node] = std::mem::replace(&mut first_child[parent], node as u32);
        }
        let mut siblings = Vec::new();
        let mut open = move |parent: usize, pending: &mut Vec<Step>| {
            let mut child = first_child[parent];
            while child != NONE {
                siblings.extend(rank(child as usize).map(|rank| (rank, child as usize)));
                child = next_sibling[child as usize];
            }
            siblings.sort_unstable();
            pending.extend(siblings.drain(..).rev().map(|(_, node)| Step::Enter(node)));
        };
        let mut pending = Vec::new();
        open(roots, &mut pending);
        std::iter::from_fn(move || {
            let step = pending.pop()?;
            if let Step::Enter(node) = step {
                pending.push(Step::Leave(node));
                open(node, &mut pending);
            }
            Some(step)
        })
    }

    pub(crate) fn node_of(&self, stack: StackId) -> usize {
        self.node_of_stack[stack.index()] as usize
    }
}
