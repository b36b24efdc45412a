//! The turns of busy guests. One that has run less goes first, so a request that needs a few slices
//! does not wait behind all those that never end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use wasmheat_core::sync::lock;

/// A guest stands in line as if it had come later, by this many times the time that it has run.
const DELAY_FACTOR: u32 = 100;
/// So that a stream of new guests cannot keep an old one waiting for ever.
const MAX_DELAY: Duration = Duration::from_secs(10);

pub struct Cores(Mutex<Line>);

struct Line {
    free: usize,
    /// By their place in line, and a number that tells equal places apart.
    waiting: BTreeMap<(Instant, u64), oneshot::Sender<Core>>,
    arrivals: u64,
}

/// The right to run. Dropping it passes it on.
pub struct Core(Arc<Cores>);

impl Cores {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Line {
            free: count,
            waiting: BTreeMap::new(),
            arrivals: 0,
        })))
    }

    /// Waits for a core, on behalf of a guest that has run for so long.
    pub async fn take(self: &Arc<Self>, has_run: Duration) -> Core {
        let (give, given) = oneshot::channel();
        {
            let mut line = self.line();
            if line.free > 0 {
                line.free -= 1;
                return Core(self.clone());
            }
            line.arrivals += 1;
            let delay = MAX_DELAY.min(has_run.saturating_mul(DELAY_FACTOR));
            let place = (Instant::now() + delay, line.arrivals);
            line.waiting.insert(place, give);
        }
        given
            .await
            .expect("a sender only leaves the line to be used")
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        lock(&self.0)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let mut line = self.0.line();
        let mut in_order = std::iter::from_fn(|| line.waiting.pop_first());
        let Some((_, give)) = in_order.find(|(_, give)| !give.is_closed()) else {
            line.free += 1;
            return;
        };
        drop(line);
        // If that guest has only just left, the core comes back, and is dropped and passed on.
        let _ = give.send(Self(self.0.clone()));
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn the_guest_that_has_run_least_goes_first_and_one_that_has_left_takes_nothing_along() {
        let (cores, mut context) = (Cores::new(1), Context::from_waker(Waker::noop()));
        let take = |seconds| Box::pin(cores.take(Duration::from_secs(seconds)));
        let [mut running, mut old, mut gone, mut young] = [0, 60, 0, 0].map(take);
        let core = running.as_mut().poll(&mut context);
        for waiting in [&mut old, &mut gone, &mut young] {
            assert!(waiting.as_mut().poll(&mut context).is_pending());
        }
        drop((gone, core));
        assert!(old.as_mut().poll(&mut context).is_pending());
        assert!(young.as_mut().poll(&mut context).is_ready());
        assert!(old.as_mut().poll(&mut context).is_ready());
        assert_eq!(cores.line().free, 1);
    }
}
