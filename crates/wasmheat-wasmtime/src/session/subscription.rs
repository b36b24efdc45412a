//! A collector that runs for as long as anyone subscribes to it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::heap::Levels;
use wasmheat_core::raw::RawProfile;
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;

use super::setup::ChosenCollector;
use crate::collect::{Collector, Extent, Worker};

/// One collector of a recording.
pub struct Source {
    pub event: Event,
    pub is_standby: bool,
    pub collector: Arc<dyn Collector>,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    subscriptions: usize,
    worker: Option<Worker>,
}

/// The stacks that are collected from one moment on. Subscriptions may overlap. No baseline is
/// subtracted from the heap, so each gets all of that.
pub struct Subscription {
    /// `None` once it has ended.
    source: Option<Arc<Source>>,
    /// What had been collected before. `None` if the collector started for this subscription.
    baseline: Option<RawProfile>,
    opened_at: Instant,
}

impl Source {
    pub fn new(chosen: &ChosenCollector, extent: Extent) -> Arc<Self> {
        Arc::new(Self {
            event: chosen.event,
            is_standby: chosen.is_standby,
            collector: chosen.factory.clone().collector(extent),
            running: Mutex::default(),
        })
    }

    pub fn subscribe(self: &Arc<Self>) -> Result<Subscription, Error> {
        let mut running = lock(&self.running);
        let (opened_at, mut baseline) = (Instant::now(), None);
        if running.subscriptions == 0 {
            log::debug!("the collector of {:?} starts", self.event);
            running.worker = self.collector.clone().start()?;
        } else {
            baseline = self.collector.snapshot().stacks;
        }
        running.subscriptions += 1;
        Ok(Subscription {
            source: Some(self.clone()),
            baseline,
            opened_at,
        })
    }

    /// All that it has collected. `None` unless it is running.
    pub fn snapshot(&self) -> Option<Recorded> {
        let running = lock(&self.running);
        (running.subscriptions > 0).then(|| self.collector.snapshot())
    }

    /// Returns all that has been collected, if that is wanted or the collector has now stopped.
    fn unsubscribe(&self, wants_result: bool) -> Option<Recorded> {
        let mut running = lock(&self.running);
        debug_assert!(running.subscriptions > 0);
        running.subscriptions -= 1;
        if running.subscriptions > 0 {
            return wants_result.then(|| self.collector.snapshot());
        }
        log::debug!("the collector of {:?} stops", self.event);
        running.worker = None;
        Some(self.collector.stop())
    }
}

impl Subscription {
    pub fn read(&self) -> Recorded {
        self.own_part(self.source.as_ref().map(|it| it.collector.snapshot()))
    }

    /// See [`Collector::levels`].
    pub fn levels(&self, is_taken: bool) -> Option<Levels> {
        self.source.as_ref()?.collector.levels(is_taken)
    }

    /// Reads the stacks, and starts afresh with no gap.
    pub fn advance(&mut self) -> Recorded {
        let all = self
            .source
            .as_ref()
            .and_then(|it| it.collector.snapshot().stacks)
            .unwrap_or_default();
        let own = all.since(&self.baseline.take().unwrap_or_default(), None);
        self.baseline = Some(all);
        own.into()
    }

    pub fn close(mut self) -> Recorded {
        let all = self
            .source
            .take()
            .and_then(|source| source.unsubscribe(true));
        self.own_part(all)
    }

    fn own_part(&self, all: Option<Recorded>) -> Recorded {
        let mut all = all.unwrap_or_default();
        if let Some((stacks, baseline)) = all.stacks.as_mut().zip(self.baseline.as_ref()) {
            *stacks = stacks.since(baseline, Some(self.opened_at));
        }
        all
    }
}

impl Drop for Subscription {
    /// A panic or a dropped future must leave no timer and no thread behind.
    fn drop(&mut self) {
        self.source
            .take()
            .and_then(|source| source.unsubscribe(false));
    }
}
