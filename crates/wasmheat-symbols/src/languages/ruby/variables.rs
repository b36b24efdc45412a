//! Finding the two variables of Ruby that a walk starts from, with no symbols.
//!
//! The code loads them from fixed addresses. Of all such addresses, each is known by what it leads
//! to once Ruby runs.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;
use wasmheat_wasm::{Binary, CoreModule, read_body};
use wasmparser::Operator;

use super::capture::is_context;
use super::objects::Objects;
use crate::image::Read;

/// Ruby has a few thousand variables. The two are among those that are loaded most.
const MAX_CANDIDATES: usize = 4096;
/// The running context is loaded in hundreds of places.
const MAX_CONTEXT_CANDIDATES: usize = 64;

pub(super) struct Variables {
    /// Addresses, the one that is loaded in the most places first.
    candidates: Vec<u32>,
    /// Those of `ruby_current_ec` and of `ruby_global_symbols.ids`, or 0 until they are found.
    found: [AtomicU32; 2],
    searches: AtomicU32,
}

impl Variables {
    pub fn of(binary: &Binary, module: &CoreModule) -> Self {
        let mut loads = HashMap::<u32, u32, RandomState>::default();
        for body in &module.bodies {
            let (operators, mut constant) =
                (read_body(binary.bytes(), body).get_operators_reader(), None);
            for operator in operators.into_iter().flatten().map_while(Result::ok) {
                constant = match (operator, constant) {
                    (Operator::I32Const { value }, _) => Some(value as u32),
                    (Operator::I32Load { memarg }, Some(base)) => {
                        *loads
                            .entry(base.wrapping_add(memarg.offset as u32))
                            .or_default() += 1;
                        None
                    }
                    _ => None,
                };
            }
        }
        let mut candidates = Vec::from_iter(loads.keys().copied());
        candidates.sort_unstable_by_key(|address| (std::cmp::Reverse(loads[address]), *address));
        candidates.truncate(MAX_CANDIDATES);
        Self {
            candidates,
            found: Default::default(),
            searches: AtomicU32::new(0),
        }
    }

    pub fn fit_in(&self, memory: &[u8]) -> bool {
        (self.candidates.first()).is_some_and(|address| (*address as usize) < memory.len())
    }

    /// The running execution context, and the array of symbols. It neither allocates nor locks.
    pub fn read(&self, memory: &[u8]) -> Option<(u64, u64)> {
        let value = |address: u32| memory.field(address.into(), 0);
        let find = |found: &AtomicU32, most: usize, is_it: &dyn Fn(u64) -> bool| {
            if found.load(Relaxed) == 0 {
                self.searches.fetch_add(1, Relaxed);
                let mut candidates = self.candidates.iter().take(most);
                found.store(
                    *candidates.find(|it| value(**it).is_some_and(is_it))?,
                    Relaxed,
                );
            }
            value(found.load(Relaxed)).filter(|it| *it != 0)
        };
        let [context, symbols] = &self.found;
        let context = find(context, MAX_CONTEXT_CANDIDATES, &|it| {
            is_context(memory, it)
        })?;
        let has_plus = |symbols| Objects(memory).symbol(symbols, b'+'.into()) == Some(b"+");
        Some((context, find(symbols, MAX_CANDIDATES, &has_plus)?))
    }

    /// Whether they have been looked for in vain.
    pub fn are_missed(&self) -> bool {
        self.searches.load(Relaxed) > 0 && self.found.iter().any(|it| it.load(Relaxed) == 0)
    }
}
