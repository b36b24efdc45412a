//! The dominators of a directed graph, by the algorithm of Lengauer and Tarjan.
//!
//! petgraph would not do: its algorithm takes quadratic time on a long chain of functions that all
//! call one helper.

/// Each node that node 0 leads to, with its immediate dominator, which comes earlier. Node 0 is left out.
pub(super) fn immediate(successors: &[Vec<usize>]) -> Vec<(usize, usize)> {
    // From here on, a node goes by its position in a depth-first search.
    let (mut nodes, mut parents) = (Vec::new(), Vec::new());
    let (mut positions, mut pending) = (vec![None; successors.len()], vec![(0, 0)]);
    let mut predecessors: Vec<Vec<usize>> = Vec::new();
    while let Some((node, from)) = pending.pop() {
        let position = *positions[node].get_or_insert(nodes.len());
        if position == nodes.len() {
            nodes.push(node);
            parents.push(from);
            predecessors.push(Vec::new());
            pending.extend(successors[node].iter().map(|next| (*next, position)));
        }
        predecessors[position].push(from);
    }

    let mut forest = Forest {
        ancestors: vec![None; nodes.len()],
        best: (0..nodes.len()).collect(),
        semidominators: (0..nodes.len()).collect(),
    };
    let (mut dominators, mut waiting) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for node in (1..nodes.len()).rev() {
        for &predecessor in &predecessors[node] {
            let best = forest.best_above(predecessor);
            forest.semidominators[node] =
                forest.semidominators[node].min(forest.semidominators[best]);
        }
        let parent = parents[node];
        waiting[forest.semidominators[node]].push(node);
        forest.ancestors[node] = Some(parent);
        for other in std::mem::take(&mut waiting[parent]) {
            let best = forest.best_above(other);
            let is_deferred = forest.semidominators[best] < forest.semidominators[other];
            dominators[other] = if is_deferred { best } else { parent };
        }
    }
    for node in 1..nodes.len() {
        if dominators[node] != forest.semidominators[node] {
            dominators[node] = dominators[dominators[node]];
        }
    }
    (1..nodes.len())
        .map(|node| (nodes[node], nodes[dominators[node]]))
        .collect()
}

/// The part of the search's tree that has been handled.
struct Forest {
    ancestors: Vec<Option<usize>>,
    /// Of the nodes from each up to its ancestor, that with the earliest semidominator.
    best: Vec<usize>,
    semidominators: Vec<usize>,
}

impl Forest {
    /// The best node on the way to the root of its tree, which it shortens for the next time.
    fn best_above(&mut self, node: usize) -> usize {
        let (mut path, mut below) = (Vec::new(), node);
        while let Some(above) = self.ancestors[below].filter(|it| self.ancestors[*it].is_some()) {
            path.push((std::mem::replace(&mut below, above), above));
        }
        for (below, above) in path.into_iter().rev() {
            if self.semidominators[self.best[above]] < self.semidominators[self.best[below]] {
                self.best[below] = self.best[above];
            }
            self.ancestors[below] = self.ancestors[above];
        }
        self.best[node]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    fn reached_without(successors: &[Vec<usize>], removed: usize) -> BTreeSet<usize> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![0]);
        while let Some(node) = pending.pop() {
            if node != removed && reached.insert(node) {
                pending.extend(&successors[node]);
            }
        }
        reached
    }

    #[test]
    fn a_node_dominates_just_what_is_lost_without_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let count = random.usize(1..16);
            let mut edges =
                |_| Vec::from_iter((0..random.usize(..4)).map(|_| random.usize(..count)));
            let graph = Vec::from_iter((0..count).map(&mut edges));
            let (all, parents) = (
                reached_without(&graph, count),
                BTreeMap::from_iter(immediate(&graph)),
            );
            for removed in 0..count {
                let above = |node| std::iter::successors(Some(node), |it| parents.get(it).copied());
                let dominated = all
                    .iter()
                    .copied()
                    .filter(|it| above(*it).any(|it| it == removed));
                let lost = &all - &reached_without(&graph, removed);
                assert_eq!(BTreeSet::from_iter(dominated), lost, "{graph:?}");
            }
        }
    }
}
