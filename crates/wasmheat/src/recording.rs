//! One recording, whichever collectors make it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use wasmtime::Store;

use crate::companions::Companions;
use crate::guests::{Guests, Hold};
use crate::labels::{LabelSet, LabelSets};
use crate::resolve::{Recorded, resolve};
use crate::sampling::{Collector, Sampling, Share};
use crate::settings::Settings;
#[cfg(signal_sampler)]
use crate::signal::Role;
use crate::sync::lock;
use crate::{Error, Event, Profile, epoch, exact, heap};

/// What all recordings of one profiler have in common.
#[derive(Clone)]
pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub guests: Arc<Guests>,
    pub labels: Arc<LabelSets>,
    pub exact: Arc<exact::Programs>,
    pub heap: Arc<heap::Programs>,
}

/// When something was recorded.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: SystemTime,
    pub duration: Duration,
}

/// A span that has not ended. It keeps the guests that are removed meanwhile, for their names.
#[derive(Clone)]
pub(crate) struct Since {
    time: SystemTime,
    instant: Instant,
    _hold: Arc<Hold>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            guests: Arc::default(),
            labels: Arc::default(),
            exact: exact::Programs::new(&settings),
            heap: heap::Programs::new(&settings),
            settings,
        }
    }

    /// `settings` are those that the stacks of `raw` were collected with.
    pub fn resolve(&self, raw: &Recorded, settings: &Settings, span: Span) -> Profile {
        // A copy, so that looking up names never holds up the samplers or `add_module`.
        let guests = self.guests.read().clone();
        let mut profile = resolve(raw, &guests, &self.labels, settings);
        profile.start_time = Some(span.start);
        profile.duration = span.duration;
        profile
    }
}

impl Since {
    pub fn now(shared: &Shared) -> Self {
        Self {
            time: SystemTime::now(),
            instant: Instant::now(),
            _hold: Arc::new(shared.guests.hold()),
        }
    }

    pub fn span(&self) -> Span {
        Span {
            start: self.time,
            duration: self.instant.elapsed(),
        }
    }
}

pub(crate) struct Recording {
    shared: Shared,
    /// `None` if only the heap is recorded.
    main: Option<Arc<Sampling>>,
    heap: Option<Arc<heap::Collector>>,
    pub companions: Companions,
    started: Mutex<Option<(Since, Option<Share>)>>,
}

/// Takes the epoch sampler's deadline off the store, also after a panic or a dropped future.
struct EpochGuard<'a, T: 'static>(&'a epoch::Visit, &'a mut Store<T>);

impl<T> Drop for EpochGuard<'_, T> {
    fn drop(&mut self) {
        self.0.finish(self.1);
    }
}

impl Recording {
    /// The recording of one call of `profile`.
    pub fn of_closure(shared: &Shared) -> Self {
        Self::new(shared, heap::Scope::Closure, Companions::default())
    }

    /// The recording that `start` and `stop` control.
    pub fn of_profiler(shared: &Shared) -> Self {
        Self::new(shared, heap::Scope::Profiler, Companions::new(shared))
    }

    fn new(shared: &Shared, scope: heap::Scope, companions: Companions) -> Self {
        let settings = &shared.settings;
        Self {
            shared: shared.clone(),
            main: (settings.event != Event::Heap).then(|| Sampling::new(settings.clone(), shared)),
            heap: (settings.records_heap())
                .then(|| heap::Collector::new(&shared.heap, &shared.guests, scope)),
            companions,
            started: Mutex::new(None),
        }
    }

