//! The callbacks that take the epoch sampler's samples in one store.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use wasmheat_core::event::Event;
use wasmheat_core::raw::{Marker, RawFrame};
use wasmheat_core::sync::lock;
use wasmtime::{CallHook, UpdateDeadline};

use super::EpochCollector;
use super::account::{Account, HostCall, Totals};
use crate::collect::Labelling;
use crate::engine::store::StoreView;
use crate::platform::thread_cpu;
use crate::unwind::{backtrace, language};

const FRESH_NANOSECONDS: u64 = 100_000;

/// Shared with the store's callbacks, which outlive the observation. One thread at a time writes it.
pub(super) struct StoreSampler {
    pub collector: Arc<EpochCollector>,
    labels: Labelling,
    pub is_active: AtomicBool,
    /// The thread of its scope, or 0 between polls. Dropping a suspended future runs the call hook then.
    thread: AtomicUsize,
    /// Wasmtime runs the call hook around an epoch check, as it does around a call of the host.
    is_in_check: AtomicBool,
    has_yielded: AtomicBool,
    pub seen_ticks: AtomicU64,
    entered_host_at: AtomicU64,
    known_cpu: AtomicU64,
    cpu_known_at: AtomicU64,
    /// Added to this thread's CPU clock, gives the observation's CPU time. Between polls it is that time.
    cpu_offset: AtomicU64,
    fuel_left: AtomicU64,
    pub burnt: Arc<AtomicU64>,
}

thread_local! {
    /// The samplers that have a scope on this thread, outermost first.
    static RUNNING: RefCell<Vec<Arc<StoreSampler>>> = const { RefCell::new(Vec::new()) };
}

/// One closure or poll of an observation that measures time.
pub(super) struct Scope<'a> {
    sampler: &'a Arc<StoreSampler>,
    /// The sampler of the same recording whose guest has called the host, and its reading and the
    /// ticks at the start. The time of this scope is not that guest's too.
    outer: Option<(Arc<StoreSampler>, u64, u64)>,
}

fn this_thread() -> usize {
    RUNNING.with(|running| std::ptr::from_ref(running).addr())
}

impl<'a> Scope<'a> {
    pub fn enter(sampler: &'a Arc<StoreSampler>) -> Self {
        let collector = &sampler.collector;
        let outer = RUNNING.with_borrow_mut(|running| {
            let outer = running
                .iter()
                .rfind(|it| Arc::ptr_eq(&it.collector, collector))
                .cloned();
            running.push(sampler.clone());
            outer
        });
        let outer = outer.map(|it| (it.clone(), it.reading(), collector.ticks.load(Relaxed)));
        if collector.event() == Event::Cpu {
            sampler.cpu_offset.fetch_sub(thread_cpu(), Relaxed);
        }
        sampler.thread.store(this_thread(), Relaxed);
        Self { sampler, outer }
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let sampler = self.sampler;
        if sampler.collector.event() == Event::Cpu {
            sampler.cpu_offset.fetch_add(thread_cpu(), Relaxed);
        }
        sampler.thread.store(0, Relaxed);
        RUNNING.with_borrow_mut(|running| running.retain(|it| !Arc::ptr_eq(it, sampler)));
        if let Some((outer, reading, ticks)) = self.outer.take() {
            let passed = sampler.collector.ticks.load(Relaxed) - ticks;
            outer.seen_ticks.fetch_add(passed, Relaxed);
            let weight = outer.reading().saturating_sub(reading);
            outer.book(|account, _| account.skip(weight));
        }
    }
}

impl StoreSampler {
    pub fn new(
        collector: Arc<EpochCollector>,
        labels: Labelling,
        fuel_left: u64,
        now: u64,
    ) -> Self {
        Self {
            labels,
            is_active: AtomicBool::new(true),
            thread: AtomicUsize::new(0),
            is_in_check: AtomicBool::new(false),
            has_yielded: AtomicBool::new(false),
            seen_ticks: AtomicU64::new(collector.ticks.load(Relaxed)),
            entered_host_at: AtomicU64::new(now),
            known_cpu: AtomicU64::new(0),
            cpu_known_at: AtomicU64::new(now),
            cpu_offset: AtomicU64::new(0),
            fuel_left: AtomicU64::new(fuel_left),
            burnt: Arc::default(),
            collector,
        }
    }

    /// The store's epoch callback.
    pub fn on_check(&self, store: &dyn StoreView) -> UpdateDeadline {
        let ask_host = || (self.collector.settings.common.epoch_callback.as_ref()).map(|ask| ask());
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
        if self.collector.event() == Event::Wall {
            let frames = self.stack(store, None);
            self.book(|account, totals| {
                account.hold(totals.raw.stack(self.labels.of_stack(&frames), &frames));
            });
        }
        update
    }

