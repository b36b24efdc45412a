//! What a recording has gathered in each stretch of time, in bounded memory.
//!
//! Collectors know nothing of this. Their totals are read now and then, and a slice is the difference
//! of two readings. When there are too many slices, neighbours are joined.

use std::time::{Duration, Instant};

use wasmheat_profile::internal::Pairs;

use crate::heap::{self, Levels};
use crate::raw::{NodeId, RawProfile};
use crate::resolve::{Key, RawSlice, Recorded};

const FIRST_INTERVAL: Duration = Duration::from_millis(5);
/// A reading can hold a guest up, so this many times as long passes before the next.
const PAUSE_FOR_EACH_READING: u32 = 100;
/// Except that one slow reading, such as the first of a large guest, must not leave a long gap.
const MAX_PAUSE_GROWTH: u32 = 2;
const MAX_SLICES: usize = 160;
/// In all slices together. A recording with more stacks than this has no history.
const MAX_PARTS: usize = 300_000;

/// What has been added to one of a series' keys.
type Part<const N: usize> = (u32, [i64; N]);

/// The readings of one recording.
#[derive(Clone)]
pub struct History {
    slices: Vec<(Duration, Option<Levels>)>,
    stacks: Series<2>,
    heap: Series<{ heap::COLUMNS }>,
    interval: Duration,
    /// The last pause between two readings.
    pause: Duration,
    /// When after the start the next reading is due.
    due: Duration,
    /// Whether a reading has had too many stacks. No more are made then.
    has_overflowed: bool,
}

/// The slices of one collector's totals.
#[derive(Clone, Default)]
struct Series<const N: usize> {
    /// A reading may number its nodes anew, so they are looked up here.
    tree: RawProfile,
    /// Numbers each [`Key`] that has had a value.
    keys: Pairs<Option<u64>>,
    /// By key, as last read.
    totals: Vec<[i64; N]>,
    slices: Vec<Vec<Part<N>>>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            slices: Vec::new(),
            stacks: Series::default(),
            heap: Series::default(),
            interval: FIRST_INTERVAL,
            pause: Duration::ZERO,
            due: FIRST_INTERVAL,
            has_overflowed: false,
        }
    }
}

impl History {
    /// How long to wait until the next reading. It grows with the recording.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Adds what `read` gives, if a reading is due at `now` after the start. Returns when after the
    /// start the next one is.
    pub fn add_if_due(
        &mut self,
        now: Duration,
        read: impl FnOnce() -> (Recorded, Option<Levels>),
    ) -> Duration {
        if self.has_overflowed {
            return now + Duration::from_secs(1);
        }
        if self.due <= now {
            let start = Instant::now();
            let (recorded, levels) = read();
            let wanted = PAUSE_FOR_EACH_READING * start.elapsed();
            self.add(now, &recorded, levels);
            self.pause = (wanted.min(MAX_PAUSE_GROWTH * self.pause)).max(self.interval);
            self.due = now + start.elapsed() + self.pause;
        }
        self.due
    }

    /// Ends a slice at `end` after the start, when `recorded` was all that had been gathered.
    pub fn add(&mut self, end: Duration, recorded: &Recorded, levels: Option<Levels>) {
        if self.overflows_with(recorded) {
            return;
        }
        self.read(end, recorded, levels);
        while self.slices.len() > MAX_SLICES
            || self.slices.len() > 1 && self.stacks.len() + self.heap.len() > MAX_PARTS
        {
            let pairs = self.slices.chunks(2).map(|pair| {
                let levels = pair.iter().filter_map(|(_, levels)| *levels);
                (pair[pair.len() - 1].0, levels.reduce(Levels::higher))
            });
            self.slices = pairs.collect();
            self.stacks.join_pairs();
            self.heap.join_pairs();
            self.interval = self.interval.max(end / self.slices.len() as u32);
        }
    }

