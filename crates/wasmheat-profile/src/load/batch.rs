//! Samples whose stacks are spelled out, waiting to be put into a tree.

use crate::limits::check_memory;
use crate::{Error, LabelsId, LocationId};

/// Stacks and values of about this many bytes are sorted together.
const MAX_BYTES: usize = 128 << 20;
/// Stacks that come in the tree's order gain nothing from that, and are better kept in the cache.
const MAX_ORDERED_BYTES: usize = 256 << 10;
/// Stacks are compared this far ahead. One that differs sooner makes the rest of that work vain.
const MAX_SHARED: usize = 16;

/// In a large tree, each frame of a stack that is looked up on its own waits for memory. So many
/// stacks are sorted first, and each frame that they share is looked up once, in the tree's order.
#[derive(Default)]
pub(super) struct Batch {
    /// Of all samples, each outermost first.
    locations: Vec<LocationId>,
    samples: Vec<Pending>,
    labels: Vec<LabelsId>,
    values: Vec<i64>,
    /// How many of the locations only repeat the callers of the sample before.
    repeated: usize,
}

#[derive(Clone, Copy)]
struct Pending {
    /// The next location plus 1, or 0 at the end of the stack.
    key: u32,
    sample: u32,
    /// The locations that are still to be visited.
    next: u32,
    end: u32,
}

/// What takes the frames and samples of a batch, each after its caller.
pub(super) trait Visitor {
    /// What is known of a stack. The default stands above the roots.
    type Stack: Copy + Default;

    fn frame(&mut self, caller: Self::Stack, location: LocationId) -> Result<Self::Stack, Error>;

    fn sample(&mut self, stack: Self::Stack, labels: LabelsId, values: &[i64])
    -> Result<(), Error>;
}

impl Batch {
    #[inline]
    pub fn add(
        &mut self,
        locations: &[LocationId],
        labels: LabelsId,
        values: &[i64],
    ) -> Result<(), Error> {
        let previous = self.samples.last().map_or(0, |it| it.next as usize);
        self.repeated += shared_length(&self.locations[previous..], locations);
        let pending = Pending {
            key: 0,
            sample: self.samples.len() as u32,
            next: self.locations.len() as u32,
            end: (self.locations.len() + locations.len()) as u32,
        };
        append(&mut self.samples, &[pending])?;
        append(&mut self.locations, locations)?;
        append(&mut self.labels, &[labels])?;
        append(&mut self.values, values)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let bytes = size_of_val(&*self.locations)
            + size_of_val(&*self.samples)
            + size_of_val(&*self.values);
        let is_ordered = self.repeated > self.locations.len() / 8 * 7;
        bytes
            > if is_ordered {
                MAX_ORDERED_BYTES
            } else {
                MAX_BYTES
            }
    }

    /// Leaves the batch empty.
    pub fn drain<V: Visitor>(&mut self, visitor: &mut V) -> Result<(), Error> {
        let Some(columns) = self.values.len().checked_div(self.samples.len()) else {
            return Ok(());
        };
        // Sorting takes room too.
        check_memory(size_of_val(&*self.samples))?;
        // Each is some samples that share `caller`, and have been sorted by what follows it.
        let mut open = vec![(0..self.samples.len(), V::Stack::default())];
        sort(&mut self.samples, &self.locations);
        while let Some((range, caller)) = open.pop() {
            let first = self.samples[range.start];
            let siblings = self.samples[range.clone()].iter();
            let end = range.start + siblings.take_while(|it| it.key == first.key).count();
            open.extend((end < range.end).then_some((end..range.end, caller)));
            let group = &mut self.samples[range.start..end];
            if first.key == 0 {
                for sample in group.iter().map(|it| it.sample as usize) {
                    let values = &self.values[sample * columns..][..columns];
                    visitor.sample(caller, self.labels[sample], values)?;
                }
                continue;
            }
            let rest = |it: &Pending| &self.locations[it.next as usize..it.end as usize];
            let mut shared = &rest(&first)[..rest(&first).len().min(MAX_SHARED)];
            for other in &group[1..] {
                if shared.len() == 1 {
                    break;
                }
                shared = &shared[..shared_length(shared, rest(other))];
            }
            let stack = (shared.iter()).try_fold(caller, |stack, at| visitor.frame(stack, *at))?;
            (group.iter_mut()).for_each(|it| it.next += shared.len() as u32);
            sort(group, &self.locations);
            open.push((range.start..end, stack));
        }
        self.locations.clear();
        self.samples.clear();
        self.labels.clear();
        self.values.clear();
        self.repeated = 0;
        Ok(())
    }
}

#[inline]
fn shared_length(a: &[LocationId], b: &[LocationId]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Samples of one key keep their order, in which their locations also lie in memory.
fn sort(samples: &mut [Pending], locations: &[LocationId]) {
    for it in &mut *samples {
        let rest = &locations[it.next as usize..it.end as usize];
        it.key = rest.first().map_or(0, |location| location.0 + 1);
    }
    samples.sort_by_key(|it| it.key);
}

#[inline]
fn append<T: Copy>(list: &mut Vec<T>, more: &[T]) -> Result<(), Error> {
    (list.try_reserve(more.len())).map_err(|_| Error::OutOfMemory)?;
    list.extend_from_slice(more);
    Ok(())
}
