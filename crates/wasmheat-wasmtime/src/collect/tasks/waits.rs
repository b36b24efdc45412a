//! The wall time of the tasks of one store that are not running.
//!
//! A task waits in one of two ways. Either its stack is suspended in a call of the host, or it has
//! returned, and waits for its [`Operations`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use foldhash::fast::RandomState;
use wasmheat_core::raw::{LabelSet, RawFrame};
use wasmheat_core::sync::lock;
use wasmtime::Engine;
use wasmtime::component::GuestTaskId;

use super::imports::Role;
use super::operations::Operations;
use crate::collect::labels::Labelling;
use crate::collect::waits::{WaitId, WaitRecorder};
use crate::engine::calls::{CallIndex, PerCall, Transition};
use crate::engine::guests::{GuestTable, Guests};
use crate::engine::store::{CallHook, HookedStore};
use crate::unwind::exit::ExitWalker;
use crate::unwind::{backtrace, language};

/// Its waits end when it is dropped.
pub struct TaskWaits(Arc<Mutex<State>>);

struct State {
    recorder: Arc<dyn WaitRecorder>,
    guests: Arc<Guests>,
    max_depth: usize,
    labels: Labelling,
    walker: ExitWalker,
    /// By the two innermost frames, as the first may be a shim.
    roles: HashMap<[Option<RawFrame>; 2], Role, RandomState>,
    calls: PerCall<Call>,
    tasks: HashMap<GuestTaskId, Task, RandomState>,
    /// The call of the host that the stack which ran last is in, if it is in one.
    in_host: Option<CallIndex>,
    waits: HashMap<Waiter, WaitId, RandomState>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Waiter {
    Call(CallIndex),
    Task(GuestTaskId),
}

#[derive(Default)]
struct Call {
    task: Option<GuestTaskId>,
    labels: Option<LabelSet>,
    /// For an entry into the guest that lies in no other call, its place on the stack.
    root_address: Option<usize>,
    role: Role,
    /// For a call of the host, its stack as a wait there shows it.
    frames: Vec<RawFrame>,
}

#[derive(Default)]
struct Task {
    operations: Operations,
    /// How many stacks it has.
    stacks: usize,
}

impl TaskWaits {
    /// `None` unless the profiler follows tasks.
    pub fn new(
        recorder: Arc<dyn WaitRecorder>,
        engine: &Engine,
        guests: &Arc<Guests>,
        max_depth: usize,
        labels: &Labelling,
    ) -> Option<Self> {
        labels.of_task.as_ref()?;
        Some(Self(Arc::new(Mutex::new(State {
            recorder,
            guests: guests.clone(),
            max_depth,
            labels: labels.clone(),
            walker: ExitWalker::new(engine),
            roles: HashMap::default(),
            calls: PerCall::default(),
            tasks: HashMap::default(),
            in_host: None,
            waits: HashMap::default(),
        }))))
    }

    pub fn call_hook(&self) -> CallHook {
        let state = Arc::downgrade(&self.0);
        Box::new(move |store, transition| {
            if let Some(state) = state.upgrade() {
                lock(&state).on_transition(store, transition);
            }
        })
    }

    /// Comes before each poll of the store's future, in which ticks find the host at its work.
    pub fn resume(&self) {
        let state = &mut *lock(&self.0);
        if let Some(call) = state.in_host {
            state.end_wait(Waiter::Call(call));
        }
    }

    /// Follows a poll that was not the last. Returns whether any task is known to wait.
    pub fn suspend(&self) -> bool {
        let state = &mut *lock(&self.0);
        if let Some(call) = state.in_host {
            state.suspend(call);
        }
        !state.waits.is_empty()
    }
}

impl State {
    fn on_transition(&mut self, store: &mut dyn HookedStore, transition: &Transition) {
        use wasmtime::CallHook::*;

        if let Some(call) = transition.suspended {
            self.suspend(call);
        }
        let Transition { call, caller, .. } = *transition;
        self.in_host = match transition.kind {
            CallingHost => call,
            ReturningFromWasm => caller,
            CallingWasm | ReturningFromHost => None,
        };
        let Some(call) = call else {
            return;
        };
        match (transition.kind, caller) {
            (CallingWasm, None) => self.enter_task(store, call, transition.address),
            (CallingWasm, Some(caller)) => {
                (self.calls[call].task, self.calls[call].root_address) =
                    (self.calls[caller].task, None)
            }
            (CallingHost, _) => self.enter_host(store, call, transition),
            (ReturningFromHost, _) => self.leave_host(call),
            (ReturningFromWasm, None) => self.leave_task(call),
            (ReturningFromWasm, Some(_)) => {}
        }
    }

