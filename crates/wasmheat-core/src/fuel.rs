//! Fuel by source line.
//!
//! Instructions that share a counter run equally often. Those that also share a line are joined at
//! the first of them, so a function that has no lines keeps one sum for each counter. That sum is
//! the count times their costs, and so can be parted again once lines are known.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use wasmheat_rewrite::probes::{Charge, DefaultCosts, Layout, Measure};
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::{Binary, FileOffset};

/// The charges, with those of one count and one source line joined at the first of them.
pub fn join_by_line(charges: &[Charge], symbolizer: &mut Symbolizer) -> Vec<Charge> {
    let mut joined: Vec<Charge> = Vec::new();
    let mut positions = HashMap::with_hasher(RandomState::default());
    for charge in charges {
        let line = symbolizer.line_key(FileOffset(charge.offset));
        let position = *(positions.entry((charge.count, line))).or_insert(joined.len());
        match joined.get_mut(position) {
            Some(first) => first.fuel += charge.fuel,
            None => joined.push(*charge),
        }
    }
    joined
}

/// How to part the sums of one function that was recorded without lines, at Wasmtime's own costs.
#[derive(Default)]
pub(crate) struct FuelSplit {
    /// By an offset, the charges of each counter whose sum lies there.
    sums: HashMap<u32, Vec<Vec<Charge>>, RandomState>,
}

impl FuelSplit {
    pub fn of(binary: &Binary, body: Range<FileOffset>, symbolizer: &mut Symbolizer) -> Self {
        let imports = (binary.module_at(body.start)).map_or(0, |it| it.imports.len() as u32);
        let bytes = body.start.0 as usize..body.end.0 as usize;
        let layout = Layout::read(binary.bytes(), bytes, imports, Measure::Fuel(&DefaultCosts));
        let mut counters: HashMap<_, Vec<_>, RandomState> = HashMap::default();
        for charge in join_by_line(&layout.unwrap_or_default().charges, symbolizer) {
            counters.entry(charge.count).or_default().push(charge);
        }
        let mut split = Self::default();
        for charges in counters.into_values() {
            split
                .sums
                .entry(charges[0].offset)
                .or_default()
                .push(charges);
        }
        split
    }

    /// Where the `fuel` at `offset` was burnt. `None` if that cannot be told: the costs were other
    /// ones, or the bytes of a bulk instruction are in the same sum.
    pub fn part(&self, offset: FileOffset, fuel: i64) -> Option<Vec<(FileOffset, i64)>> {
        match &self.sums.get(&offset.0)?[..] {
            counters if counters.iter().all(|charges| charges.len() == 1) => {
                Some(vec![(offset, fuel)])
            }
            [charges] => {
                let cost = charges.iter().map(|charge| charge.fuel as i64).sum::<i64>();
                let count = fuel
                    .checked_div(cost)
                    .filter(|count| count * cost == fuel)?;
                let part =
                    |charge: &Charge| (FileOffset(charge.offset), count * charge.fuel as i64);
                Some(charges.iter().map(part).collect())
            }
            _ => None,
        }
    }
}
