//! What a heap recording yields, with no names yet.

use std::sync::Arc;

use wasmheat_profile::ValueType;

use super::allocators::AllocatorList;
use super::analysis::Coverage;
use super::sampling::{Rate, UNIT};
use super::state::{AllocationSite, Totals};
use crate::code_map::FunctionKind;
use crate::guest::GuestMap;
use crate::raw::{NodeId, RawFrame, RawProfile};

pub(crate) const COLUMNS: usize = 6;
/// For each sample type, whether it can never fall.
pub(crate) const ONLY_GROWS: [bool; COLUMNS] = [true, true, false, false, false, true];
const SAMPLE_TYPES: [(&str, &str); COLUMNS] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
    ("peak_space", "bytes"),
    ("grown_space", "bytes"),
];

/// The samples of a heap recording.
pub struct RawHeap {
    pub(crate) stacks: RawProfile,
    pub(crate) samples: Vec<HeapSample>,
    pub(crate) rate: u64,
    pub(crate) memory_bytes: u64,
    pub(crate) stack_bytes: u64,
    pub(crate) notes: Vec<String>,
    /// The functions that no stack should end in.
    pub(crate) allocators: Arc<AllocatorList>,
    /// Which of [`SAMPLE_TYPES`] could be seen.
    is_seen: [bool; COLUMNS],
}

pub(crate) struct HeapSample {
    pub stack: NodeId,
    /// The sizes of its blocks are at most this, and more than half of it.
    pub size_limit: Option<u64>,
    pub objects: u64,
    /// The bytes by which memory grew with no known allocator at work.
    pub unexplained_growth: u64,
    /// One for each of [`SAMPLE_TYPES`], seen or not.
    pub values: [i64; COLUMNS],
}

impl RawHeap {
    /// Has only the sample types that `coverage` says could be seen.
    pub fn new(
        mut totals: Totals,
        coverage: Coverage,
        allocators: Arc<AllocatorList>,
        rate: Rate,
        guests: &GuestMap,
    ) -> Self {
        let allocations = coverage.sees_allocations;
        let in_use = allocations && !coverage.misses_frees;
        let is_seen = [allocations, allocations, in_use, in_use, in_use, true];
        let mut stacks = std::mem::take(&mut totals.stacks);
        let samples = totals.sites.iter().map(|(site, tally)| {
            let whole = |units: u64| units.saturating_add(UNIT / 2) / UNIT;
            let values = [
                whole(tally.allocated.objects),
                whole(tally.allocated.bytes),
                whole(tally.in_use.objects),
                whole(tally.in_use.bytes),
                whole(totals.bytes_at_peak(tally)),
                tally.grown,
            ];
            let is_unexplained = allocations && site.allocator.is_none();
            HeapSample {
                stack: with_allocator(&mut stacks, site, guests),
                size_limit: (site.size_class).map(|class| 1 << class.min(62)),
                objects: values[0],
                unexplained_growth: if is_unexplained { tally.grown } else { 0 },
                values: values.map(|value| value.try_into().unwrap_or(i64::MAX)),
            }
        });
        let samples = samples.collect();

        let mut notes = coverage.into_notes();
        if in_use && totals.reused > 0 {
            notes.push(format!(
                "blocks were handed out again with no free seen ({}), so less may be in use than is \
                 shown; the guest frees in some other way, or ran while it was not observed",
                totals.reused
            ));
        }
        if in_use && totals.untracked > 0 {
            notes.push(format!(
                "{} blocks do not count as in use, as there was already one for every 8 bytes of \
                 their memory",
                totals.untracked
            ));
        }
        if let (count @ 1.., bytes) = totals.refused {
            let times = if count == 1 { "time" } else { "times" };
            notes.push(format!(
                "memory.grow failed {count} {times}, last for {bytes} bytes"
            ));
        }
        Self {
            stacks,
            samples,
            rate: rate.0,
            memory_bytes: totals.memory_bytes,
            stack_bytes: totals.stack_bytes,
            notes,
            allocators,
            is_seen,
        }
    }

    /// How many samples it has.
    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }

    /// That of all its values.
    pub(crate) fn sum(&self) -> u128 {
        let values = self.samples.iter().flat_map(|sample| sample.values);
        values.map(|value| value as u128).sum()
    }

    pub(crate) fn sample_types(&self) -> Vec<ValueType> {
        let seen = self.seen(SAMPLE_TYPES);
        seen.map(|(name, unit)| ValueType::new(name, unit))
            .collect()
    }

    /// Of one thing for each of [`SAMPLE_TYPES`], those whose type could be seen.
    pub(crate) fn seen<T>(&self, columns: [T; COLUMNS]) -> impl Iterator<Item = T> {
        let columns = columns.into_iter().zip(self.is_seen);
        columns.filter_map(|(column, is_seen)| is_seen.then_some(column))
    }
}

/// A stack ends at the line that asked for memory. Where the host asked, it ends in the allocator.
fn with_allocator(stacks: &mut RawProfile, site: &AllocationSite, guests: &GuestMap) -> NodeId {
    let function_at = |guest, offset| guests.get(&guest)?.code.function_at(offset);
    let has_guest_caller = match stacks.node(site.stack) {
        Some((_, RawFrame::Native(guest, offset))) => {
            function_at(guest, offset).is_some_and(|it| it.kind != FunctionKind::Adapter)
        }
        None | Some((_, RawFrame::Labels(_) | RawFrame::Exit)) => false,
        Some(_) => true,
    };
    let entry = match site
        .allocator
        .filter(|_| !has_guest_caller)
        .map(RawFrame::from)
    {
        Some(RawFrame::Native(guest, offset)) => (function_at(guest, offset)
            .and_then(|it| it.body.as_ref()))
        .map(|body| RawFrame::Wasm(guest, body.start)),
        Some(entry @ RawFrame::Wasm(..)) => Some(entry),
        _ => None,
    };
    entry.map_or(site.stack, |entry| stacks.child(site.stack, entry))
}