    /// The ticks that passed during a yield are no samples. Its wall time goes to its stack.
    fn leave_check(&self) {
        self.is_in_check.store(false, Relaxed);
        if self.has_yielded.swap(false, Relaxed) {
            (self.seen_ticks).store(self.collector.ticks.load(Relaxed), Relaxed);
            if self.collector.event() == Event::Wall {
                self.book(|account, totals| account.settle(totals, self.reading()));
            }
        }
    }

    pub fn on_transition(&self, store: &dyn StoreView, transition: CallHook) {
        if matches!(transition, CallHook::ReturningFromHost) && self.is_in_check.load(Relaxed) {
            return self.leave_check();
        }
        let collector = &self.collector;
        self.note_fuel(store);
        let ticks = (collector.ticks.load(Relaxed)).saturating_sub(self.seen_ticks.load(Relaxed));
        if ticks > 0 {
            match self.is_on_other_thread() {
                true => self.book(|_, totals| totals.has_other_thread = true),
                false => self.sample(store, transition, ticks),
            }
            // Ticks that came while sampling are ours, and not the host's.
            self.seen_ticks
                .store(collector.ticks.load(Relaxed), Relaxed);
        }
        if transition.entering_host() && collector.event() == Event::Cpu {
            self.note_host_entry();
        }
    }

    fn sample(&self, store: &dyn StoreView, transition: CallHook, ticks: u64) {
        let was_in_host = transition.exiting_host();
        let leaf = match transition {
            _ if was_in_host => Some(RawFrame::Exit),
            CallHook::ReturningFromWasm => Some(RawFrame::Marker(Marker::Unsampled)),
            _ => None,
        };
        if self.collector.event() == Event::Fuel && leaf.is_some() {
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
        self.book(|account, totals| {
            let node = totals.raw.stack(self.labels.of_stack(&frames), &frames);
            if was_in_host {
                account.in_host(totals, node, ticks, reading, call);
            } else {
                account.in_guest(totals, node, reading);
            }
        });
    }

    /// `leaf` goes under the guest's innermost frame.
    fn stack(&self, store: &dyn StoreView, leaf: Option<RawFrame>) -> Vec<RawFrame> {
        let settings = &self.collector.settings;
        let (guests, max_depth) = (settings.guests.read(), settings.common.max_depth);
        let mut frames = backtrace::capture(store, &guests, max_depth);
        frames.splice(..0, leaf);
        language::at_exit(frames, store.address(), &guests, max_depth)
    }

    /// Reading the CPU clock is a system call, so a recent reading serves for a burst of calls.
    fn note_host_entry(&self) {
        let now = self.collector.now();
        self.entered_host_at.store(now, Relaxed);
        if now - self.cpu_known_at.load(Relaxed) > FRESH_NANOSECONDS && !self.is_on_other_thread() {
            self.known_cpu.store(self.reading(), Relaxed);
            self.cpu_known_at.store(now, Relaxed);
        }
    }

    pub fn book(&self, entry: impl FnOnce(&mut Account, &mut Totals)) {
        let state = &mut *lock(&self.collector.state);
        if let (Some(account), Some(totals)) =
            (state.accounts.get_mut(&self.key()), &mut state.totals)
        {
            entry(account, totals);
        }
    }

    pub fn reading(&self) -> u64 {
        match self.collector.event() {
            Event::Fuel => self.burnt.load(Relaxed),
            Event::Wall => self.collector.now(),
            _ if self.thread.load(Relaxed) == 0 => self.cpu_offset.load(Relaxed),
            _ => (self.cpu_offset.load(Relaxed)).wrapping_add(thread_cpu()),
        }
    }

    /// Whether the closure has handed the store to a thread whose CPU clock is not the one we read.
    fn is_on_other_thread(&self) -> bool {
        self.collector.event() == Event::Cpu
            && ![0, this_thread()].contains(&self.thread.load(Relaxed))
    }

    /// Looking at every transition tells fuel that was burnt from fuel that the host has added.
    pub fn note_fuel(&self, store: &dyn StoreView) {
        if self.collector.event() == Event::Fuel
            && let Some(left) = store.fuel_left()
        {
            let burnt = self.fuel_left.load(Relaxed).saturating_sub(left);
            self.burnt
                .store(self.burnt.load(Relaxed).saturating_add(burnt), Relaxed);
            self.fuel_left.store(left, Relaxed);
        }
    }

    pub fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
