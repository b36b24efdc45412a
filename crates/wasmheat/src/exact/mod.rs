//! Exact profiles: probes inside the guest count fuel, or time calls, for every stack.
//!
//! [`wasmheat_rewrite::probes::abi`] describes how the probes and this side work together.

mod calibration;
mod costs;
mod harvest;
mod lines;
mod memory;
mod programs;
mod stopwatch;
mod store;
mod tree;

use std::sync::{Arc, Mutex, Weak};

use wasmtime::{Store, UpdateDeadline};

use self::harvest::{Counters, Harvest};
pub(crate) use self::lines::FuelSplit;
pub use self::memory::CounterMemories;
pub(crate) use self::memory::configure;
pub(crate) use self::programs::Programs;
pub(crate) use self::stopwatch::CustomClock;
use self::store::{Hook, StoreProbes, Tenancy};
use crate::Error;
use crate::labels::LabelSet;
use crate::raw::RawProfile;
use crate::sampling::Collect;
use crate::sync::lock;
use crate::worker::Worker;

pub(crate) struct Collector {
    programs: Arc<Programs>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the stores that are gone had counted. `None` between recordings.
    harvest: Option<Harvest>,
    stores: Vec<Observed>,
}

/// Probes count all the time. A store's share of a recording is what it has added since.
struct Observed {
    tenancy: Weak<Tenancy>,
    probes: Arc<StoreProbes>,
    baseline: Counters,
    /// Those of its first visit.
    labels: Option<LabelSet>,
}

/// One call of `observe`.
pub(crate) struct Visit {
    tenancy: Arc<Tenancy>,
    programs: Arc<Programs>,
}

impl Collector {
    pub fn new(programs: &Arc<Programs>) -> Arc<Self> {
        Arc::new(Self {
            programs: programs.clone(),
            state: Mutex::default(),
        })
    }

    pub fn visit<T>(&self, store: &mut Store<T>, labels: Option<LabelSet>) -> Result<Visit, Error> {
        let tenancy = self.programs.tenancy(store)?;
        let mut hook = Hook::new(&self.programs, &tenancy);
        store.call_hook(move |_, transition| {
            hook.on_transition(transition);
            Ok(())
        });
        if let Some(callback) = self.programs.settings.epoch_callback.clone() {
            let hook = Hook::new(&self.programs, &tenancy);
            store.epoch_deadline_callback(move |_| {
                let update = callback();
                let yields = matches!(
                    update,
                    UpdateDeadline::Yield(_) | UpdateDeadline::YieldCustom(..)
                );
                hook.on_epoch_check(yields);
                Ok(update)
            });
        }

        let state = &mut *lock(&self.state);
        if !state
            .stores
            .iter()
            .any(|known| Arc::ptr_eq(&known.probes, &tenancy.probes))
        {
            for gone in state
                .stores
                .extract_if(.., |known| known.tenancy.strong_count() == 0)
            {
                if let Some(harvest) = &mut state.harvest {
                    harvest.add(&gone.probes, &gone.baseline, gone.labels, &self.programs);
                }
            }
            let baseline =
                (state.harvest.as_ref()).map(|_| Counters::of(&tenancy.probes, &self.programs));
            state.stores.push(Observed {
                tenancy: Arc::downgrade(&tenancy),
                probes: tenancy.probes.clone(),
                baseline: baseline.unwrap_or_default(),
                labels,
            });
        }
        Ok(Visit {
            tenancy,
            programs: self.programs.clone(),
        })
    }

    fn complete(&self, harvest: Option<Harvest>, stores: &[Observed]) -> RawProfile {
        let Some(mut harvest) = harvest else {
            return RawProfile::default();
        };
        for store in stores {
            harvest.add(&store.probes, &store.baseline, store.labels, &self.programs);
        }
        harvest.finish(&self.programs)
    }
}

impl Visit {
    /// Runs one stretch of the visit, all of it on this thread.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        memory::lend(&self.tenancy, work)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        Hook::new(&self.programs, &self.tenancy).stop_timing();
    }
}

impl Collect for Collector {
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        let mut state = lock(&self.state);
        state.harvest = Some(Harvest::default());
        state
            .stores
            .retain(|store| store.tenancy.strong_count() > 0);
        for store in &mut state.stores {
            store.baseline = Counters::of(&store.probes, &self.programs);
        }
        Ok(None)
    }

    fn snapshot(&self) -> RawProfile {
        let state = lock(&self.state);
        self.complete(state.harvest.clone(), &state.stores)
    }

    fn stop(&self) -> RawProfile {
        let mut state = lock(&self.state);
        let raw = self.complete(state.harvest.take(), &state.stores);
        state
            .stores
            .retain(|store| store.tenancy.strong_count() > 0);
        state
            .stores
            .iter_mut()
            .for_each(|store| store.baseline = Counters::default());
        raw
    }
}
