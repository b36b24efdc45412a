//! Exact profiles: probes inside the guest count fuel or time calls for every stack, or count
//! coverage.
//!
//! [`wasmheat_rewrite::probes::abi`] describes how the probes and this side work together.

mod calibration;
mod factory;
mod memory;
mod stopwatch;
mod store;
mod totals;

use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{LabelCell, LabelSet};
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;
use wasmheat_rewrite::probes::abi;
use wasmtime::UpdateDeadline;

pub use self::factory::ExactFactory;
use self::memory::Arena;
pub use self::memory::CounterMemories;
use self::store::{Hook, StoreState};
use self::totals::{CounterSnapshot, Totals};
use super::{Collector, Labelling, Observation, Work, Worker};
use crate::engine::store::{AnyStore, CallHook};

struct ExactCollector {
    factory: Arc<ExactFactory>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the stores that are gone had counted. `None` between recordings.
    totals: Option<Totals>,
    stores: Vec<Observed>,
}

/// Probes count all the time. A store's share of a recording is what it has added since.
struct Observed {
    store_state: Weak<StoreState>,
    arena: Arc<Arena>,
    baseline: CounterSnapshot,
    /// Those of its first observation.
    labels: Option<LabelSet>,
}

struct ExactObservation {
    store_state: Arc<StoreState>,
    factory: Arc<ExactFactory>,
    task_labels: Option<Arc<LabelCell>>,
}

impl ExactCollector {
    fn new(factory: Arc<ExactFactory>) -> Arc<Self> {
        Arc::new(Self {
            factory,
            state: Mutex::default(),
        })
    }

    /// Sets the store's epoch callback, and has the store count from now on.
    fn attach(
        &self,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<ExactObservation, Error> {
        let store_state = self.factory.store_state(store)?;
        if let Some(callback) = self.factory.common.epoch_callback.clone() {
            let hook = Hook::new(&self.factory, &store_state);
            store.set_epoch_callback(Box::new(move |_| {
                let update = callback();
                hook.on_epoch_check(matches!(
                    update,
                    UpdateDeadline::Yield(_) | UpdateDeadline::YieldCustom(..)
                ));
                update
            }));
        }

        let state = &mut *lock(&self.state);
        let mut stores = state.stores.iter();
        if let Some(known) = stores.find(|it| Arc::ptr_eq(&it.arena, &store_state.arena)) {
            if let Some(totals) = &mut state.totals {
                totals.has_lost_labels |= labels.own.is_some() && known.labels != labels.own;
            }
        } else {
            for gone in state
                .stores
                .extract_if(.., |known| known.store_state.strong_count() == 0)
            {
                if let Some(totals) = &mut state.totals {
                    totals.add(&gone.arena, &gone.baseline, gone.labels, &self.factory);
                }
            }
            let baseline = (state.totals.as_ref())
                .map(|_| CounterSnapshot::of(&store_state.arena, &self.factory));
            state.stores.push(Observed {
                store_state: Arc::downgrade(&store_state),
                arena: store_state.arena.clone(),
                baseline: baseline.unwrap_or_default(),
                labels: labels.own,
            });
        }
        Ok(ExactObservation {
            store_state,
            factory: self.factory.clone(),
            task_labels: labels.of_task,
        })
    }

    fn complete(&self, totals: Option<Totals>, stores: &[Observed]) -> Recorded {
        let Some(mut totals) = totals else {
            return Recorded::default();
        };
        for store in stores {
            totals.add(&store.arena, &store.baseline, store.labels, &self.factory);
        }
        totals.finish(&self.factory)
    }
}

impl Observation for ExactObservation {
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()> {
        let StoreState {
            arena, hook_token, ..
        } = &*self.store_state;
        let has_hook = || Arc::strong_count(hook_token) > 1;
        let (had_hook, poll) = (has_hook(), memory::lend(&self.store_state, || work(waker)));
        if had_hook && !has_hook() {
            arena.set_long(abi::LOST_HOOKS, arena.long(abi::LOST_HOOKS) + 1);
        }
        poll
    }

    fn call_hooks(&self) -> Vec<CallHook> {
        // Coverage has no state to keep right.
        if self.factory.common.event == Event::Coverage {
            return Vec::new();
        }
        let mut hook = Hook::new(&self.factory, &self.store_state);
        hook.task_labels = self.task_labels.clone();
        let token = self.store_state.hook_token.clone();
        vec![Box::new(move |_, transition| {
            let _ = &token;
            hook.on_transition(transition)
        })]
    }
}

impl Drop for ExactObservation {
    fn drop(&mut self) {
        Hook::new(&self.factory, &self.store_state).stop_timing();
    }
}

impl Collector for ExactCollector {
    fn observe(
        self: Arc<Self>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Box<dyn Observation>, Error> {
        Ok(Box::new(self.attach(store, labels)?))
    }

    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        let mut state = lock(&self.state);
        state.totals = Some(Totals::default());
        state
            .stores
            .retain(|store| store.store_state.strong_count() > 0);
        for store in &mut state.stores {
            store.baseline = CounterSnapshot::of(&store.arena, &self.factory);
        }
        Ok(None)
    }

    fn snapshot(&self) -> Recorded {
        let state = lock(&self.state);
        self.complete(state.totals.clone(), &state.stores)
    }

    fn stop(&self) -> Recorded {
        let mut state = lock(&self.state);
        let raw = self.complete(state.totals.take(), &state.stores);
        state
            .stores
            .retain(|store| store.store_state.strong_count() > 0);
        state
            .stores
            .iter_mut()
            .for_each(|store| store.baseline = CounterSnapshot::default());
        raw
    }
}
