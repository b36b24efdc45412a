//! One recording, whichever collectors make it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::raw::LabelSet;
use wasmheat_core::sync::lock;
use wasmheat_profile::Profile;
use wasmtime::Store;

use super::mode::Mode;
use super::setup::Setup;
use super::started::{Start, Started, Unresolved};
use super::subscription::Source;
#[cfg(feature = "component-model-async")]
use crate::collect::tasks::TaskLabels;
use crate::collect::{Extent, Labelling, Observation, Work};
use crate::engine::store::AnyStore;

pub struct Recording {
    pub setup: Arc<Setup>,
    /// Outermost first.
    pub sources: Vec<Arc<Source>>,
    started: Mutex<Option<Started>>,
    extent: Extent,
    has_observed: AtomicBool,
    /// How many calls of `Profiler::profile` have begun since the start.
    closures: AtomicU64,
}

/// A store and its observations. They finish when this is dropped, also by a panic or with a future.
struct Observed<'a, T: 'static> {
    store: &'a mut Store<T>,
    observations: Vec<Box<dyn Observation>>,
}

impl Recording {
    pub fn new(setup: &Arc<Setup>, extent: Extent) -> Self {
        let chosen =
            (setup.collectors.iter()).filter(|it| !it.is_standby || extent == Extent::Profiler);
        Self {
            setup: setup.clone(),
            sources: chosen.map(|it| Source::new(it, extent)).collect(),
            started: Mutex::new(None),
            extent,
            has_observed: AtomicBool::new(false),
            closures: AtomicU64::new(0),
        }
    }

    /// A started recording for one closure, which this one then lacks.
    pub fn for_closure(&self) -> Result<Self, Error> {
        self.closures.fetch_add(1, Relaxed);
        let recording = Self::new(&self.setup, Extent::Closure);
        recording.start().map(|()| recording)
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
        // Threads share the flag, so it is written only once.
        if !self.has_observed.load(Relaxed) {
            self.has_observed.store(true, Relaxed);
        }
        let mut observed = Observed {
            store,
            observations: Vec::with_capacity(self.sources.len()),
        };
        #[cfg(feature = "store-hooks")]
        let mut hooks = Vec::new();
        let mut labels = Labelling {
            own: labels,
            of_task: None,
        };
        #[cfg(feature = "component-model-async")]
        if let Some(known) = &self.setup.task_labels {
            let tasks = TaskLabels::of(&mut *observed.store, known);
            labels.of_task = Some(tasks.running.clone());
            hooks.push(tasks.call_hook());
        }
        for source in &self.sources {
            match source
                .collector
                .clone()
                .observe(observed.store, labels.clone())
            {
                Ok(observation) => observed.observations.push(observation),
                // An engine that it cannot sample must not keep the profiler's own event from working.
                Err(cause) if source.is_standby => {
                    log::debug!("{:?} cannot stand by: {cause}", source.event)
                }
                Err(cause) => return Err(cause),
            }
        }
        #[cfg(feature = "store-hooks")]
        {
            hooks.extend(observed.observations.iter().flat_map(|it| it.call_hooks()));
            observed.store.set_call_hooks(hooks);
        }
        Ok(observed)
    }

    pub fn start(&self) -> Result<(), Error> {
        let mut started = lock(&self.started);
        if started.is_some() {
            return Err(Error::AlreadyStarted);
        }
        self.closures.store(0, Relaxed);
        let own = self.sources.iter().filter(|source| !source.is_standby);
        let start = Start::now(&self.setup);
        let subscriptions = own.map(Source::subscribe).collect::<Result<_, _>>()?;
        *started = Some(Started::new(&self.setup, start, subscriptions)?);
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Profile, Error> {
        Ok(self.resolve(self.read(Started::read)?))
    }

    /// The heap alone, in a mode that has it.
    pub fn read_heap(&self) -> Result<Unresolved, Error> {
        debug_assert!(
            self.setup.mode.has_heap(),
            "the heap's collector is the innermost"
        );
        self.read(Started::read_innermost)
    }

    fn read(&self, read: fn(&Started) -> Unresolved) -> Result<Unresolved, Error> {
        lock(&self.started)
            .as_ref()
            .map(read)
            .ok_or(Error::NotStarted)
    }

    pub fn stop(&self) -> Result<Profile, Error> {
        let mut started = lock(&self.started);
        let unresolved = started.take().ok_or(Error::NotStarted)?.close();
        drop(started);
        let profile = self.resolve(unresolved);
        self.setup.forget_removed();
        Ok(profile)
    }

    /// The profile, with notes on what the host has kept out of it.
    fn resolve(&self, unresolved: Unresolved) -> Profile {
        let (mode, closures) = (self.setup.mode, self.closures.load(Relaxed));
        let has_guests = !self.setup.guests.read().guests().is_empty();
        let mut profile = unresolved.resolve(&self.setup, &self.setup.options);
        // A guest that allocates nothing has an empty heap, but no function runs uncounted.
        let has_counted_nothing =
            mode == Mode::Exact && self.extent == Extent::Closure && profile.samples().len() == 0;
        if closures > 0 {
            profile.notes.push(format!(
                "calls of Profiler::profile that this recording may lack, with all that they \
                 freed: {closures}; use Profiler::observe for what belongs in it"
            ));
        } else if !self.has_observed.load(Relaxed) {
            let note =
                "no guest has been called inside Profiler::observe yet, so nothing was recorded";
            profile.notes.insert(0, note.to_owned());
        } else if mode.has_probes() && (!has_guests || has_counted_nothing) {
            profile.notes.push(
                "no guest with this profiler's probes has run; compile it with \
                 Profiler::compile_module or compile_component"
                    .to_owned(),
            );
        }
        profile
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
