//! The wall time of guests that are suspended. Those are on no thread, so no tick can find them,
//! and their time is measured.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use wasmheat_core::raw::{RawFrame, RawProfile};

pub type WaitId = u64;

/// A sampler of wall time, as something to tell of waits.
pub trait WaitRecorder: Send + Sync {
    fn is_recording(&self) -> bool;

    /// The wait's time is shared equally among `stacks`, each of which ends in its labels.
    fn begin_wait(&self, stacks: Vec<Vec<RawFrame>>) -> WaitId;

    fn end_wait(&self, wait: WaitId);
}

/// The waits that have not ended. Times are nanoseconds, and `period` is that of the samples.
#[derive(Default)]
pub struct Waits {
    open: HashMap<WaitId, Wait, RandomState>,
    last_id: WaitId,
}

struct Wait {
    stacks: Vec<Vec<RawFrame>>,
    since: u64,
}

impl Waits {
    pub fn begin(&mut self, stacks: Vec<Vec<RawFrame>>, since: u64) -> WaitId {
        self.last_id += 1;
        self.open.insert(self.last_id, Wait { stacks, since });
        self.last_id
    }

    /// `raw` is `None` between recordings.
    pub fn end(&mut self, id: WaitId, raw: Option<&mut RawProfile>, now: u64, period: u64) {
        if let Some((mut wait, raw)) = self.open.remove(&id).zip(raw) {
            wait.book(raw, now, period);
        }
    }

    /// Brings `raw` up to now.
    pub fn book(&mut self, raw: &mut RawProfile, now: u64, period: u64) {
        (self.open.values_mut()).for_each(|wait| wait.book(raw, now, period));
    }

    /// Forgets what came before a recording that starts now.
    pub fn restart(&mut self, now: u64) {
        self.open.values_mut().for_each(|wait| wait.since = now);
    }
}

impl Wait {
    fn book(&mut self, raw: &mut RawProfile, now: u64, period: u64) {
        let (now, parts) = (now.max(self.since), self.stacks.len() as u64);
        for (part, frames) in (0..).zip(&self.stacks) {
            // These add up to the whole, however it is cut.
            let share = |from: u64, to: u64| (to + part) / parts - (from + part) / parts;
            let samples = share(self.since / period, now / period);
            raw.add_stack(frames, [samples, share(self.since, now)]);
        }
        self.since = now;
    }
}
