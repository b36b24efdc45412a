//! Running a closure or polling a future under the signal sampler.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use wasmtime::Engine;

use super::scope::{self, Role, Scope};
use super::{Collector, waker};
use crate::pulley::Interpreter;
use crate::raw::{Marker, RawFrame, RawProfile};
use crate::sync::lock;
use crate::{Error, Event, clock};

/// Beside this much time, taking the stack of each wait costs a visit next to nothing.
const LONG_VISIT_NANOSECONDS: u64 = 2_000_000;

/// One call of `observe`.
pub(crate) struct Visit {
    collector: Arc<Collector>,
    interpreter: Option<Interpreter>,
    role: Role,
    wait: Option<u64>,
    first_polled_at: Option<u64>,
}

/// A suspended future is on no thread, so no signal can find it. Its wall time is measured.
pub(super) struct Wait {
    frames: Vec<RawFrame>,
    pub since: u64,
}

impl Wait {
    pub fn book(&mut self, raw: &mut RawProfile, now: u64, period: u64) {
        let now = now.max(self.since);
        raw.add_stack(
            &self.frames,
            [now / period - self.since / period, now - self.since],
        );
        self.since = now;
    }
}

impl Collector {
    pub fn visit(self: &Arc<Self>, engine: &Engine, role: Role) -> Result<Visit, Error> {
        let refuse = |cause: &str| {
            let message = format!("the signal sampler cannot see {cause}; use the epoch sampler");
            Err(Error::Settings(message))
        };
        if engine.get_guest_debug() {
            return refuse("the copies of code that guest debugging runs");
        }
        if self.is_recording.load(SeqCst) {
            let lane = self.lane();
            if !lane.is_ticking() {
                lane.arm(self)?;
            }
        }
        Ok(Visit {
            collector: self.clone(),
            interpreter: Interpreter::of(engine)?,
            role,
            wait: None,
            first_polled_at: None,
        })
    }
}

impl Visit {
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.in_scope(None, work).0
    }

    pub fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let is_unwanted = self.role.is_companion && !self.collector.may_be_asked.load(SeqCst);
        if self.collector.settings.event != Event::Wall || is_unwanted {
            return self.run(|| future.poll(context));
        }
        self.end_wait();
        // A companion is rarely recording, and must cost next to nothing until it is.
        let now = clock::monotonic();
        let is_idle = self.role.is_companion
            && !self.collector.is_recording.load(SeqCst)
            && now - *self.first_polled_at.get_or_insert(now) < LONG_VISIT_NANOSECONDS;
        let (poll, frames) = match is_idle {
            true => self.in_scope(None, || future.poll(context)),
            false => waker::with_watched(context.waker(), |waker, address| {
                self.in_scope(Some(address), || {
                    future.poll(&mut Context::from_waker(waker))
                })
            }),
        };
        if poll.is_pending() {
            self.begin_wait(frames.unwrap_or_else(|| vec![RawFrame::Marker(Marker::Suspended)]));
        }
        poll
    }

    /// Also returns where `work` last asked to be woken.
    fn in_scope<R>(
        &self,
        waker: Option<usize>,
        work: impl FnOnce() -> R,
    ) -> (R, Option<Vec<RawFrame>>) {
        let collector = &self.collector;
        let lane = collector.lane();
        let scope = Scope::new(collector, &lane, waker, self.interpreter, self.role);
        let value = scope.run(|| {
            // Either this sees the recording, or `start` sees this visit.
            let _visit = lane.enter();
            if collector.is_recording.load(SeqCst)
                && !lane.is_ticking()
                && let Err(cause) = lane.arm(collector)
            {
                (collector.failure).get_or_init(|| format!("a thread went unsampled: {cause}"));
            }
            work()
        });
        (value, scope.suspended_at.take())
    }

    fn begin_wait(&mut self, mut frames: Vec<RawFrame>) {
        frames.extend(self.role.labels.map(RawFrame::Labels));
        let mut state = lock(&self.collector.state);
        state.next_wait += 1;
        let (key, since) = (state.next_wait, clock::monotonic());
        state.waits.insert(key, Wait { frames, since });
        self.wait = Some(key);
    }

    fn end_wait(&mut self) {
        let Some(key) = self.wait.take() else {
            return;
        };
        let state = &mut *lock(&self.collector.state);
        if let Some(mut wait) = state.waits.remove(&key)
            && self.collector.is_recording.load(SeqCst)
        {
            wait.book(
                &mut state.raw,
                clock::monotonic(),
                self.collector.settings.period(),
            );
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.end_wait();
    }
}

/// Notes the stack of a future that is about to suspend, in the poll that wrapped `waker`.
pub(super) fn note_suspension(waker: usize) {
    scope::find(
        |scope| scope.waker == Some(waker),
        |scope, anchors| {
            let frames = scope
                .lane
                .capture(|| scope.collector.images(), anchors, scope);
            let mut noted = scope.suspended_at.borrow_mut();
            // A timeout around the guest's call asks to be woken too, from outside the guest.
            if noted.is_none() || !frames.is_empty() {
                *noted = Some(frames);
            }
        },
    );
}
