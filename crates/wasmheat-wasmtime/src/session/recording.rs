//! One recording, whichever collectors make it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Instant, SystemTime};

use wasmheat_core::error::Error;
use wasmheat_core::raw::LabelSet;
use wasmheat_core::resolve::{Options, Recorded, resolve};
use wasmheat_core::sync::lock;
use wasmheat_profile::Profile;
use wasmtime::Store;

use super::setup::Setup;
use super::subscription::{Source, Subscription};
use crate::collect::{Extent, Observation, Work};
use crate::engine::guests::RetainGuard;

pub struct Recording {
    pub setup: Arc<Setup>,
    /// Outermost first.
    pub sources: Vec<Arc<Source>>,
    started: Mutex<Option<(Start, Vec<Subscription>)>>,
}

/// When something began to be recorded. It keeps the guests that are removed later, for their names.
#[derive(Clone)]
pub struct Start {
    pub time: SystemTime,
    pub instant: Instant,
    _guard: Arc<RetainGuard>,
}

/// What has been recorded up to some moment, and is yet to be named.
pub struct Unresolved {
    pub raw: Recorded,
    pub start: Start,
    pub end: Instant,
}

/// A store and its observations. They finish when this is dropped, also by a panic or with a future.
struct Observed<'a, T: 'static> {
    store: &'a mut Store<T>,
    observations: Vec<Box<dyn Observation>>,
}

impl Start {
    pub fn now(setup: &Setup) -> Self {
        Self {
            time: SystemTime::now(),
            instant: Instant::now(),
            _guard: Arc::new(setup.guests.retain()),
        }
    }
}

impl Unresolved {
    fn of(start: Start, parts: impl Iterator<Item = Recorded>) -> Self {
        let end = Instant::now();
        let raw = parts.fold(Recorded::default(), |all, part| Recorded {
            stacks: all.stacks.or(part.stacks),
            heap: all.heap.or(part.heap),
        });
        Self { raw, start, end }
    }

    /// This can take a while, and holds up neither a collector nor the adding of a guest.
    pub fn resolve(self, setup: &Setup, options: &Options) -> Profile {
        let mut profile = resolve(&self.raw, &setup.guests.copy(), &setup.label_sets, options);
        (profile.start_time, profile.duration) =
            (Some(self.start.time), self.end - self.start.instant);
        log::debug!(
            "{} stacks were named in {:?}",
            profile.stacks().len(),
            self.end.elapsed()
        );
        profile
    }
}

impl Recording {
    pub fn new(setup: &Arc<Setup>, extent: Extent) -> Self {
        let chosen =
            (setup.collectors.iter()).filter(|it| !it.is_standby || extent == Extent::Profiler);
        Self {
            setup: setup.clone(),
            sources: chosen.map(|it| Source::new(it, extent)).collect(),
            started: Mutex::new(None),
        }
    }

    pub fn observe<T, R>(
        &self,
        store: &mut Store<T>,
        labels: Option<LabelSet>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let Observed {
            store,
            observations,
        } = &mut self.attach(store, labels)?;
        let (mut work, mut value) = (Some(work), None);
        let _ = run_inside(observations, None, &mut |_| {
            value = work.take().map(|work| work(store));
            Poll::Ready(())
        });
        Ok(value.expect("each observation runs its work once"))
    }

    pub async fn observe_async<T, R>(
        &self,
        store: &mut Store<T>,
        labels: Option<LabelSet>,
        work: impl AsyncFnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        let Observed {
            store,
            observations,
        } = &mut self.attach(store, labels)?;
        let mut future = pin!(work(store));
        let poll = poll_fn(|context| {
            let mut value = None;
            let _ = run_inside(observations, Some(context.waker()), &mut |waker| {
                let context = &mut Context::from_waker(waker.expect("a poll has a waker"));
                future
                    .as_mut()
                    .poll(context)
                    .map(|result| value = Some(result))
            });
            value.map_or(Poll::Pending, Poll::Ready)
        });
        Ok(poll.await)
    }

    fn attach<'a, T>(
        &self,
        store: &'a mut Store<T>,
        labels: Option<LabelSet>,
    ) -> Result<Observed<'a, T>, Error> {
        let mut observed = Observed {
            store,
            observations: Vec::with_capacity(self.sources.len()),
        };
        for source in &self.sources {
            match source.collector.clone().observe(observed.store, labels) {
                Ok(observation) => observed.observations.push(observation),
                // An engine that it cannot sample must not keep the profiler's own event from working.
                Err(cause) if source.is_standby => {
                    log::debug!("{:?} cannot stand by: {cause}", source.event)
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(observed)
    }

    pub fn start(&self) -> Result<(), Error> {
        let mut started = lock(&self.started);
        if started.is_some() {
            return Err(Error::AlreadyStarted);
        }
        let own = self.sources.iter().filter(|source| !source.is_standby);
        *started = Some((
            Start::now(&self.setup),
            own.map(Source::subscribe).collect::<Result<_, _>>()?,
        ));
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Profile, Error> {
        let unresolved = self.read(|subscriptions| subscriptions)?;
        Ok(unresolved.resolve(&self.setup, &self.setup.options))
    }

    /// The heap alone, in a mode that has it.
    pub fn read_heap(&self) -> Result<Unresolved, Error> {
        debug_assert!(
            self.setup.mode.has_heap(),
            "the heap's collector is the innermost"
        );
        self.read(|subscriptions| &subscriptions[subscriptions.len() - 1..])
    }

    fn read(&self, choose: fn(&[Subscription]) -> &[Subscription]) -> Result<Unresolved, Error> {
        let started = lock(&self.started);
        let (start, subscriptions) = started.as_ref().ok_or(Error::NotStarted)?;
        Ok(Unresolved::of(
            start.clone(),
            choose(subscriptions).iter().map(Subscription::read),
        ))
    }

    pub fn stop(&self) -> Result<Profile, Error> {
        let mut started = lock(&self.started);
        let (start, subscriptions) = started.take().ok_or(Error::NotStarted)?;
        let unresolved = Unresolved::of(start, subscriptions.into_iter().map(Subscription::close));
        drop(started);
        let profile = unresolved.resolve(&self.setup, &self.setup.options);
        self.setup.forget_removed();
        Ok(profile)
    }
}

/// Runs `work` inside each of `observations`, of which the first is outermost.
fn run_inside(
    observations: &mut [Box<dyn Observation>],
    waker: Option<&Waker>,
    work: Work<'_>,
) -> Poll<()> {
    match observations {
        [] => work(waker),
        [outer, inner @ ..] => outer.run(waker, &mut |waker| run_inside(inner, waker, work)),
    }
}

impl<T> Drop for Observed<'_, T> {
    fn drop(&mut self) {
        self.observations
            .iter_mut()
            .for_each(|observation| observation.finish(self.store));
    }
}
