//! The epoch sampler: a thread advances the engine's epoch, and the guest stops at its next check.

mod account;
mod observation;
mod store_sampler;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{RawFrame, RawProfile};
use wasmheat_core::resolve::Recorded;
use wasmheat_core::sync::lock;
use wasmtime::{Config, OperatorCost};

use self::account::{Account, Totals};
use self::observation::EpochObservation;
use super::schedule::Schedule;
use super::settings::{CommonSettings, MAX_DEPTH, SamplerSettings};
use super::waits::{WaitId, WaitRecorder, Waits};
use super::{Collector, CollectorFactory, Extent, Labelling, Observation, Worker};
use crate::engine::engines::EngineSet;
use crate::engine::guests::Guests;
use crate::engine::store::AnyStore;

pub struct EpochFactory {
    pub guests: Arc<Guests>,
    pub common: CommonSettings,
    pub sampler: SamplerSettings,
    /// What the engine is to charge, in a profile of fuel.
    pub operator_cost: Box<OperatorCost>,
}

struct EpochCollector {
    settings: Arc<EpochFactory>,
    origin: Instant,
    /// Counts our own ticks, as others may advance the same engine's epoch.
    ticks: AtomicU64,
    engines: EngineSet,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` between recordings.
    totals: Option<Totals>,
    /// One for each observation that is under way.
    accounts: HashMap<usize, Account>,
    /// Those of tasks.
    waits: Waits,
}

impl CollectorFactory for EpochFactory {
    fn configure(&self, config: &mut Config) {
        config.epoch_interruption(true);
        // One more than is kept, which tells a full stack from a cut one.
        config
            .wasm_backtrace_max_frames((self.common.max_depth.min(MAX_DEPTH) + 1).try_into().ok());
        if self.common.event == Event::Fuel {
            config.consume_fuel(true);
            if *self.operator_cost != OperatorCost::new() {
                config.operator_cost((*self.operator_cost).clone());
            }
        }
    }

    fn collector(self: Arc<Self>, _: Extent) -> Arc<dyn Collector> {
        Arc::new(EpochCollector {
            settings: self,
            origin: Instant::now(),
            ticks: AtomicU64::new(0),
            engines: EngineSet::default(),
            state: Mutex::default(),
        })
    }
}

impl EpochCollector {
    fn event(&self) -> Event {
        self.settings.common.event
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn tick(&self, count: u64) {
        self.ticks.fetch_add(count, Relaxed);
        self.engines.for_each(|engine| engine.increment_epoch());
    }

    /// The profile up to now, from the totals that `get` copies or takes.
    fn read(&self, get: impl FnOnce(&mut Option<Totals>) -> Option<Totals>) -> Recorded {
        let (state, now) = (&mut *lock(&self.state), self.now());
        if let Some(totals) = &mut state.totals {
            (state.waits).book(&mut totals.raw, now, self.settings.sampler.period());
        }
        let totals = get(&mut state.totals).unwrap_or_default();
        totals.close(state.accounts.values(), now).into()
    }
}

impl WaitRecorder for EpochCollector {
    fn is_recording(&self) -> bool {
        lock(&self.state).totals.is_some()
    }

    fn begin_wait(&self, stacks: Vec<Vec<RawFrame>>) -> WaitId {
        lock(&self.state).waits.begin(stacks, self.now())
    }

    fn end_wait(&self, wait: WaitId) {
        let State { totals, waits, .. } = &mut *lock(&self.state);
        let raw = totals.as_mut().map(|totals| &mut totals.raw);
        waits.end(wait, raw, self.now(), self.settings.sampler.period());
    }
}

impl Collector for EpochCollector {
    fn observe(
        self: Arc<Self>,
        store: &mut dyn AnyStore,
        labels: Labelling,
    ) -> Result<Box<dyn Observation>, Error> {
        Ok(Box::new(EpochObservation::new(self, store, labels)?))
    }

    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        let mut schedule = Schedule::new(self.settings.sampler.period(), self.now());
        let collector = self.clone();
        let mut state = lock(&self.state);
        let ticker = Worker::spawn("wasmheat-epoch", move || {
            let now = collector.now();
            if now >= schedule.due() {
                collector.tick(schedule.advance(now).count);
            }
            Duration::from_nanos(schedule.due().saturating_sub(collector.now()))
        })?;
        state.totals.insert(Totals::default()).raw =
            RawProfile::new(self.settings.sampler.timeline);
        for account in state.accounts.values_mut() {
            account.reopen(self.now());
        }
        state.waits.restart(self.now());
        Ok(Some(ticker))
    }

    fn snapshot(&self) -> Recorded {
        self.read(|totals| totals.clone())
    }

    fn stop(&self) -> Recorded {
        self.read(Option::take)
    }
}
