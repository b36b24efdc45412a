//! The tree of stacks that one store's probes count into. The host grows it, an edge at a time.
//!
//! A node is a stack of call *sites*, of which a small program can have millions. So as the tree
//! fills up, new nodes first give up the line of their call, then the lines of all their callers,
//! and only then the callers themselves.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use wasmheat_core::raw::LabelSet;
use wasmheat_rewrite::probes::abi::{self, edge};

use super::ExactFactory;
use super::factory::Function;
use super::memory::Arena;

/// Beyond this much of the probe memory, new stacks are folded.
const MAX_BYTES: u32 = 256 << 20;
/// Recursion multiplies stacks without end, so only this many of them are spelled out.
const MAX_RECURSIVE_STACKS: usize = 10_000;
const MAX_RECURSIVE_DEPTH: u32 = 256;
const EDGES_PER_STACK: usize = 4;
/// Once the tree is a tenth full, this many nodes of one stack of functions keep their call's line.
const NODES_WITH_A_LINE: u32 = 8;

/// What a node hangs from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Link {
    Root,
    /// The root of the tasks that have these labels.
    Task(LabelSet),
    /// Stands for every stack that could not be kept.
    Folded,
    /// A node, and which of its calls.
    Call(u32, u32),
    /// A node, and any of its calls.
    AnyCall(u32),
    /// A [`FunctionStack`], whichever calls have led there.
    AnyPath(u32),
}

/// What the nodes have in common that differ only in the lines of their callers.
pub(super) struct FunctionStack {
    /// [`Link::AnyPath`], unless it is the outermost or the host's. The host is named by its call.
    pub link: Link,
    /// `None` for the host, where it has called back into the guest or has run a task.
    pub function: Option<Arc<Function>>,
    /// The function's id, or 0. Searching the callers then follows no pointers.
    id: u32,
    depth: u32,
    /// Whether some function is on it twice.
    is_recursive: bool,
    nodes: u32,
}

pub(super) struct Node {
    pub address: u32,
    pub link: Link,
    pub stack: u32,
}

pub(super) struct Edge {
    pub address: u32,
    pub slot: u32,
    pub node: u32,
    /// Whether it leads back to an outer call of the same function.
    pub folds_recursion: bool,
}

pub(super) struct Tree {
    /// In ascending order of address, so callers come first.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub stacks: Vec<FunctionStack>,
    pub slot_bytes: u32,
    /// The end of what has been handed out of the probe memory.
    pub top: u32,
    /// By link and function id, which is 0 for the host.
    children: HashMap<(Link, u32), u32, RandomState>,
    /// The same for the stacks of functions.
    stack_children: HashMap<(Link, u32), u32, RandomState>,
    recursive_stacks: usize,
    max_stacks: usize,
    max_depth: u32,
}

impl Tree {
    pub fn new(factory: &ExactFactory) -> Self {
        Self {
            nodes: Vec::new(),
            edges: Vec::new(),
            stacks: Vec::new(),
            slot_bytes: factory.measure().slot_bytes(),
            top: abi::HEAP.start,
            children: HashMap::default(),
            stack_children: HashMap::default(),
            recursive_stacks: 0,
            max_stacks: factory.common.max_stacks,
            max_depth: factory.common.max_depth as u32,
        }
    }

    /// `None` for the host.
    pub fn function(&self, node: &Node) -> Option<&Arc<Function>> {
        self.stacks[node.stack as usize].function.as_ref()
    }

    pub fn slot_address(&self, node: &Node, call: usize) -> u32 {
        node.address - (call as u32 + 1) * self.slot_bytes
    }

