//! Where the nodes of a tree lie among raw stacks.

use wasmheat_rewrite::probes::{Call, Target};

use super::function::Kind;
use super::tree::{FunctionStack, Link, Node, Owner, Tree};
use crate::raw::{LabelSet, Marker, NodeId, RawFrame, RawProfile};

pub(crate) struct Places<'a> {
    tree: &'a Tree,
    labels: Option<LabelSet>,
    /// Whether a callee under an import was called back by the host. In a store, the host has a
    /// node of its own for that, and such a callee is another module's.
    is_standalone: bool,
    /// For each node so far, the raw stack of its caller.
    callers: Vec<NodeId>,
    /// For each stack of functions that has been needed, its raw stack without lines.
    paths: Vec<Option<NodeId>>,
}

impl<'a> Places<'a> {
    pub fn new(tree: &'a Tree, labels: Option<LabelSet>, is_standalone: bool) -> Self {
        Self {
            tree,
            labels,
            is_standalone,
            callers: Vec::with_capacity(tree.nodes.len()),
            paths: vec![None; tree.stacks.len()],
        }
    }

    /// The raw stack that a node's own frames go under. Nodes must come in their order.
    pub fn add(&mut self, node: &Node, raw: &mut RawProfile) -> NodeId {
        // Outermost first, so that `place` never has to recurse.
        let (mut missing, mut link) = (Vec::new(), node.link);
        while let Link::AnyPath(stack) = link
            && self.paths[stack as usize].is_none()
        {
            missing.push(stack as usize);
            link = self.tree.stacks[stack as usize].link;
        }
        for position in missing.into_iter().rev() {
            let stack = &self.tree.stacks[position];
            let caller = self.place(stack.link, raw);
            self.paths[position] = Some(self.call(caller, stack, None, raw));
        }
        let caller = self.place(node.link, raw);
        self.callers.push(caller);
        caller
    }

    fn place(&self, link: Link, raw: &mut RawProfile) -> NodeId {
        let (owner, call) = match link {
            Link::Root => return raw.stack(self.labels, &[]),
            Link::Folded => return raw.stack(self.labels, &[RawFrame::Marker(Marker::Folded)]),
            Link::Task(labels) => return raw.stack(Some(labels), &[]),
            Link::AnyPath(stack) => return self.paths[stack as usize].expect("`add` has made it"),
            Link::Call(owner, call) => (owner as usize, call),
            Link::AnyCall(owner) => (owner as usize, None),
        };
        let stack = &self.tree.stacks[self.tree.nodes[owner].stack as usize];
        self.call(self.callers[owner], stack, call, raw)
    }

    /// Under `caller`, the frame of one of the calls that the innermost function of `stack` makes.
    /// If it is not known which, that is the function's entry.
    fn call(
        &self,
        caller: NodeId,
        stack: &FunctionStack,
        call: Option<Call>,
        raw: &mut RawProfile,
    ) -> NodeId {
        let frame = match &stack.owner {
            Owner::Host if matches!(stack.link, Link::Task(_)) => return caller,
            Owner::Function(it) if matches!(it.kind, Kind::Body { .. }) => {
                it.frame(call.map(|call| call.offset))
            }
            Owner::Host | Owner::Function(_) => RawFrame::Exit,
            Owner::Unknown => RawFrame::Marker(Marker::Unregistered),
        };
        let site = raw.child(caller, frame);
        match self.is_standalone && call.is_some_and(|call| call.target == Target::Import) {
            true => raw.child(site, RawFrame::Exit),
            false => site,
        }
    }
}