    fn enter_task(&mut self, store: &mut dyn HookedStore, call: CallIndex, address: usize) {
        let call = &mut self.calls[call];
        (call.task, call.root_address) = (store.task().map(|task| task.running), Some(address));
        call.labels = self.labels.current();
        if let Some(id) = call.task {
            let task = self.tasks.entry(id).or_default();
            task.stacks += 1;
            task.operations.wake();
            self.end_wait(Waiter::Task(id));
        }
    }

    fn leave_task(&mut self, call: CallIndex) {
        let (id, labels) = (self.calls[call].task, self.calls[call].labels);
        let Some((id, task)) = id.and_then(|id| Some((id, self.tasks.get_mut(&id)?))) else {
            return;
        };
        task.stacks -= 1;
        if task.stacks == 0 {
            let stacks = task
                .operations
                .stacks(&|frame| function_of(frame, &self.guests.read()));
            match stacks {
                stacks if stacks.is_empty() => _ = self.tasks.remove(&id),
                stacks => self.begin_wait(Waiter::Task(id), stacks, labels),
            }
        }
    }

    fn enter_host(&mut self, store: &dyn HookedStore, index: CallIndex, transition: &Transition) {
        let entry = transition.caller.map(|caller| &self.calls[caller]);
        let (task, root) = entry.map_or((None, None), |it| (it.task, it.root_address));
        let (call, guests) = (&mut self.calls[index], &*self.guests.read());
        (call.task, call.labels) = (task, self.labels.current());
        let (frames, max_depth) = (&mut call.frames, self.max_depth);
        let stack = root.map(|root| transition.address..root);
        if stack.is_none_or(|stack| !self.walker.walk(store, stack, guests, max_depth, frames)) {
            *frames = backtrace::capture(store, guests, max_depth);
        }
        let role = self.roles.entry([0, 1].map(|at| frames.get(at).copied()));
        call.role = *role.or_insert_with(|| Role::of_call(frames, guests));

        let shown = |mut frames: Vec<RawFrame>| {
            // Where a guest yields, the time belongs to the function that made the check.
            if call.role != Role::Engine {
                frames.insert(0, RawFrame::Exit);
            }
            match self.recorder.is_recording() {
                true => language::at_exit(frames, store.address(), guests, max_depth),
                false => frames,
            }
        };
        if let Some(Task { operations, .. }) = task.and_then(|task| self.tasks.get_mut(&task)) {
            let function = &|frame| function_of(frame, guests);
            operations.follow(call.role, frames, || shown(frames.clone()), function);
        }
        *frames = shown(std::mem::take(frames));
    }

    fn leave_host(&mut self, call: CallIndex) {
        self.end_wait(Waiter::Call(call));
        if let Some(operations) = self.awaited(call) {
            operations.wake();
        }
    }

    fn suspend(&mut self, call: CallIndex) {
        let guests = self.guests.clone();
        let function = &|frame| function_of(frame, &guests.read());
        let stacks = self.awaited(call).map(|it| it.stacks(function));
        let stacks = (stacks.filter(|stacks| !stacks.is_empty()))
            .unwrap_or_else(|| vec![self.calls[call].frames.clone()]);
        self.begin_wait(Waiter::Call(call), stacks, self.calls[call].labels);
    }

    /// The operations that a call of the host waits for, if it waits for a waitable set.
    fn awaited(&mut self, call: CallIndex) -> Option<&mut Operations> {
        let call = &self.calls[call];
        let task = call.task.filter(|_| call.role == Role::Wait)?;
        Some(&mut self.tasks.get_mut(&task)?.operations)
    }

    fn begin_wait(&mut self, by: Waiter, mut stacks: Vec<Vec<RawFrame>>, labels: Option<LabelSet>) {
        for frames in &mut stacks {
            frames.extend(labels.map(RawFrame::Labels));
        }
        (self.waits.entry(by)).or_insert_with(|| self.recorder.begin_wait(stacks));
    }

    fn end_wait(&mut self, by: Waiter) {
        if let Some(wait) = self.waits.remove(&by) {
            self.recorder.end_wait(wait);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        (self.waits.values()).for_each(|wait| self.recorder.end_wait(*wait));
    }
}

/// The frame at the start of the same function.
fn function_of(frame: RawFrame, guests: &GuestTable) -> RawFrame {
    let guest = frame.guest().and_then(|id| guests.guests().get(&id));
    let start = guest.and_then(|guest| match frame {
        RawFrame::Native(id, at) => {
            Some(RawFrame::Native(id, guest.code.function_at(at)?.text.start))
        }
        RawFrame::Wasm(id, at) => Some(RawFrame::Wasm(
            id,
            guest.wasm.binary().function_range_at(at)?.start,
        )),
        _ => None,
    });
    start.unwrap_or(frame)
}