    /// Makes the edge for a call of `function` from `slot`, and returns its address.
    pub fn connect(
        &mut self,
        arena: &Arena,
        mut slot: u32,
        function: &Arc<Function>,
    ) -> Option<u32> {
        if self.edges.len() >= self.max_stacks.saturating_mul(EDGES_PER_STACK)
            || self.top >= MAX_BYTES
        {
            if arena.word(abi::IS_FULL) == 0 {
                log::debug!(
                    "a store's tree of stacks is full at {} edges, so further calls are folded",
                    self.edges.len()
                );
            }
            arena.set_word(abi::IS_FULL, 1);
            slot = abi::FOLDED_SLOT;
        }
        let (node, folds_recursion) = self.callee(self.callers_link(slot), function)?;
        let address = self.allocate(edge::BYTES)?;
        let bucket = abi::bucket(slot, function.id);
        arena.set_word(address + edge::FUNCTION, function.id);
        arena.set_word(address + edge::NODE, self.nodes[node as usize].address);
        arena.set_word(address + edge::SLOT, slot);
        arena.set_word(address + edge::NEXT, arena.word(bucket));
        arena.set_word(bucket, address);
        self.edges.push(Edge {
            address,
            slot,
            node,
            folds_recursion,
        });
        Some(address)
    }

    /// The slot for the calls that a host function makes, which was itself called from `slot`.
    pub fn callback_slot(&mut self, slot: u32) -> u32 {
        self.host_slot(self.link(slot))
    }

    /// The slot for the host's calls of the tasks that have these labels.
    pub fn task_slot(&mut self, labels: LabelSet) -> u32 {
        self.host_slot(Link::Task(labels))
    }

    fn host_slot(&mut self, link: Link) -> u32 {
        let node = match self.children.get(&(link, 0)) {
            Some(known) => Some(*known),
            None if self.has_room_under(link) && link != Link::Root => {
                self.add_node(link, None, false)
            }
            None => None,
        };
        match (node, link) {
            (Some(node), _) => self.slot_address(&self.nodes[node as usize], 0),
            (None, Link::Root) => abi::ROOT_SLOT,
            (None, _) => abi::FOLDED_SLOT,
        }
    }

    fn link(&self, slot: u32) -> Link {
        let owner = self.nodes.partition_point(|node| node.address <= slot);
        let call = self.nodes.get(owner).map(|node| {
            (
                (node.address - slot - 1) / self.slot_bytes,
                slots(self.function(node)),
            )
        });
        match call {
            _ if slot == abi::ROOT_SLOT => Link::Root,
            Some((call, slots)) if call < slots => Link::Call(owner as u32, call),
            _ => Link::Folded,
        }
    }

    /// The callee of a tail call takes its caller's place.
    fn callers_link(&self, slot: u32) -> Link {
        let link = self.link(slot);
        let Link::Call(owner, call) = link else {
            return link;
        };
        let owner = &self.nodes[owner as usize];
        let is_tail = (self.function(owner))
            .is_some_and(|function| function.layout.calls[call as usize].is_tail);
        if is_tail { owner.link } else { link }
    }

    /// The node for a call, and whether that is an outer call's.
    fn callee(&mut self, link: Link, function: &Arc<Function>) -> Option<(u32, bool)> {
        let kept = self.affordable(link, function.id);
        if let Some(known) = [link, kept]
            .iter()
            .find_map(|it| self.children.get(&(*it, function.id)))
        {
            return Some((*known, false));
        }
        let has_room = self.has_room_under(link);
        let depth = self.caller(link).map_or(0, |caller| caller.depth);
        let outer_call =
            std::iter::successors(Some(link), |link| self.outer_link(*link)).find(|link| {
                self.caller(*link)
                    .is_some_and(|caller| caller.id == function.id)
            });
        let may_recurse =
            has_room && self.recursive_stacks < MAX_RECURSIVE_STACKS && depth < MAX_RECURSIVE_DEPTH;
        match outer_call {
            Some(Link::Call(outer, _) | Link::AnyCall(outer)) if !may_recurse => {
                Some((outer, true))
            }
            Some(outer) if !may_recurse => {
                let (node, _) = self.callee(self.outer_link(outer)?, function)?;
                Some((node, true))
            }
            _ if has_room || link == Link::Folded => Some((
                self.add_node(kept, Some(function.clone()), outer_call.is_some())?,
                false,
            )),
            _ => self.callee(Link::Folded, function),
        }
    }

