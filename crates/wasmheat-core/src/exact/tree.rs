//! The records of an image, checked against the functions that they name.

use std::sync::Arc;

use wasmheat_rewrite::probes::abi::{self, kind, record};
use wasmheat_rewrite::probes::{Call, Counts, Target};
use wasmheat_rewrite::standalone::abi::tally;

use super::function::{Function, Functions, Kind};
use super::image::Image;
use crate::raw::LabelSet;

/// What a node hangs from. Nodes and stacks are given by their positions.
#[derive(Clone, Copy)]
pub(crate) enum Link {
    Root,
    /// The root of the tasks that have these labels.
    Task(LabelSet),
    /// Stands for every stack that could not be kept, or that lies within an allocator.
    Folded,
    /// A node, and the offset of one of its calls. That of the host has none.
    Call(u32, Option<Call>),
    /// A node, and any of its calls.
    AnyCall(u32),
    /// A [`FunctionStack`], whichever calls have led there.
    AnyPath(u32),
}

/// Whose code a frame is.
#[derive(Clone)]
pub(crate) enum Owner {
    /// The host's, where it has called back into the guest or has run a task.
    Host,
    Function(Arc<Function>),
    /// That of a module of another profiler, or of one that has been removed.
    Unknown,
}

/// What the nodes have in common that differ only in the lines of their callers.
pub(super) struct FunctionStack {
    address: u32,
    pub link: Link,
    pub owner: Owner,
}

pub(crate) struct Node {
    pub address: u32,
    pub(super) link: Link,
    pub(super) stack: u32,
}

pub(super) struct Edge {
    pub address: u32,
    pub slot: u32,
    pub node: u32,
    /// Whether it leads back to an outer call of the same function.
    pub folds_recursion: bool,
}

/// Each list is in ascending order of address, so callers come first.
#[derive(Default)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    pub(super) edges: Vec<Edge>,
    pub(super) stacks: Vec<FunctionStack>,
    /// The addresses of the heap's tallies.
    pub tallies: Vec<u32>,
    /// False if it ends at a record that makes no sense, as one may that is just being written.
    pub is_whole: bool,
}

impl Tree {
    /// Only a store has nodes of the host and of tasks, and may have unknown functions.
    pub fn read(image: &Image, functions: Functions<'_>, is_of_store: bool) -> Self {
        let (mut tree, mut address) = (Self::default(), abi::HEAP.start);
        while address < image.end() {
            let bytes = image.word(address + record::BYTES);
            let fits = bytes.is_multiple_of(8)
                && (record::HEADER_BYTES..=image.end() - address).contains(&bytes);
            if !fits || tree.add(image, address, functions, is_of_store).is_none() {
                return tree;
            }
            address += bytes;
        }
        tree.is_whole = true;
        tree
    }

    fn add(
        &mut self,
        image: &Image,
        address: u32,
        functions: Functions<'_>,
        is_of_store: bool,
    ) -> Option<()> {
        let field = |offset| image.word(address + offset);
        let link = || self.link(field(record::KEY), field(record::CALLER), is_of_store);
        match field(record::KIND) as u8 {
            kind::EDGE => self.edges.push(Edge {
                address,
                slot: field(record::KEY),
                node: self.node_at(field(record::TARGET))?,
                folds_recursion: field(record::FLAG) as u8 != 0,
            }),
            kind::STACK => {
                let owner = match field(record::FUNCTION) {
                    abi::HOST => Owner::Host,
                    id => functions(id).map_or(Owner::Unknown, Owner::Function),
                };
                let link = link().filter(|_| is_of_store || matches!(owner, Owner::Function(_)))?;
                self.stacks.push(FunctionStack {
                    address,
                    link,
                    owner,
                });
            }
            kind::NODE => {
                let (link, stack) = (link()?, self.stack_at(field(record::TARGET))?);
                let owner = &mut self.stacks[stack as usize].owner;
                if matches!(owner, Owner::Function(it) if it.layout.bytes != field(record::BYTES)) {
                    *owner = is_of_store.then_some(Owner::Unknown)?;
                }
                self.nodes.push(Node {
                    address,
                    link,
                    stack,
                });
            }
            kind::TALLY if field(record::BYTES) == tally::BYTES => self.tallies.push(address),
            kind::SCRATCH => {}
            _ => return None,
        }
        Some(())
    }

    fn link(&self, key: u32, caller: u32, is_of_store: bool) -> Option<Link> {
        Some(match key {
            abi::ROOT_SLOT => Link::Root,
            abi::FOLDED_SLOT | abi::NESTED_SLOT => Link::Folded,
            _ if caller == 0 => Link::Task(LabelSet::of_number(
                abi::task_of(key).filter(|_| is_of_store)?,
            )),
            _ if key != caller => {
                let node = self.node_at(caller)?;
                Link::Call(node, self.call_of(node, key))
            }
            _ => (self.node_at(caller).map(Link::AnyCall))
                .or_else(|| self.stack_at(caller).map(Link::AnyPath))?,
        })
    }

