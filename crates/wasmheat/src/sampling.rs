//! One collector of stacks, which runs for as long as anyone has a share in it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::raw::{NodeId, RawProfile};
use crate::recording::Shared;
use crate::settings::Settings;
use crate::sync::lock;
use crate::timeline::RawTimeline;
use crate::worker::Worker;
use crate::{Error, epoch, exact};
#[cfg(signal_sampler)]
use crate::{Sampler, signal};

/// What every collector offers. [`Sampling`] calls `start` and `stop` strictly in turn.
pub(crate) trait Collect {
    /// Begins with nothing recorded. The worker, if any, is dropped before `stop`.
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error>;
    fn snapshot(&self) -> RawProfile;
    fn stop(&self) -> RawProfile;
}

pub(crate) enum Collector {
    #[cfg(signal_sampler)]
    Signal(Arc<signal::Collector>),
    Epoch(Arc<epoch::Collector>),
    Exact(Arc<exact::Collector>),
}

pub(crate) struct Sampling {
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub settings: Arc<Settings>,
    pub collector: Collector,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    shares: usize,
    worker: Option<Worker>,
}

/// What is collected from one moment on. Shares may overlap.
pub(crate) struct Share {
    sampling: Arc<Sampling>,
    /// What had been collected before. `None` if the collector started for this share.
    baseline: Option<RawProfile>,
    opened_at: Instant,
    is_open: bool,
}

impl Sampling {
    pub fn new(settings: Arc<Settings>, shared: &Shared) -> Arc<Self> {
        let collector = match settings.sampler() {
            _ if settings.is_exact() => Collector::Exact(exact::Collector::new(&shared.exact)),
            #[cfg(signal_sampler)]
            Sampler::Signal => Collector::Signal(signal::Collector::new(&settings, &shared.guests)),
            _ => Collector::Epoch(epoch::Collector::new(&settings, &shared.guests)),
        };
        Arc::new(Self {
            settings,
            collector,
            running: Mutex::default(),
        })
    }

    pub fn share(self: &Arc<Self>) -> Result<Share, Error> {
        let mut running = lock(&self.running);
        let opened_at = Instant::now();
        let baseline = (running.shares > 0).then(|| self.collect().snapshot());
        if baseline.is_none() {
            running.worker = self.collect().start()?;
        }
        running.shares += 1;
        Ok(Share {
            sampling: self.clone(),
            baseline,
            opened_at,
            is_open: true,
        })
    }

    /// How many stacks it has collected, if it is running.
    #[cfg(feature = "http")]
    pub fn stack_count(&self) -> usize {
        let running = lock(&self.running);
        let raw = (running.shares > 0).then(|| self.collect().snapshot());
        raw.map_or(0, |raw| {
            raw.values().iter().filter(|it| **it != [0, 0]).count()
        })
    }

    fn collect(&self) -> Arc<dyn Collect> {
        match &self.collector {
            #[cfg(signal_sampler)]
            Collector::Signal(collector) => collector.clone(),
            Collector::Epoch(collector) => collector.clone(),
            Collector::Exact(collector) => collector.clone(),
        }
    }
}

impl Share {
    pub fn read(&self) -> RawProfile {
        self.own_part(self.sampling.collect().snapshot())
    }

    /// Reads it, and starts it afresh with no gap.
    #[cfg(feature = "http")]
    pub fn advance(&mut self) -> RawProfile {
        let all = self.sampling.collect().snapshot();
        let own = all.since(&self.baseline.take().unwrap_or_default());
        self.baseline = Some(all);
        own
    }

    pub fn close(mut self) -> RawProfile {
        let all = self.leave(true).unwrap_or_default();
        self.own_part(all)
    }

    fn own_part(&self, all: RawProfile) -> RawProfile {
        let Some(baseline) = &self.baseline else {
            return all;
        };
        let mut own = all.since(baseline);
        own.timeline = timeline_of(&own, &all, self.opened_at);
        own
    }

    fn leave(&mut self, wants_result: bool) -> Option<RawProfile> {
        std::mem::take(&mut self.is_open).then_some(())?;
        let mut running = lock(&self.sampling.running);
        running.shares -= 1;
        if running.shares > 0 {
            return wants_result.then(|| self.sampling.collect().snapshot());
        }
        running.worker = None;
        Some(self.sampling.collect().stop())
    }
}

/// The moments of `all` that make up `part`, which is what has been added to it since `start`.
fn timeline_of(part: &RawProfile, all: &RawProfile, start: Instant) -> Option<RawTimeline> {
    let timeline = all.timeline.as_ref()?;
    let mut in_part = vec![Some(NodeId::ROOT)];
    for (parent, frame) in all.nodes() {
        let parent = in_part[parent.index()];
        in_part.push(parent.and_then(|parent| part.known_child(parent, frame.into())));
    }
    let mut unplaced = Vec::from_iter(part.values().iter().map(|[_, weight]| *weight));
    Some(timeline.tail(start, |node, weight| {
        let node = in_part[node.index()]?;
        let weight = weight.min(unplaced[node.index()]);
        unplaced[node.index()] -= weight;
        Some((node, weight))
    }))
}

impl Drop for Share {
    /// A panic or a dropped future must leave no timer and no thread behind.
    fn drop(&mut self) {
        self.leave(false);
    }
}
