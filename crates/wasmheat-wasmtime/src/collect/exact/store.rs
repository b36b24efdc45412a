//! The host's side of the probes in one store.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use wasmheat_core::error::Error;
use wasmheat_core::raw::LabelCell;
use wasmheat_rewrite::probes::Measure;
use wasmheat_rewrite::probes::abi::{self, record, slot, timer};
use wasmtime::{CallHook, Engine};

use super::ExactFactory;
use super::memory::Arena;
use crate::engine::calls::{CallIndex, PerCall, Transition};

/// The store's instances and its call hook hold this, so it ends with the store.
pub(super) struct StoreState {
    /// A collector keeps the counters, to read them once more after the store has been dropped.
    pub arena: Arc<Arena>,
    /// The word that the last entry into the host changed to say that its site has seen one, or 0.
    new_host_mark: AtomicU32,
    /// The timer that an epoch check has stopped, or 0.
    paused_timer: AtomicU32,
    /// Each call hook holds a clone, so it shows if the host has replaced ours.
    pub hook_token: Arc<()>,
}

impl StoreState {
    pub fn new(engine: &Engine) -> Result<Arc<Self>, Error> {
        let arena = Arena::new(engine).map_err(|source| Error::System {
            action: "map the probe memory",
            source,
        })?;
        arena.set_word(abi::SPARE_EDGE + record::TARGET, abi::SPARE_NODE);
        arena.set_word(abi::TOP, abi::HEAP.start);
        arena.set_word(abi::SITE, abi::ROOT_SLOT);
        arena.set_word(abi::TIMER, abi::IDLE_TIMER);
        arena.set_long(abi::TIMER_START, abi::NOT_TIMING);
        arena.set_long(abi::RANDOM, RandomState::new().hash_one(0));
        Ok(Arc::new(Self {
            arena: Arc::new(arena),
            new_host_mark: AtomicU32::new(0),
            paused_timer: AtomicU32::new(0),
            hook_token: Arc::default(),
        }))
    }
}

/// The store's call hook. It tells the probes the time, and keeps their state right where
/// they cannot: across the host's calls, traps, and the turns of tasks.
pub(super) struct Hook {
    factory: Arc<ExactFactory>,
    store_state: Arc<StoreState>,
    /// `Some` when timing, with the threshold for picking intervals.
    timing: Option<Option<u32>>,
    crossings: PerCall<Crossing>,
    /// Those of the task that is running, if tasks have their own.
    pub task_labels: Option<Arc<LabelCell>>,
}

/// A call between host and guest that has not returned, and the state before it.
#[derive(Clone, Copy, Default)]
struct Crossing {
    site: u32,
    entry_link: u32,
    /// The timer that it stopped, if it stopped one.
    timer: Option<u32>,
    /// While other tasks have their turn: the timer that it was running, and until when.
    suspension: Option<(u32, u64)>,
}

impl Hook {
    pub fn new(factory: &Arc<ExactFactory>, store_state: &Arc<StoreState>) -> Self {
        let timing = match factory.measure() {
            Measure::Time { threshold, .. } => Some(threshold),
            _ => None,
        };
        Self {
            factory: factory.clone(),
            store_state: store_state.clone(),
            timing,
            crossings: PerCall::default(),
            task_labels: None,
        }
    }

    pub fn on_transition(&mut self, transition: &Transition) {
        if let Some(call) = transition.suspended.filter(|_| self.timing.is_some()) {
            let timer = self.switch(abi::IDLE_TIMER);
            self.crossings[call].suspension = Some((timer, self.factory.stopwatch.ticks()));
        }
        let [site, entry_link] =
            [abi::SITE, abi::ENTRY_LINK].map(|at| self.store_state.arena.word(at));
        let timer = match transition.kind {
            CallHook::CallingHost => self.enter_host(site),
            CallHook::CallingWasm => self.enter_guest(transition.caller),
            CallHook::ReturningFromHost => return self.leave(transition.call, true),
            CallHook::ReturningFromWasm => return self.leave(transition.call, false),
        };
        if let Some(call) = transition.call {
            self.crossings[call] = Crossing {
                site,
                entry_link,
                timer,
                suspension: None,
            };
        }
    }

