//! Attaching the epoch sampler to a store, for one call of `observe`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::sync::lock;

use super::account::Account;
use super::store_sampler::{Scope, StoreSampler};
use super::{EpochCollector, EpochFactory};
use crate::collect::tasks::TaskWaits;
use crate::collect::{Labelling, Observation, Work};
use crate::engine::store::{self, AnyStore};

/// An epoch deadline that never comes, and does not overflow when the epoch is added to it.
const NEVER: u64 = u64::MAX / 2;

pub(super) struct EpochObservation {
    sampler: Arc<StoreSampler>,
    /// There if each task has waits of its own.
    tasks: Option<TaskWaits>,
    /// Whether those have the time since the last poll.
    is_paused: bool,
}

impl EpochObservation {
    pub fn new(
        collector: Arc<EpochCollector>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Self, Error> {
        let missing = |setting: &str| {
            Error::Settings(format!(
                "the epoch sampler needs an engine with {setting}; pass its Config to \
                 Builder::configure"
            ))
        };
        let engine = store.engine();
        collector.engines.admit(engine, || {
            (engine.get_epoch_interruption().then_some(()))
                .ok_or_else(|| missing("epoch interruption"))
        })?;
        let fuel_left = match collector.event() {
            Event::Fuel => store.fuel_left().ok_or_else(|| missing("fuel metering"))?,
            _ => 0,
        };
        let (now, EpochFactory { guests, common, .. }) = (collector.now(), &*collector.settings);
        let tasks = (common.event == Event::Wall)
            .then(|| TaskWaits::new(collector.clone(), engine, guests, common.max_depth, &labels))
            .flatten();
        let sampler = Arc::new(StoreSampler::new(collector.clone(), labels, fuel_left, now));
        let account = Account::new(collector.event(), sampler.burnt.clone(), now);
        lock(&collector.state)
            .accounts
            .insert(sampler.key(), account);

        let on_epoch = sampler.clone();
        store.set_deadline(1);
        store.set_epoch_callback(Box::new(move |store| on_epoch.on_check(store)));
        Ok(Self {
            sampler,
            tasks,
            is_paused: false,
        })
    }

    fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) == is_paused {
            return;
        }
        let sampler = &self.sampler;
        (sampler.seen_ticks).store(sampler.collector.ticks.load(Relaxed), Relaxed);
        sampler.book(|account, totals| {
            account.settle(totals, sampler.reading());
            account.is_paused = is_paused;
        });
    }
}

impl Observation for EpochObservation {
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()> {
        self.set_paused(false);
        self.tasks.iter().for_each(TaskWaits::resume);
        let scope =
            (self.sampler.collector.event() != Event::Fuel).then(|| Scope::enter(&self.sampler));
        let poll = work(waker);
        drop(scope);
        self.set_paused(poll.is_pending() && self.tasks.as_ref().is_some_and(TaskWaits::suspend));
        poll
    }

    fn call_hooks(&self) -> Vec<store::CallHook> {
        let sampler = self.sampler.clone();
        let mut hooks: Vec<store::CallHook> = vec![Box::new(move |store, transition| {
            if sampler.is_active.load(Relaxed) {
                sampler.on_transition(store, transition.kind);
            }
        })];
        #[cfg(feature = "component-model-async")]
        hooks.extend(self.tasks.iter().map(TaskWaits::call_hook));
        hooks
    }

    fn finish(&mut self, store: &mut dyn AnyStore) {
        self.sampler.note_fuel(store);
        store.set_deadline(NEVER);
    }
}

impl Drop for EpochObservation {
    fn drop(&mut self) {
        let sampler = &self.sampler;
        sampler.is_active.store(false, Relaxed);
        let reading = sampler.reading();
        let state = &mut *lock(&sampler.collector.state);
        if let (Some(account), Some(totals)) =
            (state.accounts.remove(&sampler.key()), &mut state.totals)
        {
            account.end(totals, reading);
        }
    }
}
