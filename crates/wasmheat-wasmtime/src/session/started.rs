//! A recording that is under way: its subscriptions, and the thread that keeps its history.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use wasmheat_core::error::Error;
use wasmheat_core::heap::Levels;
use wasmheat_core::history::History;
use wasmheat_core::resolve::{Options, Recorded, resolve};
use wasmheat_core::sync::lock;
use wasmheat_profile::Profile;

use super::setup::Setup;
use super::subscription::Subscription;
use crate::collect::Worker;
use crate::engine::guests::RetainGuard;

pub struct Started {
    /// It ends first, as it reads the subscriptions.
    worker: Option<Worker>,
    start: Start,
    subscriptions: Arc<Vec<Subscription>>,
    history: Option<Arc<Mutex<History>>>,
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
        let raw = together(parts);
        Self { raw, start, end }
    }

    fn with(mut self, history: Option<History>, levels: Option<Levels>) -> Self {
        if let Some(history) = history {
            history.finish(self.end - self.start.instant, &mut self.raw, levels);
        }
        self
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

impl Started {
    pub fn new(
        setup: &Setup,
        start: Start,
        subscriptions: Vec<Subscription>,
    ) -> Result<Self, Error> {
        let (subscriptions, began) = (Arc::new(subscriptions), start.instant);
        let history = setup.has_history.then(Arc::<Mutex<History>>::default);
        let worker = history.clone().map(|history| {
            let subscriptions = subscriptions.clone();
            Worker::spawn("wasmheat-history", move || {
                let due = lock(&history).add_if_due(began.elapsed(), || {
                    let levels = subscriptions.iter().find_map(|it| it.levels(true));
                    (
                        together(subscriptions.iter().map(Subscription::read)),
                        levels,
                    )
                });
                due.saturating_sub(began.elapsed())
            })
        });
        Ok(Self {
            worker: worker.transpose()?,
            start,
            subscriptions,
            history,
        })
    }

    pub fn read(&self) -> Unresolved {
        let history = self.history.as_ref().map(|it| lock(it).clone());
        let levels = self.subscriptions.iter().find_map(|it| it.levels(false));
        let parts = self.subscriptions.iter().map(Subscription::read);
        Unresolved::of(self.start.clone(), parts).with(history, levels)
    }

    /// The innermost collector alone, with no history.
    pub fn read_innermost(&self) -> Unresolved {
        let parts = self.subscriptions.last().map(Subscription::read);
        Unresolved::of(self.start.clone(), parts.into_iter())
    }

    pub fn close(self) -> Unresolved {
        drop(self.worker);
        let history = self.history.map(|it| std::mem::take(&mut *lock(&it)));
        let levels = self.subscriptions.iter().find_map(|it| it.levels(false));
        let subscriptions = Arc::into_inner(self.subscriptions).expect("the worker has ended");
        let parts = subscriptions.into_iter().map(Subscription::close);
        Unresolved::of(self.start, parts).with(history, levels)
    }
}

fn together(parts: impl Iterator<Item = Recorded>) -> Recorded {
    parts.fold(Recorded::default(), |all, part| Recorded {
        stacks: all.stacks.or(part.stacks),
        heap: all.heap.or(part.heap),
        coverage: all.coverage.or(part.coverage),
        ..Recorded::default()
    })
}