    pub fn observe<T, R>(
        &self,
        store: &mut Store<T>,
        labels: Option<LabelSet>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let heap = self.heap.as_ref().map(|heap| heap.visit(store, labels));
        let companions = self.companions.visit(store, labels);
        let work = |store: &mut Store<T>| {
            companions.run(|| match heap {
                Some(mut heap) => heap.run(|| work(store)),
                None => work(store),
            })
        };
        match self.main.as_ref().map(|main| &main.collector) {
            None => Ok(work(store)),
            #[cfg(signal_sampler)]
            Some(Collector::Signal(collector)) => {
                let role = Role::of(store, labels);
                Ok(collector.visit(store.engine(), role)?.run(|| work(store)))
            }
            Some(Collector::Epoch(collector)) => {
                let visit = collector.visit(store, labels)?;
                let guard = EpochGuard(&visit, store);
                Ok(visit.run(|| work(guard.1)))
            }
            Some(Collector::Exact(collector)) => {
                Ok(collector.visit(store, labels)?.run(|| work(store)))
            }
        }
    }

    pub async fn observe_async<T, R>(
        &self,
        store: &mut Store<T>,
        labels: Option<LabelSet>,
        work: impl AsyncFnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let heap = self.heap.as_ref().map(|heap| heap.visit(store, labels));
        let companions = self.companions.visit(store, labels);
        match self.main.as_ref().map(|main| &main.collector) {
            None => Ok(companions.watch(pin!(heap::watch(heap, work(store)))).await),
            #[cfg(signal_sampler)]
            Some(Collector::Signal(collector)) => {
                let role = Role::of(store, labels);
                let mut visit = collector.visit(store.engine(), role)?;
                let inner = pin!(heap::watch(heap, work(store)));
                let mut future = pin!(companions.watch(inner));
                Ok(poll_fn(|context| visit.poll(future.as_mut(), context)).await)
            }
            Some(Collector::Epoch(collector)) => {
                let visit = collector.visit(store, labels)?;
                let guard = EpochGuard(&visit, store);
                let mut future = pin!(heap::watch(heap, work(guard.1)));
                Ok(poll_fn(|context| visit.run(|| future.as_mut().poll(context))).await)
            }
            Some(Collector::Exact(collector)) => {
                let visit = collector.visit(store, labels)?;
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
        *started = Some((
            Since::now(&self.shared),
            self.main.as_ref().map(Sampling::share).transpose()?,
        ));
        self.heap.iter().for_each(|heap| heap.start());
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Profile, Error> {
        let started = lock(&self.started);
        let (since, share) = started.as_ref().ok_or(Error::NotStarted)?;
        let since = since.clone();
        let span = since.span();
        let raw = Recorded {
            stacks: share.as_ref().map(Share::read),
            heap: self.heap.as_ref().map(|heap| heap.snapshot()),
        };
        drop(started);
        Ok(self.shared.resolve(&raw, &self.shared.settings, span))
    }

    pub fn stop(&self) -> Result<Profile, Error> {
        let mut started = lock(&self.started);
        let (since, share) = started.take().ok_or(Error::NotStarted)?;
        let span = since.span();
        let raw = Recorded {
            stacks: share.map(Share::close),
            heap: self.heap.as_ref().map(|heap| heap.stop()),
        };
        drop(started);
        let profile = self.shared.resolve(&raw, &self.shared.settings, span);
        drop(since);
        self.shared.exact.forget_removed(&self.shared.guests);
        Ok(profile)
    }
}

#[cfg(feature = "http")]
impl Recording {
    /// The collector of an event other than the heap, if there is one.
    pub fn sampling(&self, event: Event) -> Option<&Arc<Sampling>> {
        let mut all = self.main.iter().chain(self.companions.samplings());
        all.find(|sampling| sampling.settings.event == event)
    }

    /// `None` if the heap is not recorded.
    pub fn raw_heap(&self) -> Option<Result<(heap::RawHeap, Span), Error>> {
        let heap = self.heap.as_ref()?;
        let started = lock(&self.started);
        let span = started.as_ref().map(|(since, _)| since.span());
        Some(
            span.map(|span| (heap.snapshot(), span))
                .ok_or(Error::NotStarted),
        )
    }
}
