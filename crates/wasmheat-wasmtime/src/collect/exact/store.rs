//! The host's side of the probes in one store.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use wasmheat_core::error::Error;
use wasmheat_core::raw::LabelCell;
use wasmheat_core::sync::lock;
use wasmheat_rewrite::probes::Measure;
use wasmheat_rewrite::probes::abi::{self, edge, slot, timer};
use wasmtime::{CallHook, Engine};

use super::ExactFactory;
use super::memory::Arena;
use super::tree::Tree;
use crate::engine::calls::{CallIndex, PerCall, Transition};

/// The store's instances and its call hook hold this, so it ends with the store.
pub(super) struct StoreState {
    /// A collector keeps the counters, to read them once more after the store has been dropped.
    pub probes: Arc<StoreProbes>,
    /// The word that the last entry into the host changed to say that its site has seen one, or 0.
    new_host_mark: AtomicU32,
    /// The timer that an epoch check has stopped, or 0.
    paused_timer: AtomicU32,
}

pub(super) struct StoreProbes {
    pub arena: Arena,
    pub tree: Mutex<Tree>,
}

impl StoreState {
    pub fn new(engine: &Engine, factory: &ExactFactory) -> Result<Arc<Self>, Error> {
        let arena = Arena::new(engine).map_err(|source| Error::System {
            action: "map the probe memory",
            source,
        })?;
        arena.set_word(abi::SPARE_EDGE + edge::NODE, abi::SPARE_NODE);
        arena.set_word(abi::SITE, abi::ROOT_SLOT);
        arena.set_word(abi::TIMER, abi::IDLE_TIMER);
        arena.set_long(abi::TIMER_START, abi::NOT_TIMING);
        arena.set_long(abi::RANDOM, RandomState::new().hash_one(0));
        let probes = Arc::new(StoreProbes {
            arena,
            tree: Mutex::new(Tree::new(factory)),
        });
        Ok(Arc::new(Self {
            probes,
            new_host_mark: AtomicU32::new(0),
            paused_timer: AtomicU32::new(0),
        }))
    }
}

/// The store's call hook. It answers the probes' requests, and keeps their state right where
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
    /// The timer that it stopped, if it stopped one.
    timer: Option<u32>,
    /// While other tasks have their turn: the timer that it was running, and until when.
    suspension: Option<(u32, u64)>,
}

impl Hook {
    pub fn new(factory: &Arc<ExactFactory>, store_state: &Arc<StoreState>) -> Self {
        let timing = match factory.measure() {
            Measure::Time { threshold } => Some(threshold),
            Measure::Fuel(_) | Measure::Coverage => None,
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
        let site = self.store_state.probes.arena.word(abi::SITE);
        let timer = match transition.kind {
            CallHook::CallingHost => self.enter_host(site),
            CallHook::CallingWasm => self.enter_guest(transition.caller),
            CallHook::ReturningFromHost => return self.leave(transition.call, true),
            CallHook::ReturningFromWasm => return self.leave(transition.call, false),
        };
        if let Some(call) = transition.call {
            self.crossings[call] = Crossing {
                site,
                timer,
                suspension: None,
            };
        }
    }

    fn leave(&self, call: Option<CallIndex>, is_from_host: bool) {
        let arena = &self.store_state.probes.arena;
        if let timer @ 1.. = self.store_state.paused_timer.load(Relaxed) {
            self.store_state.paused_timer.store(0, Relaxed);
            self.switch(timer);
        }
        let Some(crossing) = call.map(|call| self.crossings[call]) else {
            return;
        };
        arena.set_word(abi::SITE, crossing.site);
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
            store_state.probes.arena.set_word(mark, 0);
        }
        if yields && self.timing.is_some() {
            (store_state.paused_timer).store(self.switch(abi::IDLE_TIMER), Relaxed);
        }
    }

    /// A panic in a host function unwinds past the hook, and leaves the guest's timer running.
    pub fn stop_timing(&self) {
        if self.timing.is_some()
            && self.store_state.probes.arena.word(abi::TIMER) != abi::IDLE_TIMER
        {
            self.switch(abi::IDLE_TIMER);
        }
    }

    fn enter_host(&self, site: u32) -> Option<u32> {
        let StoreProbes { arena, tree } = &*self.store_state.probes;
        self.store_state.new_host_mark.store(0, Relaxed);
        match arena.word(abi::REQUEST) {
            0 => {
                let mark = site.wrapping_add(slot::HAS_SEEN_HOST);
                if arena.word(mark) == 0 {
                    arena.set_word(mark, 1);
                    self.store_state.new_host_mark.store(mark, Relaxed);
                }
                // Otherwise it is the engine at work for an instruction, in that function's time.
                if arena.word(abi::MAY_REACH_HOST) != 0 {
                    arena.set_word(abi::MAY_REACH_HOST, 0);
                    return Some(self.switch(site.wrapping_add(slot::HOST_TIMER)));
                }
                return None;
            }
            abi::CLOCK_REQUEST => arena.set_long(abi::CLOCK_ANSWER, self.factory.stopwatch.ticks()),
            id => self.untimed(|| {
                let edge = (self.factory.function(id))
                    .and_then(|function| lock(tree).connect(arena, site, &function));
                arena.set_word(abi::ANSWER, edge.unwrap_or(abi::SPARE_EDGE));
            }),
        }
        arena.set_word(abi::REQUEST, 0);
        None
    }

    fn enter_guest(&self, caller: Option<CallIndex>) -> Option<u32> {
        let StoreProbes { arena, tree } = &*self.store_state.probes;
        let slot = match (caller, self.task_labels.as_ref().and_then(|it| it.get())) {
            (Some(host), _) => lock(tree).callback_slot(self.crossings[host].site),
            (None, Some(labels)) => lock(tree).task_slot(labels),
            (None, None) => abi::ROOT_SLOT,
        };
        arena.set_word(abi::SITE, slot);
        self.timing.map(|_| arena.word(abi::TIMER))
    }

    /// Keeps our own work out of the running interval. An embedder's clock is not read for it.
    fn untimed(&self, work: impl FnOnce()) {
        let (arena, stopwatch) = (&self.store_state.probes.arena, &self.factory.stopwatch);
        let start = arena.long(abi::TIMER_START);
        if self.timing.is_none()
            || start == abi::NOT_TIMING
            || self.factory.settings.clock.is_some()
        {
            return work();
        }
        let before = stopwatch.ticks();
        work();
        arena.set_long(
            abi::TIMER_START,
            start.wrapping_add(stopwatch.ticks().wrapping_sub(before)),
        );
    }

    /// Stops the running timer and starts `next`, as the probes' own `switch` does. Returns the one
    /// that it has stopped.
    fn switch(&self, next: u32) -> u32 {
        let (arena, stopwatch) = (&self.store_state.probes.arena, &self.factory.stopwatch);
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
