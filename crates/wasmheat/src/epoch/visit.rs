//! The callbacks that take the epoch sampler's samples in one store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use wasmtime::{CallHook, Store, StoreContextMut, UpdateDeadline};

use super::account::{Account, HostCall, Ledger};
use super::{Collector, backtrace};
use crate::labels::LabelSet;
use crate::raw::{Marker, RawFrame};
use crate::sync::lock;
use crate::{Error, Event, clock};

/// An epoch deadline that never comes, and does not overflow when the epoch is added to it.
const NEVER: u64 = u64::MAX / 2;
const FRESH_NANOSECONDS: u64 = 100_000;

/// One call of `observe`.
pub(crate) struct Visit(Arc<Probe>);

/// Shared with the store's callbacks, which outlive the visit. One thread at a time writes it.
struct Probe {
    collector: Arc<Collector>,
    labels: Option<LabelSet>,
    is_active: AtomicBool,
    /// False between polls. Dropping a suspended future runs the call hook then.
    is_on_thread: AtomicBool,
    /// Wasmtime runs the call hook around an epoch check, as it does around a call of the host.
    is_in_check: AtomicBool,
    has_yielded: AtomicBool,
    seen_ticks: AtomicU64,
    entered_host_at: AtomicU64,
    known_cpu: AtomicU64,
    cpu_known_at: AtomicU64,
    /// Added to this thread's CPU clock, gives the visit's CPU time. Between polls it is that time.
    cpu_offset: AtomicU64,
    fuel_left: AtomicU64,
    burnt: Arc<AtomicU64>,
}

impl Collector {
    pub fn visit<T>(
        self: &Arc<Self>,
        store: &mut Store<T>,
        labels: Option<LabelSet>,
    ) -> Result<Visit, Error> {
        let missing = |setting: &str| {
            Error::Settings(format!(
                "the epoch sampler needs an engine with {setting}; pass its Config to \
                 Builder::configure"
            ))
        };
        let engine = store.engine();
        self.engines.admit(engine, || {
            (engine.get_epoch_interruption().then_some(()))
                .ok_or_else(|| missing("epoch interruption"))
        })?;
        let fuel_left = match self.settings.event {
            Event::Fuel => store.get_fuel().map_err(|_| missing("fuel metering"))?,
            _ => 0,
        };
        let now = self.now();
        let probe = Arc::new(Probe {
            collector: self.clone(),
            labels,
            is_active: AtomicBool::new(true),
            is_on_thread: AtomicBool::new(false),
            is_in_check: AtomicBool::new(false),
            has_yielded: AtomicBool::new(false),
            seen_ticks: AtomicU64::new(self.ticks.load(Relaxed)),
            entered_host_at: AtomicU64::new(now),
            known_cpu: AtomicU64::new(0),
            cpu_known_at: AtomicU64::new(now),
            cpu_offset: AtomicU64::new(0),
            fuel_left: AtomicU64::new(fuel_left),
            burnt: Arc::default(),
        });
        let account = Account::new(self.settings.event, probe.burnt.clone(), now);
        lock(&self.state).accounts.insert(probe.key(), account);

        let on_epoch = probe.clone();
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |store| Ok(on_epoch.on_check(&store)));
        let on_call = probe.clone();
        store.call_hook(move |store, transition| {
            if on_call.is_active.load(Relaxed) {
                on_call.on_transition(&store, transition);
            }
            Ok(())
        });
        Ok(Visit(probe))
    }
}

impl Visit {
    /// Runs one stretch of the visit, all of it on this thread.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Pause<'a>(&'a Probe);
        impl Drop for Pause<'_> {
            fn drop(&mut self) {
                self.0.cpu_offset.fetch_add(clock::thread_cpu(), Relaxed);
                self.0.is_on_thread.store(false, Relaxed);
            }
        }

        let _pause = (self.0.collector.settings.event == Event::Cpu).then(|| {
            self.0.cpu_offset.fetch_sub(clock::thread_cpu(), Relaxed);
            self.0.is_on_thread.store(true, Relaxed);
            Pause(&self.0)
        });
        work()
    }

    pub fn finish<T>(&self, store: &mut Store<T>) {
        self.0.note_fuel(|| store.get_fuel());
        store.set_epoch_deadline(NEVER);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let probe = &self.0;
        probe.is_active.store(false, Relaxed);
        let reading = probe.reading();
        let state = &mut *lock(&probe.collector.state);
        if let (Some(account), Some(ledger)) =
            (state.accounts.remove(&probe.key()), &mut state.ledger)
        {
            account.end(ledger, reading);
        }
    }
}

impl Probe {
    /// The store's epoch callback.
    fn on_check<T>(&self, store: &StoreContextMut<'_, T>) -> UpdateDeadline {
        let ask_host = || (self.collector.settings.epoch_callback.as_ref()).map(|ask| ask());
        if !self.is_active.load(Relaxed) {
            // The deadline is the host's own again, and so must its effect be.
            return ask_host().unwrap_or(UpdateDeadline::Interrupt);
        }
        self.on_transition(store, CallHook::CallingHost);
        self.is_in_check.store(true, Relaxed);
        let update = match ask_host() {
            None | Some(UpdateDeadline::Continue(_)) => return UpdateDeadline::Continue(1),
            Some(UpdateDeadline::Yield(_)) => UpdateDeadline::Yield(1),
            Some(UpdateDeadline::YieldCustom(_, future)) => UpdateDeadline::YieldCustom(1, future),
            Some(other) => return other,
        };
        self.has_yielded.store(true, Relaxed);
        if self.collector.settings.event == Event::Wall {
            let frames = self.stack(store, None);
            self.book(|account, ledger| {
                account.hold(ledger.raw.labelled_stack(self.labels, &frames));
            });
        }
        update
    }