    /// As much of `link` as a new node for this function can keep.
    fn affordable(&self, link: Link, id: u32) -> Link {
        let is_full = |part: u32| {
            self.nodes.len() >= self.max_stacks / part as usize || self.top >= MAX_BYTES / part
        };
        let has_many_nodes = || {
            let stack = self.stack_children.get(&(self.without_lines(link), id));
            stack.is_some_and(|it| self.stacks[*it as usize].nodes >= NODES_WITH_A_LINE)
        };
        match link {
            // The host has no lines to give up.
            _ if self.caller(link).is_some_and(|caller| caller.id == 0) => link,
            _ if is_full(2) => self.without_lines(link),
            Link::Call(caller, _) if is_full(10) && has_many_nodes() => Link::AnyCall(caller),
            _ => link,
        }
    }

    fn without_lines(&self, link: Link) -> Link {
        match link {
            Link::Call(caller, _) | Link::AnyCall(caller) => {
                Link::AnyPath(self.nodes[caller as usize].stack)
            }
            _ => link,
        }
    }

    fn caller(&self, link: Link) -> Option<&FunctionStack> {
        match self.without_lines(link) {
            Link::AnyPath(stack) => Some(&self.stacks[stack as usize]),
            _ => None,
        }
    }

    /// What the caller itself hangs from.
    fn outer_link(&self, link: Link) -> Option<Link> {
        match link {
            Link::Call(caller, _) | Link::AnyCall(caller) => Some(self.nodes[caller as usize].link),
            _ => Some(self.caller(link)?.link),
        }
    }

    fn has_room_under(&self, link: Link) -> bool {
        let is_shallow = self
            .caller(link)
            .is_none_or(|caller| caller.depth < self.max_depth && caller.link != Link::Folded);
        is_shallow
            && link != Link::Folded
            && self.nodes.len() < self.max_stacks
            && self.top < MAX_BYTES
    }

    fn add_node(
        &mut self,
        link: Link,
        function: Option<Arc<Function>>,
        recurses: bool,
    ) -> Option<u32> {
        let counter_bytes = (function.as_ref()).map_or(0, |function| function.layout.counter_bytes);
        let slot_bytes = slots(function.as_ref()) * self.slot_bytes;
        let address = self.allocate(slot_bytes + counter_bytes)? + slot_bytes;

        let (caller, id) = (self.caller(link), function.as_ref().map_or(0, |it| it.id));
        let new = FunctionStack {
            link: if id == 0 {
                link
            } else {
                self.without_lines(link)
            },
            function,
            id,
            depth: caller.map_or(0, |caller| caller.depth) + 1,
            is_recursive: recurses || caller.is_some_and(|caller| caller.is_recursive),
            nodes: 0,
        };
        self.recursive_stacks += usize::from(new.is_recursive);
        let stack = *(self.stack_children.entry((new.link, id))).or_insert_with(|| {
            self.stacks.push(new);
            self.stacks.len() as u32 - 1
        });
        self.stacks[stack as usize].nodes += 1;

        let position = self.nodes.len() as u32;
        self.children.insert((link, id), position);
        self.nodes.push(Node {
            address,
            link,
            stack,
        });
        Some(position)
    }

    fn allocate(&mut self, bytes: u32) -> Option<u32> {
        let start = self.top;
        self.top = start
            .checked_add(bytes)
            .filter(|top| *top <= abi::HEAP.end)?;
        Some(start)
    }
}

/// The host has one, for all the calls that it makes.
fn slots(function: Option<&Arc<Function>>) -> u32 {
    function.map_or(1, |function| function.layout.calls.len() as u32)
}
