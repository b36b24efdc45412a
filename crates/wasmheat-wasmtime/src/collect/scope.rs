//! Which observations the calling thread is inside, for code that is called with no hint of that:
//! a signal handler, a heap hook or a memory creator.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::thread::LocalKey;

/// The scopes of one collector on one thread. It is constant and has no destructor, so reading it
/// from a `thread_local!` is a plain load, as a signal handler needs.
pub struct ScopeStack<T>(AtomicPtr<Scope<T>>);

/// A stretch of one observation on one thread: a whole closure, or one poll of a future.
pub struct Scope<T> {
    value: T,
    outer: Cell<*mut Scope<T>>,
}

impl<T> ScopeStack<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Calls `then` with this thread's innermost scope, if it is in one.
    #[inline]
    pub fn with_innermost<R>(
        stack: &'static LocalKey<Self>,
        then: impl FnOnce(&Scope<T>) -> R,
    ) -> Option<R> {
        let innermost = stack.with(|stack| stack.0.load(Ordering::Acquire));
        // SAFETY: A scope is linked only while its `run`, which borrows it, is below us on this
        // thread's stack. The reference cannot outlive this call.
        unsafe { innermost.as_ref() }.map(then)
    }

    /// Calls `then` with this thread's scopes, innermost first, if it is in any.
    pub fn with_all(stack: &'static LocalKey<Self>, then: impl FnOnce(Outwards<'_, T>)) {
        Self::with_innermost(stack, |innermost| then(Outwards(Some(innermost))));
    }
}

/// The scopes that the calling thread is in.
pub struct Outwards<'a, T>(Option<&'a Scope<T>>);

impl<T> Clone for Outwards<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'a, T> Iterator for Outwards<'a, T> {
    type Item = &'a Scope<T>;

    fn next(&mut self) -> Option<Self::Item> {
        let scope = self.0?;
        // SAFETY: This lives only within `with_all`, and so within the `run` of every scope on the
        // thread's list.
        self.0 = unsafe { scope.outer.get().as_ref() };
        Some(scope)
    }
}

impl<T> Scope<T> {
    pub fn new(value: T) -> Self {
        Self {
            value,
            outer: Cell::new(ptr::null_mut()),
        }
    }

    /// Runs `work` with this as the thread's innermost scope.
    pub fn run<R>(&self, stack: &'static LocalKey<ScopeStack<T>>, work: impl FnOnce() -> R) -> R {
        struct Leave<'a, T: 'static>(&'a Scope<T>, &'static LocalKey<ScopeStack<T>>);
        impl<T> Drop for Leave<'_, T> {
            fn drop(&mut self) {
                let left = self
                    .1
                    .with(|stack| stack.0.swap(self.0.outer.get(), Ordering::SeqCst));
                self.0.outer.set(ptr::null_mut());
                debug_assert!(
                    ptr::eq(left, self.0),
                    "scopes end in the reverse of their order"
                );
            }
        }

        stack.with(|stack| {
            self.outer.set(stack.0.load(Ordering::Acquire));
            stack
                .0
                .store(ptr::from_ref(self).cast_mut(), Ordering::SeqCst);
        });
        let _leave = Leave(self, stack);
        work()
    }

    /// A scope lives on the stack, so its address lies above every frame of the guest.
    pub fn anchor(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

impl<T> Deref for Scope<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