    pub fn node_at(&self, address: u32) -> Option<u32> {
        Some(
            self.nodes
                .binary_search_by_key(&address, |it| it.address)
                .ok()? as u32,
        )
    }

    fn stack_at(&self, address: u32) -> Option<u32> {
        Some(
            self.stacks
                .binary_search_by_key(&address, |it| it.address)
                .ok()? as u32,
        )
    }

    /// The node that has a slot, and the call that the slot is for.
    pub fn slot_at(&self, slot: u32) -> Option<(u32, Call)> {
        let node = self
            .nodes
            .partition_point(|it| it.address <= slot)
            .checked_sub(1)? as u32;
        Some((node, self.call_of(node, slot)?))
    }

    fn call_of(&self, node: u32, slot: u32) -> Option<Call> {
        let node = &self.nodes[node as usize];
        self.function(node)?
            .call_at(slot.checked_sub(node.address)?)
    }

    pub fn function(&self, node: &Node) -> Option<&Function> {
        match &self.stacks[node.stack as usize].owner {
            Owner::Function(function) => Some(function),
            Owner::Host | Owner::Unknown => None,
        }
    }

    /// For each node, how often it was entered.
    pub(super) fn entries(&self, counter: impl Fn(u32) -> u64) -> Vec<u64> {
        let mut entries = vec![0_u64; self.nodes.len()];
        for edge in &self.edges {
            let sum = &mut entries[edge.node as usize];
            *sum = sum.saturating_add(counter(edge.address + record::CALLS));
        }
        entries
    }

    /// A standalone guest that is left by a trap, an exception or a tail call leaves its site behind. The
    /// host's next call then seems to come from there. This moves the nodes that may be such calls
    /// to the root, and returns how many calls they had.
    pub fn detach_stray_calls(&mut self, image: &Image) -> u64 {
        let calls = |edge: &Edge| image.long(edge.address + record::CALLS);
        let entries = self.entries(|address| image.long(address));
        let mut edges = Vec::from_iter(&self.edges);
        edges.sort_by_key(|edge| edge.slot);
        let (mut is_stray, mut stray_calls) = (vec![false; self.nodes.len()], 0_u64);
        let mut counts_of = None;
        for edges in edges.chunk_by(|a, b| a.slot == b.slot) {
            let Some((caller, call)) = self.slot_at(edges[0].slot) else {
                continue;
            };
            let node = &self.nodes[caller as usize];
            let [made, returned] = match self.function(node).filter(|_| call.target.may_be_host()) {
                Some(function) => {
                    // Slots come in their order, so each node's counts are worked out once.
                    counts_of.take_if(|(known, _)| *known != caller);
                    let (_, counts) = counts_of.get_or_insert_with(|| {
                        let read = move |offset| image.long(node.address + offset);
                        (
                            caller,
                            Counts::new(&function.layout, entries[caller as usize], read),
                        )
                    });
                    [call.count, call.returns].map(|count| counts.get(count))
                }
                None => [0; 2],
            };
            let entered = edges
                .iter()
                .copied()
                .map(calls)
                .fold(0, u64::saturating_add);
            for edge in edges {
                let callee = &self.nodes[edge.node as usize];
                let Some(&Kind::Body {
                    index, is_exported, ..
                }) = self.function(callee).map(|it| &it.kind)
                else {
                    continue;
                };
                let is_foreign = match call.target {
                    Target::Defined(target) => target != index,
                    Target::Import => returned < made,
                    Target::Dynamic => made < entered && is_exported,
                    Target::Leaf(_) | Target::HeapProbe => true,
                };
                let key = |node: &Node| image.word(node.address + record::KEY);
                let takes_its_callers_place = call.is_tail && key(callee) == key(node);
                let is_misplaced = match call.target {
                    _ if !takes_its_callers_place => key(callee) == edge.slot,
                    Target::Import => false,
                    _ => key(node) != abi::ROOT_SLOT,
                };
                if is_foreign && is_misplaced {
                    is_stray[edge.node as usize] = true;
                    stray_calls = stray_calls.saturating_add(calls(edge));
                } else if takes_its_callers_place && is_stray[caller as usize] {
                    is_stray[edge.node as usize] = true;
                }
            }
        }
        drop(counts_of);
        for (node, _) in self
            .nodes
            .iter_mut()
            .zip(is_stray)
            .filter(|(_, is_stray)| *is_stray)
        {
            node.link = Link::Root;
        }
        stray_calls
    }
}
