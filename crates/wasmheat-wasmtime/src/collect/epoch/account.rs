//! Sharing out time and fuel among the samples of the epoch sampler.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wasmheat_core::event::Event;
use wasmheat_core::raw::{Marker, NodeId, RawFrame, RawProfile};

/// What one recording has gathered.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub raw: RawProfile,
    /// Weight that no sample stands for yet. The next sample in guest code takes it, so observations
    /// shorter than a tick still add up.
    carried: u64,
    /// Samples whose fuel never showed.
    without_fuel: u64,
    /// Whether a guest ran on another thread than its observation.
    pub has_other_thread: bool,
}

impl Totals {
    /// The profile so far, with what the observations under way have not yet booked.
    pub fn close<'a>(
        mut self,
        accounts: impl Iterator<Item = &'a Account>,
        now: u64,
    ) -> RawProfile {
        for account in accounts {
            let reading = match account.event {
                Event::Fuel => account.burnt.load(Relaxed),
                Event::Wall => now,
                // Only the guest's own thread reads its CPU clock.
                _ => continue,
            };
            account.clone().end(&mut self, reading);
        }
        if let without_fuel @ 1.. = self.without_fuel {
            self.raw.notes.push(format!(
                "{without_fuel} samples have no fuel: Wasmtime shows what a function has burnt \
                 only when it calls or returns, and this one had done neither"
            ));
        }
        self.raw.notes.extend(self.has_other_thread.then(|| {
            "CPU time is missing, as a guest ran on another thread than the closure that was \
             observed; observe it on the thread that calls it"
                .to_owned()
        }));
        (self.raw).add_stack(&[RawFrame::Marker(Marker::Unsampled)], [0, self.carried]);
        self.raw
    }
}

/// How long a host call took, in a cpu profile.
#[derive(Clone, Copy)]
pub(super) struct HostCall {
    pub elapsed: u64,
    pub cpu: u64,
}

/// The weight of one observation. A reading is its time or fuel so far.
#[derive(Clone)]
pub(super) struct Account {
    event: Event,
    burnt: Arc<AtomicU64>,
    /// The reading up to which the weight has been booked, if known.
    booked: Option<u64>,
    /// Whether the time that passes now is booked elsewhere, as the waits of tasks.
    pub is_paused: bool,
    /// Samples that wait for the fuel figure to move, or for a yield to end.
    held: BTreeMap<NodeId, u64>,
}

impl Account {
    pub fn new(event: Event, burnt: Arc<AtomicU64>, now: u64) -> Self {
        Self {
            event,
            burnt,
            booked: Some(if event == Event::Wall { now } else { 0 }),
            is_paused: false,
            held: BTreeMap::new(),
        }
    }

    /// Forgets what came before a recording that starts now.
    pub fn reopen(&mut self, now: u64) {
        self.booked = match self.event {
            Event::Fuel => Some(self.burnt.load(Relaxed)),
            Event::Wall => Some(now),
            _ => None,
        };
        self.is_paused = false;
        self.held.clear();
    }

    /// Books a sample that found the guest in its own code.
    pub fn in_guest(&mut self, totals: &mut Totals, node: NodeId, reading: u64) {
        if self.event != Event::Fuel {
            let weight = self.take(reading) + mem::take(&mut totals.carried);
            return totals.raw.add(node, [1, weight]);
        }
        // Fuel lives in a register between calls, so the figure lags. When it moves, it tells
        // what was burnt during the samples before this one.
        if self.booked != Some(reading) {
            self.settle(totals, reading);
        }
        self.hold(node);
        totals.raw.add(node, [1, 0]);
    }

    /// Gives `node` a share of the weight that is settled next.
    pub fn hold(&mut self, node: NodeId) {
        *self.held.entry(node).or_default() += 1;
    }

    /// Books the ticks that passed in a host call.
    pub fn in_host(
        &mut self,
        totals: &mut Totals,
        node: NodeId,
        ticks: u64,
        reading: u64,
        call: HostCall,
    ) {
        let weight = self.take(reading);
        if self.event == Event::Cpu && call.cpu < call.elapsed / 10 * 9 {
            // The tick may have found the thread asleep, so says nothing about the time before.
            let own = call.cpu.min(weight);
            totals.carried += weight - own;
            return totals.raw.add(node, [ticks * own / call.elapsed, own]);
        }
        totals.raw.add(node, [ticks, weight]);
    }

    /// Gives all weight up to `reading` to the held samples, or carries it if there are none.
    pub fn settle(&mut self, totals: &mut Totals, reading: u64) {
        totals.carried += self.take(reading);
        let mut samples: u64 = self.held.values().sum();
        for (node, count) in mem::take(&mut self.held) {
            let share =
                (u128::from(totals.carried) * u128::from(count) / u128::from(samples)) as u64;
            totals.raw.add(node, [0, share]);
            totals.carried -= share;
            samples -= count;
        }
    }

    /// Passes over weight that another account has taken.
    pub fn skip(&mut self, weight: u64) {
        self.booked = self.booked.map(|booked| booked + weight);
    }

    /// Settles for the last time.
    pub fn end(mut self, totals: &mut Totals, reading: u64) {
        if self.event == Event::Fuel && self.booked == Some(reading) {
            totals.without_fuel += self.held.values().sum::<u64>();
        }
        self.settle(totals, reading);
    }

    fn take(&mut self, reading: u64) -> u64 {
        let booked = self.booked.replace(reading).filter(|_| !self.is_paused);
        booked.map_or(0, |booked| reading.saturating_sub(booked))
    }
}