    /// Adds the last slice, and gives `recorded` all of them.
    pub fn finish(mut self, end: Duration, recorded: &mut Recorded, levels: Option<Levels>) {
        if self.overflows_with(recorded) {
            let note = format!(
                "the profile has no strip of time, as it has more than {MAX_PARTS} stacks of lines"
            );
            return recorded
                .stacks
                .iter_mut()
                .for_each(|it| it.notes.push(note.clone()));
        }
        let [stack_nodes, heap_nodes] = self.read(end, recorded, levels);
        let stacks = self.stacks.finish(&stack_nodes, [true; 2]);
        let heap = self.heap.finish(&heap_nodes, heap::ONLY_GROWS);
        // A reading may have been made after the recording had ended, and before this call.
        let slices = (self.slices.into_iter()).map(|(read_at, levels)| (read_at.min(end), levels));
        let slices = slices.zip(stacks.zip(heap));
        recorded.history = Vec::from_iter(slices.map(|((end, levels), (stacks, heap))| RawSlice {
            end,
            levels,
            stacks,
            heap,
        }));
    }

    fn overflows_with(&mut self, recorded: &Recorded) -> bool {
        if recorded
            .stacks
            .as_ref()
            .is_some_and(|it| it.stack_count() > MAX_PARTS)
        {
            *self = Self {
                has_overflowed: true,
                ..Self::default()
            };
        }
        self.has_overflowed
    }

    /// For each series, its node for each node of `recorded`.
    fn read(
        &mut self,
        end: Duration,
        recorded: &Recorded,
        levels: Option<Levels>,
    ) -> [Vec<NodeId>; 2] {
        self.slices.push((end, levels));
        let none = RawProfile::default();
        let (stacks, heap) = (
            recorded.stacks.as_ref().unwrap_or(&none),
            recorded.heap.as_ref(),
        );
        let rows = stacks
            .signed_values()
            .map(|(node, values)| ((node, None), values));
        let samples = heap.iter().flat_map(|heap| &heap.samples);
        let samples = samples.map(|it| ((it.stack, it.size_limit), it.values));
        [
            self.stacks.read(stacks, rows),
            self.heap.read(heap.map_or(&none, |it| &it.stacks), samples),
        ]
    }
}

impl<const N: usize> Series<N> {
    fn len(&self) -> usize {
        self.slices.iter().map(Vec::len).sum()
    }

    /// Returns our node for each of `tree`.
    fn read(
        &mut self,
        tree: &RawProfile,
        rows: impl Iterator<Item = (Key, [i64; N])>,
    ) -> Vec<NodeId> {
        let nodes = self.tree.add_nodes_of(tree);
        let mut now = vec![[0; N]; self.totals.len()];
        for ((node, size), values) in rows.filter(|(_, values)| *values != [0; N]) {
            let key = self.keys.intern(nodes[node.index()].index() as u32, size);
            now.resize(self.keys.len(), [0; N]);
            add(&mut now[key as usize], values);
        }
        self.totals.resize(now.len(), [0; N]);
        let changes = (0..).zip(self.totals.iter_mut().zip(now));
        let changes = changes.filter(|(_, (before, now))| **before != *now);
        self.slices
            .push(Vec::from_iter(changes.map(|(key, (total, now))| {
                let before = std::mem::replace(total, now);
                (
                    key,
                    std::array::from_fn(|at| now[at].saturating_sub(before[at])),
                )
            })));
        nodes
    }

    fn join_pairs(&mut self) {
        let pairs = self.slices.chunks(2).map(|pair| {
            let mut parts = pair.concat();
            parts.sort_by_key(|(key, _)| *key);
            parts.dedup_by(|(key, values), (kept, sums)| {
                let is_same = key == kept;
                if is_same {
                    add(sums, *values);
                }
                is_same
            });
            parts.shrink_to_fit();
            parts
        });
        self.slices = pairs.collect();
    }

