//! Running a closure or polling a future under the signal sampler.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use wasmheat_core::error::Error;
use wasmheat_core::raw::{Marker, RawFrame};

use super::sample::Subject;
use super::thread_sampler::ThreadSampler;
use super::{SignalCollector, SignalFactory, waker};
use crate::collect::scope::{Scope, ScopeStack};
use crate::collect::tasks::TaskWaits;
use crate::collect::waits::{WaitId, WaitRecorder};
use crate::collect::{Labelling, Observation, Work};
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
    wait: Option<WaitId>,
    /// There if each task has waits of its own.
    tasks: Option<TaskWaits>,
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

impl Observation for SignalObservation {
    fn run(&mut self, waker: Option<&Waker>, work: Work<'_>) -> Poll<()> {
        let control = &self.collector.control;
        let Some(real) = waker.filter(|_| control.notes_waits()) else {
            return self.in_scope(None, || work(waker)).0;
        };
        // A standby sampler is rarely recording, and must cost next to nothing until it is.
        let now = monotonic();
        let is_idle = control.settings.is_inner
            && !control.is_recording.load(SeqCst)
            && now - *self.first_polled_at.get_or_insert(now) < LONG_OBSERVATION_NANOSECONDS;
        self.end_wait();
        self.tasks.iter().for_each(TaskWaits::resume);
        let (poll, frames) = match is_idle || self.tasks.is_some() {
            true => self.in_scope(None, || work(waker)),
            false => waker::with_watched(real, |watching, address| {
                self.in_scope(Some(address), || work(Some(watching)))
            }),
        };
        if poll.is_pending() && !self.tasks.as_ref().is_some_and(TaskWaits::suspend) {
            self.begin_wait(frames.unwrap_or_else(|| vec![RawFrame::Marker(Marker::Suspended)]));
        }
        poll
    }

    #[cfg(feature = "component-model-async")]
    fn call_hooks(&self) -> Vec<crate::engine::store::CallHook> {
        self.tasks.iter().map(TaskWaits::call_hook).collect()
    }
}

impl SignalObservation {
    pub fn new(
        collector: Arc<SignalCollector>,
        store: &dyn StoreView,
        labels: Labelling,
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
        let SignalFactory {
            guests, max_depth, ..
        } = &*collector.control.settings;
        let tasks = (collector.control.notes_waits())
            .then(|| {
                TaskWaits::new(
                    collector.clone(),
                    store.engine(),
                    guests,
                    *max_depth,
                    &labels,
                )
            })
            .flatten();
        Ok(Self {
            collector,
            tasks,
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
            subject: self.subject.clone(),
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
        frames.extend(self.subject.labels.own.map(RawFrame::Labels));
        self.wait = Some(self.collector.begin_wait(vec![frames]));
    }

    fn end_wait(&mut self) {
        if let Some(wait) = self.wait.take() {
            self.collector.end_wait(wait);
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
