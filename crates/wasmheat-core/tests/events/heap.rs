//! Allocations, frees and growth, against sums that can be made by hand.

use std::sync::Arc;

use wasmheat_core::event::Event;
use wasmheat_core::heap::{
    Accounts, AllocatorList, Coverage, HeapAnalysis, HeapState, LastStack, MemoryKey, Rate,
    RawHeap, TrackedBlocks,
};
use wasmheat_core::raw::{LabelSets, PackedFrame, RawFrame};
use wasmheat_core::resolve::{Options, Recorded, resolve};
use wasmheat_profile::Profile;

use crate::support::*;

const FIRST: MemoryKey = (1, 0);
const SECOND: MemoryKey = (2, 0);

struct Heap {
    state: HeapState,
    tracked: Box<TrackedBlocks>,
    last: LastStack,
}

impl Heap {
    fn new(max_stacks: usize) -> Self {
        let mut state = HeapState::new(1, Rate(0), max_stacks);
        state.measure(FIRST, 1 << 16);
        state.measure(SECOND, 1 << 16);
        Self {
            state,
            tracked: TrackedBlocks::new(),
            last: LastStack::default(),
        }
    }

    fn allocate(&mut self, callers: &[RawFrame], size: u64, block: (MemoryKey, u64)) {
        let frames = [&[MALLOC], callers].concat();
        let frames = Vec::from_iter(frames.into_iter().map(PackedFrame::from));
        let site = self.state.site(&frames, None, &mut self.last);
        (self.state).allocate(site, size, Some(block), &self.tracked);
    }

    fn free(&mut self, (memory, address): (MemoryKey, u64)) {
        self.state.free(memory, address, &self.tracked);
    }

    fn profile(&self) -> Profile {
        let (guests, allocators) = (guests(), Arc::new(AllocatorList::new(&[])));
        let wasm = &guests[&ID].wasm;
        let (analysis, _) = HeapAnalysis::of(wasm, &allocators, Accounts::Exact).unwrap();
        let coverage = Coverage::of(&[(ID, wasm, &analysis)], None, &allocators);
        let totals = self.state.totals.clone();
        let recorded = Recorded {
            heap: Some(RawHeap::new(totals, coverage, allocators, Rate(0), &guests)),
            ..Recorded::default()
        };
        let options = Options {
            event: Event::Heap,
            ..Options::default()
        };
        resolve(&recorded, &guests, &LabelSets::default(), &options)
    }
}

#[test]
fn a_spike_is_in_the_peak_and_a_leak_is_in_use() {
    let mut heap = Heap::new(100);
    heap.allocate(&[PARSE_FIRST], 10, (FIRST, 16));
    heap.allocate(&[PARSE_SECOND], 500, (FIRST, 1024));
    heap.free((FIRST, 1024));
    heap.allocate(&[PARSE_FIRST], 20, (FIRST, 32));
    let profile = heap.profile();
    assert_eq!(
        column(&profile, "alloc_objects"),
        ["parse:8 2", "parse:9 1"]
    );
    assert_eq!(
        column(&profile, "alloc_space"),
        ["parse:8 30", "parse:9 500"]
    );
    assert_eq!(column(&profile, "inuse_space"), ["parse:8 30"]);
    assert_eq!(
        column(&profile, "peak_space"),
        ["parse:8 10", "parse:9 500"]
    );
}

#[test]
fn each_memory_has_its_own_addresses_and_takes_its_blocks_with_it() {
    let mut heap = Heap::new(100);
    heap.allocate(&[PARSE_FIRST], 1, (FIRST, 16));
    heap.allocate(&[PARSE_FIRST], 2, (SECOND, 16));
    heap.allocate(&[PARSE_FIRST], 4, (SECOND, 32));
    heap.free((FIRST, 32));
    assert_eq!(column(&heap.profile(), "inuse_space"), ["parse:8 7"]);
    heap.state.forget_memory(SECOND, &heap.tracked);
    assert_eq!(column(&heap.profile(), "inuse_space"), ["parse:8 1"]);
    assert!(heap.tracked.may_hold(16) && !heap.tracked.may_hold(32));
}

#[test]
fn a_block_that_is_handed_out_twice_counts_once_and_gets_a_note() {
    let mut heap = Heap::new(100);
    heap.allocate(&[PARSE_FIRST], 8, (FIRST, 16));
    heap.allocate(&[PARSE_SECOND], 9, (FIRST, 16));
    let profile = heap.profile();
    assert_eq!(column(&profile, "inuse_space"), ["parse:9 9"]);
    assert!(has_note(&profile, "handed out again with no free seen"));
}

#[test]
fn stacks_beyond_the_limit_keep_their_innermost_line() {
    let mut heap = Heap::new(1);
    heap.allocate(&[PARSE_FIRST, MAIN_CALLS_PARSE], 1, (FIRST, 16));
    heap.allocate(&[PARSE_SECOND, MAIN_CALLS_PARSE], 2, (FIRST, 32));
    let profile = heap.profile();
    assert_eq!(
        column(&profile, "alloc_space"),
        ["[folded];parse:9 2", "main:5;parse:8 1"]
    );
    assert!(has_note(&profile, "1 of 2 allocations came after"));
}

#[test]
fn what_the_host_allocates_lies_in_the_allocator() {
    let mut heap = Heap::new(100);
    heap.allocate(&[], 5, (FIRST, 16));
    assert_eq!(column(&heap.profile(), "alloc_space"), ["malloc:10 5"]);
}