    /// The ticks that passed during a yield are no samples. Its wall time goes to its stack.
    fn leave_check(&self) {
        self.is_in_check.store(false, Relaxed);
        if self.has_yielded.swap(false, Relaxed) {
            (self.seen_ticks).store(self.collector.ticks.load(Relaxed), Relaxed);
            if self.collector.settings.event == Event::Wall {
                self.book(|account, ledger| account.settle(ledger, self.reading()));
            }
        }
    }

    fn on_transition<T>(&self, store: &StoreContextMut<'_, T>, transition: CallHook) {
        if matches!(transition, CallHook::ReturningFromHost) && self.is_in_check.load(Relaxed) {
            return self.leave_check();
        }
        let collector = &self.collector;
        self.note_fuel(|| store.get_fuel());
        let ticks = collector.ticks.load(Relaxed) - self.seen_ticks.load(Relaxed);
        if ticks > 0 {
            self.sample(store, transition, ticks);
            // Ticks that came while sampling are ours, and not the host's.
            self.seen_ticks
                .store(collector.ticks.load(Relaxed), Relaxed);
        }
        if transition.entering_host() && collector.settings.event == Event::Cpu {
            self.note_host_entry();
        }
    }

    fn sample<T>(&self, store: &StoreContextMut<'_, T>, transition: CallHook, ticks: u64) {
        let was_in_host = transition.exiting_host();
        let leaf = match transition {
            _ if was_in_host => Some(RawFrame::Exit),
            CallHook::ReturningFromWasm => Some(RawFrame::Marker(Marker::Unsampled)),
            _ => None,
        };
        if self.collector.settings.event == Event::Fuel && leaf.is_some() {
            return;
        }
        let frames = self.stack(store, leaf);
        let reading = self.reading();
        let entered_at = self.entered_host_at.load(Relaxed);
        let cpu_at_entry =
            self.known_cpu.load(Relaxed) + (entered_at - self.cpu_known_at.load(Relaxed));
        let call = HostCall {
            elapsed: self.collector.now() - entered_at,
            cpu: reading.saturating_sub(cpu_at_entry),
        };
        self.book(|account, ledger| {
            let node = ledger.raw.labelled_stack(self.labels, &frames);
            if was_in_host {
                account.in_host(ledger, node, ticks, reading, call);
            } else {
                account.in_guest(ledger, node, reading);
            }
        });
    }

    /// `leaf` goes under the guest's innermost frame.
    fn stack<T>(&self, store: &StoreContextMut<'_, T>, leaf: Option<RawFrame>) -> Vec<RawFrame> {
        let Collector {
            settings, guests, ..
        } = &*self.collector;
        let mut frames = backtrace::capture(store, &guests.read(), settings.max_depth);
        frames.splice(..0, leaf);
        #[cfg(signal_sampler)]
        let frames = crate::signal::restack(
            frames,
            crate::stores::StorePlace::around(store.data()),
            &guests.read(),
            settings.max_depth,
        );
        frames
    }

    /// Reading the CPU clock is a system call, so a recent reading serves for a burst of calls.
    fn note_host_entry(&self) {
        let now = self.collector.now();
        self.entered_host_at.store(now, Relaxed);
        if now - self.cpu_known_at.load(Relaxed) > FRESH_NANOSECONDS {
            self.known_cpu.store(self.reading(), Relaxed);
            self.cpu_known_at.store(now, Relaxed);
        }
    }

    fn book(&self, entry: impl FnOnce(&mut Account, &mut Ledger)) {
        let state = &mut *lock(&self.collector.state);
        if let (Some(account), Some(ledger)) =
            (state.accounts.get_mut(&self.key()), &mut state.ledger)
        {
            entry(account, ledger);
        }
    }

    fn reading(&self) -> u64 {
        match self.collector.settings.event {
            Event::Fuel => self.burnt.load(Relaxed),
            Event::Wall => self.collector.now(),
            _ if self.is_on_thread.load(Relaxed) => {
                (self.cpu_offset.load(Relaxed)).wrapping_add(clock::thread_cpu())
            }
            _ => self.cpu_offset.load(Relaxed),
        }
    }

    /// Looking at every transition tells fuel that was burnt from fuel that the host has added.
    fn note_fuel(&self, fuel_left: impl FnOnce() -> wasmtime::Result<u64>) {
        if self.collector.settings.event == Event::Fuel
            && let Ok(left) = fuel_left()
        {
            let burnt = self.fuel_left.load(Relaxed).saturating_sub(left);
            self.burnt
                .store(self.burnt.load(Relaxed).saturating_add(burnt), Relaxed);
            self.fuel_left.store(left, Relaxed);
        }
    }

    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
