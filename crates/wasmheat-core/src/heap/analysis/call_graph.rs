//! The direct calls between the functions of one core module.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use wasmheat_rewrite::heap::{Constants, ScannedFunction};

/// Indices of functions.
pub(super) type Functions = BTreeSet<u32>;

/// Empty if the module's code has not been read.
#[derive(Default)]
pub(super) struct CallGraph {
    functions: Vec<ScannedFunction>,
    /// For each function, those with a call of it that returns.
    callers: Vec<Vec<u32>>,
}

impl CallGraph {
    pub fn new(functions: Vec<ScannedFunction>) -> Self {
        let mut callers = vec![Vec::new(); functions.len()];
        for (caller, function) in (0..).zip(&functions) {
            for call in &function.calls {
                let callee = call.callee as usize;
                if call.returns && callers[callee].last() != Some(&caller) {
                    callers[callee].push(caller);
                }
            }
        }
        Self { functions, callers }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &ScannedFunction)> {
        (0..).zip(&self.functions)
    }

    /// What the constants in the calls of some functions reveal.
    ///
    /// A block can be a constant on a path that is never taken, as an empty vector's is. So only a
    /// parameter that is one in most calls counts as nonzero.
    pub fn constants(&self, of: &Functions) -> BTreeMap<u32, Constants> {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for call in self.functions.iter().flat_map(|it| &it.calls) {
            if of.contains(&call.callee) {
                calls.entry(call.callee).or_default().push(call.constants);
            }
        }
        let together = |calls: Vec<Constants>| {
            let is_usual = |bit: &u8| {
                2 * calls.iter().filter(|it| it.nonzero & bit != 0).count() > calls.len()
            };
            Constants {
                nonzero: (0..u8::BITS).map(|it| 1 << it).filter(is_usual).sum(),
                not_power_of_two: calls.iter().fold(0, |all, it| all | it.not_power_of_two),
            }
        };
        (calls
            .into_iter()
            .map(|(callee, calls)| (callee, together(calls))))
        .collect()
    }

    /// Calls that do not return are left out, as a panic leads to most of a program.
    pub fn callees(&self, function: u32) -> impl Iterator<Item = u32> {
        let function = self.functions.get(function as usize).into_iter();
        let calls = function.flat_map(|it| &it.calls);
        calls.filter(|call| call.returns).map(|call| call.callee)
    }

    pub fn callers(&self, function: u32) -> impl Iterator<Item = u32> {
        let callers = self.callers.get(function as usize);
        callers.into_iter().flatten().copied()
    }

    /// `roots`, and what they lead to by way of functions that it `may_enter`.
    pub fn reachable(&self, roots: &Functions, may_enter: impl Fn(u32) -> bool) -> Functions {
        search(roots, |it| self.callees(it), may_enter)
    }

    /// `targets`, and what leads to them by way of functions that it `may_enter`.
    pub fn leading_to(&self, targets: &Functions, may_enter: impl Fn(u32) -> bool) -> Functions {
        search(targets, |it| self.callers(it), may_enter)
    }

    /// `roots`, and the functions that only run on their behalf.
    pub fn owned_by(&self, roots: &Functions) -> Functions {
        let reachable = self.reachable(roots, |_| true);
        let others = self.iter().map(|(index, _)| index);
        let others = others.filter(|it| !reachable.contains(it)).collect();
        &reachable - &self.reachable(&others, |it| !roots.contains(&it))
    }
}

impl Index<u32> for CallGraph {
    type Output = ScannedFunction;

    fn index(&self, function: u32) -> &ScannedFunction {
        &self.functions[function as usize]
    }
}

fn search<I: Iterator<Item = u32>>(
    start: &Functions,
    neighbours: impl Fn(u32) -> I,
    may_enter: impl Fn(u32) -> bool,
) -> Functions {
    let (mut found, mut open) = (start.clone(), Vec::from_iter(start.iter().copied()));
    while let Some(function) = open.pop() {
        open.extend(neighbours(function).filter(|next| may_enter(*next) && found.insert(*next)));
    }
    found
}