    fn leave(&self, call: Option<CallIndex>, is_from_host: bool) {
        let arena = &self.store_state.arena;
        if let timer @ 1.. = self.store_state.paused_timer.load(Relaxed) {
            self.store_state.paused_timer.store(0, Relaxed);
            self.switch(timer);
        }
        let Some(crossing) = call.map(|call| self.crossings[call]) else {
            return;
        };
        arena.set_word(abi::SITE, crossing.site);
        arena.set_word(abi::ENTRY_LINK, crossing.entry_link);
        // A call lasts until it returns, whoever has run in between.
        if let Some((waiting, since)) = crossing.suspension {
            let waited = self.factory.stopwatch.ticks().wrapping_sub(since);
            let sampled = (waited as f64 * self.factory.settings.sample_ratio) as u64;
            let time = waiting.wrapping_add(timer::TIME);
            arena.set_long(time, arena.long(time).wrapping_add(sampled));
            if crossing.timer.is_none() {
                self.switch(waiting);
            }
        }
        if let Some(timer) = crossing.timer {
            self.switch(timer);
            // The engine may have been preparing a call that is yet to be made.
            arena.set_word(abi::MAY_REACH_HOST, is_from_host.into());
        }
    }

    /// The entry into the host that has just been seen is an epoch check, which calls no import.
    /// If the guest yields there, the time until it goes on is no function's.
    pub fn on_epoch_check(&self, yields: bool) {
        let store_state = &self.store_state;
        if let mark @ 1.. = store_state.new_host_mark.swap(0, Relaxed) {
            store_state.arena.set_word(mark, 0);
        }
        if yields && self.timing.is_some() {
            (store_state.paused_timer).store(self.switch(abi::IDLE_TIMER), Relaxed);
        }
    }

    /// A panic in a host function unwinds past the hook, and leaves the guest's timer running.
    pub fn stop_timing(&self) {
        if self.timing.is_some() && self.store_state.arena.word(abi::TIMER) != abi::IDLE_TIMER {
            self.switch(abi::IDLE_TIMER);
        }
    }

    fn enter_host(&self, site: u32) -> Option<u32> {
        let arena = &self.store_state.arena;
        self.store_state.new_host_mark.store(0, Relaxed);
        if arena.word(abi::WANTS_TIME) != 0 {
            arena.set_word(abi::WANTS_TIME, 0);
            arena.set_long(abi::CLOCK_ANSWER, self.factory.stopwatch.ticks());
            return None;
        }
        let mark = slot::has_seen_host(site);
        if arena.word(mark) == 0 {
            arena.set_word(mark, 1);
            self.store_state.new_host_mark.store(mark, Relaxed);
        }
        // Otherwise it is the engine at work for an instruction, in that function's time.
        (arena.word(abi::MAY_REACH_HOST) != 0).then(|| {
            arena.set_word(abi::MAY_REACH_HOST, 0);
            self.switch(slot::host_timer(site))
        })
    }

    fn enter_guest(&self, caller: Option<CallIndex>) -> Option<u32> {
        let arena = &self.store_state.arena;
        let link = match caller.map(|host| self.crossings[host]) {
            // No function with probes lies between two calls of the host.
            Some(host) if host.site == abi::ENTRY_SLOT => host.entry_link,
            Some(host) => host.site,
            None => (self.task_labels.as_ref().and_then(|it| it.get()))
                .map_or(abi::ROOT_SLOT, |labels| abi::task_link(labels.number())),
        };
        arena.set_word(abi::ENTRY_LINK, link);
        arena.set_word(
            abi::SITE,
            if link == abi::ROOT_SLOT {
                link
            } else {
                abi::ENTRY_SLOT
            },
        );
        self.timing.map(|_| arena.word(abi::TIMER))
    }

    /// Stops the running timer and starts `next`, as the probes' own `switch` does. Returns the one
    /// that it has stopped.
    fn switch(&self, next: u32) -> u32 {
        let (arena, stopwatch) = (&self.store_state.arena, &self.factory.stopwatch);
        let (stopped, start) = (arena.word(abi::TIMER), arena.long(abi::TIMER_START));
        let mut now = stopwatch.ticks();
        if start != abi::NOT_TIMING {
            for (field, amount) in [
                (timer::TIME, now.wrapping_sub(start)),
                (timer::INTERVALS, 1),
            ] {
                let address = stopped.wrapping_add(field);
                arena.set_long(address, arena.long(address).wrapping_add(amount));
            }
        }
        if let Some(Some(threshold)) = self.timing {
            let random = arena
                .long(abi::RANDOM)
                .wrapping_mul(abi::RANDOM_MULTIPLIER)
                .wrapping_add(1);
            arena.set_long(abi::RANDOM, random);
            if random >> 32 >= threshold.into() {
                now = abi::NOT_TIMING;
            }
        }
        arena.set_long(abi::TIMER_START, now);
        arena.set_word(abi::TIMER, next);
        stopped
    }
}
