//! When each sample was taken. Unlike the rest of a recording, this grows with its length.

use std::thread::ThreadId;
use std::time::Instant;

use indexmap::IndexSet;
use wasmheat_profile::{Moment, StackId, Timeline};

use super::profile::NodeId;

/// When and where a sample was taken.
pub type Stamp = (Instant, Thread);

/// Tells threads apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Thread {
    /// One of our process.
    Own(ThreadId),
    /// One of another process, by the system's number.
    Other(u32),
}

#[derive(Clone)]
pub(crate) struct RawTimeline {
    start: Instant,
    moments: Vec<(Stamp, NodeId, u64)>,
}

impl RawTimeline {
    pub fn starting_now() -> Self {
        Self {
            start: Instant::now(),
            moments: Vec::new(),
        }
    }

    /// Without a stamp, it was taken just now on this thread.
    pub fn add(&mut self, stamp: Option<Stamp>, node: NodeId, weight: u64) {
        if weight > 0 {
            let stamp =
                stamp.unwrap_or_else(|| (Instant::now(), Thread::Own(std::thread::current().id())));
            self.moments.push((stamp, node, weight));
        }
    }

    /// The end of this timeline, as one that began at `start`. `take` is given the latest sample
    /// first, and answers with its node in the new timeline and how much of its weight is kept.
    ///
    /// Neither time nor position could tell where to cut: samples arrive late and out of order,
    /// and a snapshot has some that the recording never gets.
    pub fn tail(&self, start: Instant, mut take: impl FnMut(NodeId, u64) -> (NodeId, u64)) -> Self {
        let moments = self.moments.iter().rev().map(|&(stamp, node, weight)| {
            let (node, weight) = take(node, weight);
            (stamp, node, weight)
        });
        let mut moments: Vec<_> = moments.filter(|(.., weight)| *weight > 0).collect();
        moments.reverse();
        Self { start, moments }
    }

    /// `stack_of` gives `None` for a node that the profile leaves out.
    pub fn resolve(&self, mut stack_of: impl FnMut(NodeId) -> Option<StackId>) -> Timeline {
        const WEIGHT_COLUMN: usize = 1;
        let mut threads = IndexSet::new();
        let moments = self
            .moments
            .iter()
            .filter_map(|&((time, thread), node, weight)| {
                let thread = threads.insert_full(thread).0 as u32 + 1;
                let time = time.saturating_duration_since(self.start);
                let weight = weight.try_into().unwrap_or(i64::MAX);
                Some(Moment::new(time, thread, stack_of(node)?, weight))
            });
        Timeline::new(WEIGHT_COLUMN, moments.collect())
    }
}
