//! Adding up the heaps of standalone instances.

use std::collections::BTreeSet;
use std::sync::Arc;

use wasmheat_rewrite::probes::abi::record;
use wasmheat_rewrite::standalone::abi::{tally, totals};

use super::manifest::HeapManifest;
use crate::exact::{Image, Places, Tree};
use crate::guest::{GuestId, GuestMap};
use crate::heap::{AllocationSite, AllocatorList, Coverage, Rate, RawHeap, Totals};
use crate::raw::{Marker, RawFrame};

#[derive(Clone, Default)]
pub(super) struct Heaps {
    totals: Totals,
    coverage: Coverage,
    allocators: BTreeSet<String>,
    tripwires: BTreeSet<(GuestId, u32)>,
    /// How many instances have had a block in use.
    peaks: usize,
}

impl Heaps {
    pub fn add(&mut self, guest: GuestId, manifest: HeapManifest, tree: &Tree, image: &Image) {
        self.coverage.add_judged(
            manifest.sees_allocations,
            manifest.misses_frees,
            manifest.notes,
        );
        self.allocators.extend(manifest.allocators);
        self.peaks += usize::from(image.long(totals::PEAK) > 0);
        let sums = &mut self.totals;
        sums.guests.insert(guest);
        for (sum, address) in [
            (&mut sums.memory_bytes, totals::MEMORY_BYTES),
            (&mut sums.reused, totals::REUSED),
            (&mut sums.untracked, totals::UNTRACKED),
            (&mut sums.refused.0, totals::REFUSALS),
        ] {
            *sum = sum.saturating_add(image.long(address));
        }
        sums.stack_bytes = sums.stack_bytes.max(image.long(totals::STACK_BYTES));
        if image.long(totals::REFUSALS) > 0 {
            sums.refused.1 = image.long(totals::REFUSED_BYTES);
        }

        let mut places = Places::new(tree, None, true);
        let callers = Vec::from_iter(
            tree.nodes
                .iter()
                .map(|node| places.add(node, &mut sums.stacks)),
        );
        let frame =
            |node: u32, offset| Some(tree.function(&tree.nodes[node as usize])?.frame(offset));
        for &address in &tree.tallies {
            let [key, class] =
                [record::KEY, record::FUNCTION].map(|field| image.word(address + field));
            let size_class = (class < tally::GROWTH).then_some(class as u8);
            let site = match (tree.node_at(key), tree.slot_at(key)) {
                _ if class == tally::TRIPWIRE => {
                    self.tripwires.insert((guest, key));
                    continue;
                }
                (Some(allocator), _) => AllocationSite {
                    stack: callers[allocator as usize],
                    allocator: frame(allocator, None).map(Into::into),
                    size_class,
                },
                (None, Some((node, probe)))
                    if let Some(frame) = frame(node, Some(probe.offset)) =>
                {
                    AllocationSite {
                        stack: sums.stacks.child(callers[node as usize], frame),
                        allocator: None,
                        size_class,
                    }
                }
                _ => folded(sums),
            };
            sums.add_counted(site, values(image, address, class == tally::GROWTH));
        }
        let mut spare = values(image, totals::SPARE_TALLY, false);
        spare[5] = image.long(totals::SPARE_GROWTH);
        if spare != [0; 6] {
            let site = folded(sums);
            sums.add_counted(site, spare);
        }
    }

    pub fn finish(mut self, guests: &GuestMap) -> RawHeap {
        for (id, guest) in guests {
            let tripwires = self.tripwires.iter().filter(|(guest, _)| guest == id);
            (self.coverage).note_lasting_tripwires(&guest.wasm, tripwires.map(|(_, id)| *id));
        }
        let allocators = Arc::new(AllocatorList::new(&Vec::from_iter(self.allocators)));
        let mut raw = RawHeap::new(self.totals, self.coverage, allocators, Rate(0), guests);
        raw.notes.extend((self.peaks > 1).then(|| {
            format!(
                "the peaks of {} instances are added up, though each had its own time",
                self.peaks
            )
        }));
        raw
    }
}

fn folded(sums: &mut Totals) -> AllocationSite {
    AllocationSite {
        stack: sums.stacks.stack(None, &[RawFrame::Marker(Marker::Folded)]),
        allocator: None,
        size_class: None,
    }
}

/// The values of a tally, in the order of the heap's sample types.
fn values(image: &Image, tally: u32, is_growth: bool) -> [u64; 6] {
    let field = |offset| image.long(tally + offset);
    let has_changed_since_peak = field(tally::PEAK_NUMBER) == image.long(totals::PEAKS);
    let at_peak = if has_changed_since_peak {
        tally::PEAK_SPACE
    } else {
        tally::INUSE_SPACE
    };
    match is_growth {
        true => [0, 0, 0, 0, 0, field(tally::SPACE)],
        false => [
            field(tally::OBJECTS),
            field(tally::SPACE),
            field(tally::INUSE_OBJECTS),
            field(tally::INUSE_SPACE),
            field(at_peak),
            0,
        ],
    }
}
