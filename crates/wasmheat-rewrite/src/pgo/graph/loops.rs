//! The loops of a graph, and an order of its blocks in which they can be written out.
//!
//! This is Havlak's algorithm. A loop's header is the first of its blocks that a depth-first search
//! reaches, taking the edges of each block in order. In a reducible graph it is the only way in.
//!
//! A legacy handler counts as a loop of the blocks that lead to its `rethrow`, as they too must be
//! written in one piece.

use super::{ENTRY, Exit, Graph, Id};

pub(in crate::pgo) struct Loops {
    /// The reachable blocks, each before those that it leads to except over a loop's back edge.
    pub order: Vec<Id>,
    /// For each block, its position in `order`.
    rank: Vec<usize>,
    /// For each block, the header of the innermost loop that holds it, and is not its own.
    pub parent: Vec<Option<Id>>,
    pub is_header: Vec<bool>,
}

/// Which successor of a block is to follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pgo) enum Order {
    /// The one that did in the original, as far as that is known.
    Original,
    /// The hot path then takes no branch.
    LikelyFirst,
    /// The hot path then falls into the block where both meet again, and saves a jump.
    LikelyLast,
}

impl Loops {
    pub fn of(graph: &Graph) -> Self {
        Self::within(graph, usize::MAX).expect("no graph has so many blocks")
    }

    /// `None` if they nest more than `max_depth` deep.
    pub fn within(graph: &Graph, max_depth: usize) -> Option<Self> {
        let count = graph.blocks.len();
        let (order, discovered) = search(graph);
        let mut loops = Self {
            order,
            rank: vec![0; count],
            parent: vec![None; count],
            is_header: vec![false; count],
        };
        let mut predecessors = vec![Vec::new(); count];
        for (rank, &id) in loops.order.iter().enumerate() {
            loops.rank[id] = rank;
            (graph.blocks[id].successors()).for_each(|target| predecessors[target].push(id));
            if let Exit::Rethrow(handler) = graph.blocks[id].exit {
                predecessors[handler].push(id);
            }
        }
        // Inner loops come first, and each then stands for all its blocks.
        let (mut outermost, mut height) = (Vec::from_iter(0..count), vec![0; count]);
        for &header in loops.order.iter().rev() {
            let mut pending = predecessors[header].clone();
            pending.retain(|&source| loops.is_back_edge(source, header));
            loops.is_header[header] = !pending.is_empty();
            while let Some(mut id) = pending.pop() {
                while outermost[id] != id {
                    outermost[id] = outermost[outermost[id]];
                    id = outermost[id];
                }
                if discovered[id] < discovered[header] || loops.rank[id] < loops.rank[header] {
                    // This is a way into the loop's side, from a block that an outer loop may hold.
                    predecessors[header].push(id);
                } else if id != header {
                    (outermost[id], loops.parent[id]) = (header, Some(header));
                    height[header] = height[header].max(height[id] + 1);
                    pending.extend(&predecessors[id]);
                }
            }
            if height[header] > max_depth {
                return None;
            }
        }
        Some(loops)
    }

    pub fn is_back_edge(&self, source: Id, target: Id) -> bool {
        self.rank[target] <= self.rank[source]
    }

    /// The headers of the loops that hold a block, the innermost first. That may be its own.
    pub fn around(&self, id: Id) -> impl Iterator<Item = Id> {
        let innermost = self.is_header[id].then_some(id).or(self.parent[id]);
        std::iter::successors(innermost, |&header| self.parent[header])
    }

    /// An order in which only back edges lead backwards, and each loop is in one piece. With it,
    /// for each header, the position after its loop.
    pub(super) fn layout(&self, graph: &Graph, order: Order) -> (Vec<Id>, Vec<usize>) {
        let count = graph.blocks.len();
        let forward = |id: Id| {
            let successors = graph.blocks[id].successors();
            successors.filter(move |&target| !self.is_back_edge(id, target))
        };
        let mut waiting = vec![0_u32; count];
        (self.order.iter().flat_map(|&id| forward(id))).for_each(|target| waiting[target] += 1);

        // The blocks that can be placed, under the header of their loop or else under the entry.
        let mut ready = vec![Vec::new(); count];
        ready[ENTRY].push(ENTRY);
        let (mut layout, mut ends, mut open) = (Vec::new(), vec![0; count], vec![ENTRY]);
        while let Some(&level) = open.last() {
            let Some(id) = ready[level].pop() else {
                ends[level] = layout.len();
                open.pop();
                continue;
            };
            layout.push(id);
            open.extend(self.is_header[id].then_some(id));
            let block = &graph.blocks[id];
            let mut edges = block.edges.clone();
            match order {
                Order::Original => {}
                Order::LikelyFirst => edges.sort_by(|a, b| a.count.total_cmp(&b.count)),
                Order::LikelyLast => edges.sort_by(|a, b| b.count.total_cmp(&a.count)),
            }
            let handlers = block.catches.iter().map(|catch| catch.target);
            for target in handlers.chain(edges.iter().map(|edge| edge.target)) {
                if !self.is_back_edge(id, target) {
                    waiting[target] -= 1;
                    if waiting[target] == 0 {
                        ready[self.parent[target].unwrap_or(ENTRY)].push(target);
                    }
                }
            }
        }
        (layout, ends)
    }
}

/// The blocks in reverse postorder, and for each block how many were found before it.
fn search(graph: &Graph) -> (Vec<Id>, Vec<usize>) {
    let (mut discovered, mut found) = (vec![usize::MAX; graph.blocks.len()], 0);
    discovered[ENTRY] = found;
    let (mut order, mut path) = (Vec::new(), vec![(ENTRY, graph.blocks[ENTRY].successors())]);
    while let Some((id, successors)) = path.last_mut() {
        match successors.find(|&target| discovered[target] == usize::MAX) {
            Some(target) => {
                found += 1;
                discovered[target] = found;
                path.push((target, graph.blocks[target].successors()));
            }
            None => {
                order.push(*id);
                path.pop();
            }
        }
    }
    order.reverse();
    (order, discovered)
}
