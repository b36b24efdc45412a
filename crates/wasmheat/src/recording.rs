//! One recording, whichever collector makes it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use wasmtime::Store;

use crate::builder::Settings;
use crate::guest::Guests;
use crate::raw::RawProfile;
use crate::resolve::{Recorded, resolve};
use crate::sync::lock;
use crate::worker::Worker;
use crate::{Error, Event, Profile, epoch, exact, heap};
#[cfg(signal_sampler)]
use crate::{Sampler, signal};

/// What every collector offers. [`Recording`] calls `start` and `stop` strictly in turn.
pub(crate) trait Collect {
    /// Begins with nothing recorded. The worker, if any, is dropped before `stop`.
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error>;
    fn snapshot(&self) -> RawProfile;
    fn stop(&self) -> RawProfile;
}

/// What all recordings of one profiler have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub guests: Arc<Guests>,
    pub exact: Arc<exact::Programs>,
    pub heap: Arc<heap::Programs>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            guests: Arc::default(),
            exact: exact::Programs::new(&settings),
            heap: heap::Programs::new(&settings),
            settings,
        }
    }
}

enum Collector {
    #[cfg(signal_sampler)]
    Signal(Arc<signal::Collector>),
    Epoch(Arc<epoch::Collector>),
    Exact(Arc<exact::Collector>),
    /// Only the heap is recorded.
    None,
}

struct Started {
    time: SystemTime,
    instant: Instant,
    worker: Option<Worker>,
}

pub(crate) struct Recording {
    settings: Arc<Settings>,
    guests: Arc<Guests>,
    collector: Collector,
    heap: Option<Arc<heap::Collector>>,
    started: Mutex<Option<Started>>,
}

impl Recording {
    pub fn new(shared: &Shared) -> Self {
        let (settings, guests) = (&shared.settings, &shared.guests);
        let collector = match settings.sampler() {
            _ if settings.event == Event::Heap => Collector::None,
            _ if settings.is_exact() => Collector::Exact(exact::Collector::new(&shared.exact)),
            #[cfg(signal_sampler)]
            Sampler::Signal => Collector::Signal(signal::Collector::new(settings, guests)),
            _ => Collector::Epoch(epoch::Collector::new(settings, guests)),
        };
        Self {
            settings: settings.clone(),
            guests: guests.clone(),
            collector,
            heap: (settings.records_heap()).then(|| heap::Collector::new(&shared.heap, guests)),
            started: Mutex::new(None),
        }
    }

    pub fn observe<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let heap = self.heap.as_ref().map(|heap| heap.visit(store));
        let work = |store: &mut Store<T>| match heap {
            Some(mut heap) => heap.run(|| work(store)),
            None => work(store),
        };
        match &self.collector {
            Collector::None => Ok(work(store)),
            #[cfg(signal_sampler)]
            Collector::Signal(collector) => {
                Ok(collector.visit(store.engine())?.run(|| work(store)))
            }
            Collector::Epoch(collector) => {
                let visit = collector.visit(store)?;
                let value = visit.run(|| work(store));
                visit.finish(store);
                Ok(value)
            }
            Collector::Exact(collector) => Ok(collector.visit(store)?.run(|| work(store))),
        }
    }

    pub async fn observe_async<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl AsyncFnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let heap = self.heap.as_ref().map(|heap| heap.visit(store));
        match &self.collector {
            Collector::None => Ok(heap::watch(heap, work(store)).await),
            #[cfg(signal_sampler)]
            Collector::Signal(collector) => {
                let mut visit = collector.visit(store.engine())?;
                let mut future = pin!(heap::watch(heap, work(store)));
                Ok(poll_fn(|context| visit.poll(future.as_mut(), context)).await)
            }
            Collector::Epoch(collector) => {
                let visit = collector.visit(store)?;
                let value = {
                    let mut future = pin!(heap::watch(heap, work(store)));
                    poll_fn(|context| visit.run(|| future.as_mut().poll(context))).await
                };
                visit.finish(store);
                Ok(value)
            }
            Collector::Exact(collector) => {
                let visit = collector.visit(store)?;
                let mut future = pin!(work(store));
                Ok(poll_fn(|context| visit.run(|| future.as_mut().poll(context))).await)
            }
        }
    }

    pub fn start(&self) -> Result<(), Error> {
        let mut started = lock(&self.started);
        if started.is_some() {
            return Err(Error::AlreadyStarted);
        }
        *started = Some(Started {
            time: SystemTime::now(),
            instant: Instant::now(),
            worker: self.collector().map_or(Ok(None), Collect::start)?,
        });
        self.heap.iter().for_each(|heap| heap.start());
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Profile, Error> {
        let guard = lock(&self.started);
        let started = guard.as_ref().ok_or(Error::NotStarted)?;
        let (time, duration) = (started.time, started.instant.elapsed());
        let raw = Recorded {
            stacks: self.collector().map(|collector| collector.snapshot()),
            heap: self.heap.as_ref().map(|heap| heap.snapshot()),
        };
        drop(guard);
        Ok(self.resolve(&raw, time, duration))
    }

    pub fn stop(&self) -> Result<Profile, Error> {
        let (raw, time, duration) = self.stop_collector().ok_or(Error::NotStarted)?;
        Ok(self.resolve(&raw, time, duration))
    }

    fn stop_collector(&self) -> Option<(Recorded, SystemTime, Duration)> {
        let mut guard = lock(&self.started);
        let started = guard.take()?;
        drop(started.worker);
        let duration = started.instant.elapsed();
        let raw = Recorded {
            stacks: self.collector().map(|collector| collector.stop()),
            heap: self.heap.as_ref().map(|heap| heap.stop()),
        };
        Some((raw, started.time, duration))
    }

    fn resolve(&self, raw: &Recorded, start_time: SystemTime, duration: Duration) -> Profile {
        // A copy, so that looking up names never holds up the samplers or `add_module`.
        let guests = self.guests.read().clone();
        let mut profile = resolve(raw, &guests, &self.settings);
        profile.start_time = Some(start_time);
        profile.duration = duration;
        profile
    }

    fn collector(&self) -> Option<Arc<dyn Collect>> {
        Some(match &self.collector {
            Collector::None => return None,
            #[cfg(signal_sampler)]
            Collector::Signal(collector) => collector.clone(),
            Collector::Epoch(collector) => collector.clone(),
            Collector::Exact(collector) => collector.clone(),
        })
    }
}

impl Drop for Recording {
    /// A panic or a dropped future must leave no timer and no thread behind.
    fn drop(&mut self) {
        self.stop_collector();
    }
}
