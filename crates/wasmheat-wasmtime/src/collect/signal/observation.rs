//! Running a closure or polling a future under the signal sampler.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::event::Event;
use wasmheat_core::raw::{LabelSet, Marker, RawFrame, RawProfile};
use wasmheat_core::sync::lock;

use super::sample::Subject;
use super::thread_sampler::ThreadSampler;
use super::{SignalCollector, waker};
use crate::collect::scope::{Scope, ScopeStack};
use crate::collect::{Observation, Work};
use crate::engine::store::StoreView;
use crate::platform::linux::monotonic;
use crate::unwind::native::Anchors;
use crate::unwind::pulley::Interpreter;

/// Beside this much time, taking the stack of each wait costs an observation next to nothing.
const LONG_OBSERVATION_NANOSECONDS: u64 = 2_000_000;

thread_local!(static SCOPES: ScopeStack<Running> = const { ScopeStack::new() });

pub(super) struct SignalObservation {
    collector: Arc<SignalCollector>,
    subject: Subject,
    /// Its key among the collector's waits, while it is suspended.
    wait: Option<u64>,
    first_polled_at: Option<u64>,
}

/// An observation, while a thread runs it.
pub(super) struct Running {
    pub sampler: Arc<ThreadSampler>,
    pub subject: Subject,
    /// The address of the waker that this poll has wrapped, if any.
    waker: Option<usize>,
    /// Where the future was when it last asked to be woken.
    suspended_at: RefCell<Option<Vec<RawFrame>>>,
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

impl Observation for SignalObservation {
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()> {
        let control = &self.collector.control;
        let is_inner = control.settings.is_inner;
        let notes_waits = control.settings.event == Event::Wall
            && (!is_inner || control.may_be_started.load(SeqCst));
        let Some(real) = waker.filter(|_| notes_waits) else {
            return self.in_scope(None, || work(waker)).0;
        };
        // A standby sampler is rarely recording, and must cost next to nothing until it is.
        let now = monotonic();
        let is_idle = is_inner
            && !control.is_recording.load(SeqCst)
            && now - *self.first_polled_at.get_or_insert(now) < LONG_OBSERVATION_NANOSECONDS;
        self.end_wait();
        let (poll, frames) = match is_idle {
            true => self.in_scope(None, || work(waker)),
            false => waker::with_watched(real, |watching, address| {
                self.in_scope(Some(address), || work(Some(watching)))
            }),
        };
        if poll.is_pending() {
            self.begin_wait(frames.unwrap_or_else(|| vec![RawFrame::Marker(Marker::Suspended)]));
        }
        poll
    }
}

impl SignalObservation {
    pub fn new(
        collector: Arc<SignalCollector>,
        store: &dyn StoreView,
        labels: Option<LabelSet>,
    ) -> Result<Self, Error> {
        let refuse = |cause: String| Error::Settings(format!("{cause}; use the epoch sampler"));
        if store.engine().get_guest_debug() {
            return Err(refuse(
                "the signal sampler cannot see the copies of code that guest debugging runs"
                    .to_owned(),
            ));
        }
        if collector.control.is_recording.load(SeqCst) {
            collector.sampler().keep_ticking()?;
        }
        let interpreter = (store.engine().is_pulley()).then(|| Interpreter::of(store.address()));
        Ok(Self {
            collector,
            subject: Subject {
                store: store.address(),
                interpreter: interpreter.transpose().map_err(refuse)?,
                labels,
            },
            wait: None,
            first_polled_at: None,
        })
    }

    /// Also returns where `work` last asked to be woken.
    fn in_scope<R>(
        &self,
        waker: Option<usize>,
        work: impl FnOnce() -> R,
    ) -> (R, Option<Vec<RawFrame>>) {
        let control = &self.collector.control;
        let scope = Scope::new(Running {
            sampler: self.collector.sampler(),
            subject: self.subject,
            waker,
            suspended_at: RefCell::new(None),
        });
        let value = scope.run(&SCOPES, || {
            // Either this sees the recording, or `start` sees this scope.
            let _entered = scope.sampler.enter();
            if control.is_recording.load(SeqCst)
                && let Err(cause) = scope.sampler.keep_ticking()
            {
                (control.failure).get_or_init(|| format!("a thread went unsampled: {cause}"));
            }
            work()
        });
        (value, scope.suspended_at.take())
    }

    fn begin_wait(&mut self, mut frames: Vec<RawFrame>) {
        frames.extend(self.subject.labels.map(RawFrame::Labels));
        let mut state = lock(&self.collector.state);
        state.next_wait += 1;
        let (key, since) = (state.next_wait, monotonic());
        state.waits.insert(key, Wait { frames, since });
        self.wait = Some(key);
    }

    fn end_wait(&mut self) {
        let Some(key) = self.wait.take() else {
            return;
        };
        let state = &mut *lock(&self.collector.state);
        if let Some(mut wait) = state.waits.remove(&key)
            && self.collector.control.is_recording.load(SeqCst)
        {
            wait.book(
                &mut state.raw,
                monotonic(),
                self.collector.control.settings.sampler.period(),
            );
        }
    }
}

impl Drop for SignalObservation {
    fn drop(&mut self) {
        self.end_wait();
    }
}

/// Calls `then` with the innermost of this thread's scopes that is `wanted`, if there is one.
pub(super) fn find_scope(
    wanted: impl Fn(&Running) -> bool,
    then: impl FnOnce(&Running, Anchors<'_>),
) {
    ScopeStack::with_all(&SCOPES, |scopes| {
        if let Some((inner, scope)) = scopes.clone().enumerate().find(|(_, it)| wanted(it)) {
            let nested = scopes
                .take(inner)
                .filter(|it| !it.sampler.control.settings.is_inner);
            then(scope, &mut nested.chain([scope]).map(Scope::anchor));
        }
    });
}

/// Notes the stack of a future that is about to suspend, in the poll that wrapped `waker`.
pub(super) fn note_suspension(waker: usize) {
    find_scope(
        |scope| scope.waker == Some(waker),
        |scope, anchors| {
            let frames = scope.sampler.own_stack(anchors, &scope.subject);
            let mut noted = scope.suspended_at.borrow_mut();
            // A timeout around the guest's call asks to be woken too, from outside the guest.
            if noted.is_none() || !frames.is_empty() {
                *noted = Some(frames);
            }
        },
    );
}
