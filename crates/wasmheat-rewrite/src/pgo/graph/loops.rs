//! The loops of a graph, and an order of its blocks in which they can be written out.

use super::{ENTRY, Graph, Id};

pub(in crate::pgo) struct Loops {
    /// The reachable blocks, each before those that it leads to except over a loop's back edge.
    pub order: Vec<Id>,
    /// For each block, its position in `order`.
    rank: Vec<usize>,
    /// For each block, the header of the innermost loop that holds it, and is not its own.
    parent: Vec<Option<Id>>,
    pub is_header: Vec<bool>,
}

impl Loops {
    pub fn of(graph: &Graph) -> Self {
        let count = graph.blocks.len();
        let mut loops = Self {
            order: reverse_postorder(graph),
            rank: vec![0; count],
            parent: vec![None; count],
            is_header: vec![false; count],
        };
        let mut predecessors = vec![Vec::new(); count];
        for (rank, &id) in loops.order.iter().enumerate() {
            loops.rank[id] = rank;
            (graph.blocks[id].successors()).for_each(|target| predecessors[target].push(id));
        }
        // Inner loops come first, and each then stands for all its blocks.
        let mut outermost: Vec<Id> = (0..count).collect();
        for &header in loops.order.iter().rev() {
            let mut pending = predecessors[header].clone();
            pending.retain(|&source| loops.is_back_edge(source, header));
            loops.is_header[header] = !pending.is_empty();
            while let Some(mut id) = pending.pop() {
                while outermost[id] != id {
                    outermost[id] = outermost[outermost[id]];
                    id = outermost[id];
                }
                if id != header {
                    (outermost[id], loops.parent[id]) = (header, Some(header));
                    pending.extend(&predecessors[id]);
                }
            }
        }
        loops
    }

    fn is_back_edge(&self, source: Id, target: Id) -> bool {
        self.rank[target] <= self.rank[source]
    }

    /// An order in which only back edges lead backwards, each loop is in one piece, and a block
    /// is followed by its likeliest successor where that can be. With it, for each header, the
    /// position after its loop.
    pub(super) fn layout(&self, graph: &Graph) -> (Vec<Id>, Vec<usize>) {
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
            let catches = block.catches.iter().map(|catch| (catch.target, -1.0));
            let edges = block.edges.iter().map(|edge| (edge.target, edge.count));
            let mut successors: Vec<_> = catches.chain(edges).collect();
            successors.sort_by(|a, b| a.1.total_cmp(&b.1));
            for (target, _) in successors {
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

fn reverse_postorder(graph: &Graph) -> Vec<Id> {
    let mut is_seen = vec![false; graph.blocks.len()];
    is_seen[ENTRY] = true;
    let (mut order, mut path) = (Vec::new(), vec![(ENTRY, graph.blocks[ENTRY].successors())]);
    while let Some((id, successors)) = path.last_mut() {
        match successors.find(|&target| !is_seen[target]) {
            Some(target) => {
                is_seen[target] = true;
                path.push((target, graph.blocks[target].successors()));
            }
            None => {
                order.push(*id);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
