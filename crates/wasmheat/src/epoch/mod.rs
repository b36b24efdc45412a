//! The epoch sampler: a thread advances the engine's epoch, and the guest stops at its next check.

mod account;
mod backtrace;
mod visit;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::account::{Account, Ledger};
pub(crate) use self::visit::Visit;
use crate::Error;
use crate::engines::Engines;
use crate::guests::Guests;
use crate::raw::RawProfile;
use crate::sampling::Collect;
use crate::schedule::Schedule;
use crate::settings::Settings;
use crate::sync::lock;
use crate::worker::Worker;

pub(crate) struct Collector {
    settings: Arc<Settings>,
    guests: Arc<Guests>,
    origin: Instant,
    /// Counts our own ticks, as others may advance the same engine's epoch.
    ticks: AtomicU64,
    engines: Engines,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` between recordings.
    ledger: Option<Ledger>,
    /// One for each visit that is under way.
    accounts: HashMap<usize, Account>,
}

impl Collector {
    pub fn new(settings: &Arc<Settings>, guests: &Arc<Guests>) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            guests: guests.clone(),
            origin: Instant::now(),
            ticks: AtomicU64::new(0),
            engines: Engines::default(),
            state: Mutex::default(),
        })
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn tick(&self, count: u64) {
        self.ticks.fetch_add(count, Relaxed);
        self.engines.for_each(|engine| engine.increment_epoch());
    }
}

impl Collect for Collector {
    fn start(self: Arc<Self>) -> Result<Option<Worker>, Error> {
        let mut schedule = Schedule::new(self.settings.period(), self.now());
        let collector = self.clone();
        let mut state = lock(&self.state);
        let ticker = Worker::spawn("wasmheat-epoch", move || {
            let now = collector.now();
            if now >= schedule.due() {
                collector.tick(schedule.advance(now).count);
            }
            Duration::from_nanos(schedule.due().saturating_sub(collector.now()))
        })?;
        state.ledger.insert(Ledger::default()).raw = RawProfile::new(self.settings.timeline);
        for account in state.accounts.values_mut() {
            account.reopen(self.now());
        }
        Ok(Some(ticker))
    }

    fn snapshot(&self) -> RawProfile {
        let state = lock(&self.state);
        let ledger = state.ledger.clone().unwrap_or_default();
        ledger.close(state.accounts.values(), self.now())
    }

    fn stop(&self) -> RawProfile {
        let mut state = lock(&self.state);
        let ledger = state.ledger.take().unwrap_or_default();
        ledger.close(state.accounts.values(), self.now())
    }
}
