//! Sharing one local among several that are never live together.
//!
//! A baseline compiler gives each local a place in the frame, and zeroes it on every call.

use wasm_encoder::ValType;

use super::liveness::LocalSet;
use super::{ENTRY, Graph, Inst, Liveness, Local, Op};

impl Graph {
    /// Also drops the locals that are not used, and groups the rest by type.
    pub fn share_locals(&mut self) {
        self.drop_unused_locals();
        let count = self.locals.len();
        let (conflicts, partners) = self.conflicts();

        // For each shared local: its type, its members, and the locals that conflict with them.
        let mut groups: Vec<(ValType, LocalSet)> = Vec::new();
        let mut group_of = vec![usize::MAX; count];
        for local in 0..count {
            let fits = |&group: &usize| {
                groups.get(group).is_some_and(|(ty, excluded)| {
                    *ty == self.locals[local] && !excluded.contains(local as Local)
                })
            };
            let preferred = partners[local]
                .iter()
                .map(|&other| group_of[other as usize]);
            let found = preferred.chain(0..groups.len()).find(fits);
            let group = found
                .filter(|_| local >= self.parameters)
                .unwrap_or_else(|| {
                    groups.push((self.locals[local], LocalSet::new(count)));
                    groups.len() - 1
                });
            groups[group].1.unite(&conflicts[local]);
            group_of[local] = group;
        }

        let mut order: Vec<usize> = (0..groups.len()).collect();
        order[self.parameters..].sort_by_key(|&group| groups[group].0);
        let mut new_index = vec![0; groups.len()];
        (0..)
            .zip(&order)
            .for_each(|(index, &group)| new_index[group] = index);
        self.each_local(|local| *local = new_index[group_of[*local as usize]]);
        self.locals = order.into_iter().map(|group| groups[group].0).collect();
    }

    fn drop_unused_locals(&mut self) {
        let mut is_used = vec![false; self.locals.len()];
        is_used[..self.parameters].fill(true);
        self.each_local(|local| is_used[*local as usize] = true);
        let mut new_index = Vec::with_capacity(is_used.len());
        for (ty, is_used) in std::mem::take(&mut self.locals).into_iter().zip(is_used) {
            new_index.push(self.locals.len() as Local);
            self.locals.extend(is_used.then_some(ty));
        }
        self.each_local(|local| *local = new_index[*local as usize]);
    }

    fn each_local(&mut self, visit: impl FnMut(&mut Local)) {
        self.ops_mut().filter_map(Op::local_mut).for_each(visit);
    }

    /// For each local, those that it cannot share with, and those that it is copied to or from.
    fn conflicts(&self) -> (Vec<LocalSet>, Vec<Vec<Local>>) {
        let (count, liveness) = (self.locals.len(), Liveness::of(self));
        let mut conflicts = vec![LocalSet::new(count); count];
        let mut partners = vec![Vec::new(); count];
        // A call sets every parameter, and zeroes what is read before it is written.
        let at_entry = liveness.at_start(ENTRY);
        for local in at_entry.iter().chain(0..self.parameters as Local) {
            conflicts[local as usize].unite(at_entry);
        }
        for block in &self.blocks {
            let mut walk = liveness.walk(block);
            for (position, op) in block.ops().enumerate().rev() {
                if let Some(local) = op.written_local() {
                    conflicts[local as usize].unite(&walk.live);
                    if let [
                        ..,
                        Inst {
                            op: Op::Get(source),
                            ..
                        },
                    ] = block.insts[..position]
                    {
                        partners[local as usize].push(source);
                        partners[source as usize].push(local);
                    }
                }
                walk.step(op);
            }
        }
        for local in 0..count {
            for other in conflicts[local].clone().iter() {
                conflicts[other as usize].insert(local as Local);
            }
        }
        (conflicts, partners)
    }
}
