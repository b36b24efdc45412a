//! Which recordings the calling thread is working for right now.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::Collector;
use super::lane::Lane;
use crate::labels::LabelSet;
use crate::pulley::Interpreter;
use crate::raw::RawFrame;
use crate::stores::StorePlace;

thread_local! {
    /// Constant and without a destructor, so reading it in a signal handler is a plain load.
    static INNERMOST: AtomicPtr<Scope<'static>> = const { AtomicPtr::new(ptr::null_mut()) };
}

/// A stretch of one visit on one thread: a whole closure, or one poll of a future.
///
/// It lives on the stack, so its address is also an anchor. A walk that reaches the frame around
/// it has seen every frame of the guest.
pub(super) struct Scope<'a> {
    pub collector: &'a Collector,
    pub lane: &'a Lane,
    /// The address of the waker that this poll has wrapped, if any.
    pub waker: Option<usize>,
    /// Where the guest's registers are, if Pulley runs it.
    pub interpreter: Option<Interpreter>,
    pub role: Role,
    /// Where the future was when it last asked to be woken.
    pub suspended_at: RefCell<Option<Vec<RawFrame>>>,
    outer: Cell<*mut Scope<'static>>,
}

/// What a visit is for.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub store: StorePlace,
    pub labels: Option<LabelSet>,
    /// Whether it watches the same call as the visit around it. What runs inside any other visit
    /// is left out of the outer one's stacks.
    pub is_companion: bool,
}

impl Role {
    pub fn of<T>(store: &wasmtime::Store<T>, labels: Option<LabelSet>) -> Self {
        Self {
            store: StorePlace::around(store.data()),
            labels,
            is_companion: false,
        }
    }
}

impl<'a> Scope<'a> {
    pub fn new(
        collector: &'a Collector,
        lane: &'a Lane,
        waker: Option<usize>,
        interpreter: Option<Interpreter>,
        role: Role,
    ) -> Self {
        Self {
            collector,
            lane,
            waker,
            interpreter,
            role,
            suspended_at: RefCell::new(None),
            outer: Cell::new(ptr::null_mut()),
        }
    }

    /// Runs `work` with this as the thread's innermost scope.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Leave(*mut Scope<'static>);
        impl Drop for Leave {
            fn drop(&mut self) {
                INNERMOST.with(|innermost| innermost.store(self.0, Ordering::SeqCst));
            }
        }

        let _leave = INNERMOST.with(|innermost| {
            self.outer.set(innermost.load(Ordering::Acquire));
            innermost.store(ptr::from_ref(self).cast_mut().cast(), Ordering::SeqCst);
            Leave(self.outer.get())
        });
        work()
    }
}

/// The anchors of a scope and of those inside it, innermost first.
pub(super) type Anchors<'a> = &'a mut dyn Iterator<Item = usize>;

/// Calls `then` with the innermost of this thread's scopes that is `wanted`, if there is one.
pub(super) fn find(
    wanted: impl Fn(&Scope<'_>) -> bool,
    then: impl FnOnce(&Scope<'_>, Anchors<'_>),
) {
    let innermost = INNERMOST.with(|innermost| innermost.load(Ordering::Acquire));
    // SAFETY: A scope is linked only while its `run`, which borrows it, is below us on this
    // thread's stack. The references cannot outlive this call.
    let follow = |scope: *mut Scope<'static>| unsafe { scope.as_ref() };
    let scopes = std::iter::successors(follow(innermost), |scope| follow(scope.outer.get()));
    if let Some((inner, scope)) = scopes.clone().enumerate().find(|(_, scope)| wanted(scope)) {
        let nested = scopes.take(inner).filter(|scope| !scope.role.is_companion);
        then(
            scope,
            &mut nested
                .chain([scope])
                .map(|scope| ptr::from_ref(scope).addr()),
        );
    }
}