    /// The slices, by the nodes of the last reading, for each of which `nodes` has ours.
    ///
    /// A reading of a running guest can hold a cost that a later one puts elsewhere. In a column that
    /// `only_grows`, such a cost is taken back from the slices that had it.
    fn finish(
        mut self,
        nodes: &[NodeId],
        only_grows: [bool; N],
    ) -> impl Iterator<Item = Vec<(Key, [i64; N])>> {
        let mut debts = vec![[0_i64; N]; self.totals.len()];
        for (key, values) in self.slices.iter_mut().rev().flatten() {
            for column in (0..N).filter(|column| only_grows[*column]) {
                let debt = &mut debts[*key as usize][column];
                let net = values[column].saturating_add(*debt);
                (values[column], *debt) = (net.max(0), net.min(0));
            }
        }
        let mut theirs = vec![None; self.tree.values().len()];
        for (node, ours) in NodeId::all().zip(nodes) {
            theirs[ours.index()] = Some(node);
        }
        self.slices.into_iter().map(move |parts| {
            let parts = parts.into_iter().filter_map(|(key, values)| {
                let (node, size) = self.keys.get(key as usize);
                Some(((theirs[node as usize]?, size), values))
            });
            parts.collect()
        })
    }
}

fn add<const N: usize>(sums: &mut [i64; N], values: [i64; N]) {
    (sums.iter_mut().zip(values)).for_each(|(sum, value)| *sum = sum.saturating_add(value));
}

#[cfg(test)]
mod tests {
    use wasmheat_wasm::FileOffset;

    use super::*;
    use crate::guest::GuestId;
    use crate::raw::RawFrame;

    #[test]
    fn a_slice_has_what_each_stack_gained_however_a_reading_numbers_its_nodes() {
        let frames = |offsets: &[u32]| {
            Vec::from_iter((offsets.iter()).map(|at| RawFrame::Wasm(GuestId(0), FileOffset(*at))))
        };
        let reading = |stacks: &[(&[u32], u64)]| {
            let mut raw = RawProfile::default();
            (stacks.iter()).for_each(|(stack, total)| raw.add_stack(&frames(stack), [0, *total]));
            Recorded::from(raw)
        };
        // Both stacks end in the same frame, which is the second node of each reading.
        let (left, right): (&[u32], &[u32]) = (&[9, 1], &[9, 2]);
        let (mut history, second) = (History::default(), Duration::from_secs(1));
        history.add(second, &reading(&[(left, 1)]), None);
        history.add(2 * second, &reading(&[(left, 3), (right, 10)]), None);
        let mut last = reading(&[(right, 40), (left, 7)]);
        history.finish(3 * second, &mut last, None);

        let mut tree = last.stacks.unwrap();
        let gains = [left, right].map(|stack| {
            let node = tree.stack(None, &frames(stack));
            Vec::from_iter(last.history.iter().map(|slice| {
                let parts = slice.stacks.iter().filter(|(key, _)| key.0 == node);
                parts.map(|(_, [_, weight])| weight).sum::<i64>()
            }))
        });
        assert_eq!(gains, [[1, 2, 4], [0, 10, 30]]);
    }

    #[test]
    fn too_many_stacks_end_the_readings_and_a_note_says_so() {
        let (mut history, mut stacks) = (History::default(), RawProfile::default());
        for offset in 0..=MAX_PARTS as u32 {
            stacks.add_stack(&[RawFrame::Wasm(GuestId(0), FileOffset(offset))], [1, 1]);
        }
        let (mut recorded, second) = (Recorded::from(stacks), Duration::from_secs(1));
        history.add(second, &recorded, None);
        history.add_if_due(9 * second, || panic!("it has read again"));
        history.finish(10 * second, &mut recorded, None);
        assert!(recorded.history.is_empty());
        assert!(recorded.stacks.unwrap().notes[0].contains("no strip of time"));
    }
}
