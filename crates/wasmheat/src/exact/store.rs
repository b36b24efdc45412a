//! The host's side of the probes in one store.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wasmheat_rewrite::probes::Measure;
use wasmheat_rewrite::probes::abi::{self, edge, slot, timer};
use wasmtime::{CallHook, Engine};

use super::Programs;
use super::memory::Arena;
use super::tree::Tree;
use crate::Error;
use crate::sync::lock;

/// Held by the store's instances and its call hook, so it ends with the store.
pub(super) struct Tenancy {
    /// A collector holds on to this, to read it after that.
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

impl Tenancy {
    pub fn new(engine: &Engine, programs: &Programs) -> Result<Arc<Self>, Error> {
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
            tree: Mutex::new(Tree::new(programs)),
        });
        Ok(Arc::new(Self {
            probes,
            new_host_mark: AtomicU32::new(0),
            paused_timer: AtomicU32::new(0),
        }))
    }
}

/// The store's call hook. It answers the probes' requests, and keeps their state right where
/// they cannot: across the host's calls, and traps.
pub(super) struct Hook {
    programs: Arc<Programs>,
    tenancy: Arc<Tenancy>,
    /// `Some` when timing, with the threshold for picking intervals.
    timing: Option<Option<u32>>,
    crossings: Vec<Crossing>,
}

/// A call between host and guest that has not returned, and the state before it.
#[derive(Clone, Copy)]
struct Crossing {
    site: u32,
    /// The timer that it stopped, if it stopped one.
    timer: Option<u32>,
}

impl Hook {
    pub fn new(programs: &Arc<Programs>, tenancy: &Arc<Tenancy>) -> Self {
        let timing = match programs.measure() {
            Measure::Time { threshold } => Some(threshold),
            Measure::Fuel(_) => None,
        };
        Self {
            programs: programs.clone(),
            tenancy: tenancy.clone(),
            timing,
            crossings: Vec::new(),
        }
    }

    pub fn on_transition(&mut self, transition: CallHook) {
        let arena = &self.tenancy.probes.arena;
        let site = arena.word(abi::SITE);
        let timer = match transition {
            CallHook::CallingHost => self.enter_host(site),
            CallHook::CallingWasm => self.enter_guest(),
            CallHook::ReturningFromHost | CallHook::ReturningFromWasm => {
                if let timer @ 1.. = self.tenancy.paused_timer.load(Relaxed) {
                    self.tenancy.paused_timer.store(0, Relaxed);
                    self.switch(timer);
                }
                if let Some(crossing) = self.crossings.pop() {
                    arena.set_word(abi::SITE, crossing.site);
                    if let Some(timer) = crossing.timer {
                        self.switch(timer);
                        // The engine may have been preparing a call that is yet to be made.
                        arena.set_word(
                            abi::MAY_REACH_HOST,
                            matches!(transition, CallHook::ReturningFromHost).into(),
                        );
                    }
                }
                return;
            }
        };
        self.crossings.push(Crossing { site, timer });
    }

    /// The entry into the host that has just been seen is an epoch check, which calls no import.
    /// If the guest yields there, the time until it goes on is no function's.
    pub fn on_epoch_check(&self, yields: bool) {
        let tenancy = &self.tenancy;
        if let mark @ 1.. = tenancy.new_host_mark.swap(0, Relaxed) {
            tenancy.probes.arena.set_word(mark, 0);
        }
        if yields && self.timing.is_some() {
            (tenancy.paused_timer).store(self.switch(abi::IDLE_TIMER), Relaxed);
        }
    }

    /// A panic in a host function unwinds past the hook, and leaves the guest's timer running.
    pub fn stop_timing(&self) {
        if self.timing.is_some() && self.tenancy.probes.arena.word(abi::TIMER) != abi::IDLE_TIMER {
            self.switch(abi::IDLE_TIMER);
        }
    }

    fn enter_host(&self, site: u32) -> Option<u32> {
        let StoreProbes { arena, tree } = &*self.tenancy.probes;
        self.tenancy.new_host_mark.store(0, Relaxed);
        match arena.word(abi::REQUEST) {
            0 => {
                let mark = site.wrapping_add(slot::HAS_SEEN_HOST);
                if arena.word(mark) == 0 {
                    arena.set_word(mark, 1);
                    self.tenancy.new_host_mark.store(mark, Relaxed);
                }
                // Otherwise it is the engine at work for an instruction, in that function's time.
                if arena.word(abi::MAY_REACH_HOST) != 0 {
                    arena.set_word(abi::MAY_REACH_HOST, 0);
                    return Some(self.switch(site.wrapping_add(slot::HOST_TIMER)));
                }
                return None;
            }
            abi::CLOCK_REQUEST => {
                arena.set_long(abi::CLOCK_ANSWER, self.programs.stopwatch.ticks())
            }
            id => self.untimed(|| {
                let edge = (self.programs.function(id))
                    .and_then(|function| lock(tree).connect(arena, site, &function));
                arena.set_word(abi::ANSWER, edge.unwrap_or(abi::SPARE_EDGE));
            }),
        }
        arena.set_word(abi::REQUEST, 0);
        None
    }

    fn enter_guest(&self) -> Option<u32> {
        let StoreProbes { arena, tree } = &*self.tenancy.probes;
        let caller = self.crossings.last();
        arena.set_word(
            abi::SITE,
            caller.map_or(abi::ROOT_SLOT, |host| lock(tree).callback_slot(host.site)),
        );
        self.timing.map(|_| arena.word(abi::TIMER))
    }

    /// Keeps our own work out of the running interval. An embedder's clock is not read for it.
    fn untimed(&self, work: impl FnOnce()) {
        let (arena, stopwatch) = (&self.tenancy.probes.arena, &self.programs.stopwatch);
        let start = arena.long(abi::TIMER_START);
        if self.timing.is_none()
            || start == abi::NOT_TIMING
            || self.programs.settings.clock.is_some()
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

    /// Does what the probes' function of this name does.
    fn switch(&self, next: u32) -> u32 {
        let (arena, stopwatch) = (&self.tenancy.probes.arena, &self.programs.stopwatch);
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
