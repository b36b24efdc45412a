//! What the gates lead to, and how that finds the visit that this thread is working for.
//!
//! All arguments but the instance and the frame come from the guest, and are untrusted. Outside a
//! visit, each hook answers so that the guest asks again.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use super::gates::gate_functions;
use super::stack::Caller;
use super::tracked::Tracked;
use super::visit::{Allocation, Visit};
use crate::instance::{LinearMemory, word};

/// A stretch of a visit on one thread. It lies on the stack above all of the guest's frames.
struct Scope {
    visit: *mut Visit,
}

thread_local! {
    static INNERMOST: Cell<*const Scope> = const { Cell::new(ptr::null()) };
    /// That of the innermost scope. Most frees need nothing else, so it has a place of its own.
    static TRACKED: Cell<*const Tracked> = const { Cell::new(ptr::null()) };
}

/// Runs `work`, and gives `visit` what the hooks are told on this thread meanwhile.
pub(super) fn listen<R>(visit: &mut Visit, work: impl FnOnce() -> R) -> R {
    struct Leave(*const Scope, *const Tracked);
    impl Drop for Leave {
        fn drop(&mut self) {
            INNERMOST.set(self.0);
            TRACKED.set(self.1);
        }
    }

    let tracked = ptr::from_ref(visit.tracked());
    let scope = Scope { visit };
    let _leave = Leave(INNERMOST.replace(&scope), TRACKED.replace(tracked));
    work()
}

/// Calls `then` with the visit, and an address in the frame around it.
#[inline]
fn with_visit(then: impl FnOnce(&mut Visit, usize) -> u64) -> u64 {
    let scope = INNERMOST.get();
    if scope.is_null() {
        return 0;
    }
    // SAFETY: A scope is linked only while its `listen`, which has lent it the visit, is running on
    // this thread. Hooks call no guest, so no other reference to the visit is in use.
    then(unsafe { &mut *(*scope).visit }, scope.addr())
}

#[inline]
fn may_track(block: u64) -> bool {
    // SAFETY: It is linked only while a `listen` holds the visit, which holds its collector.
    unsafe { TRACKED.get().as_ref() }.is_some_and(|tracked| tracked.may_hold(block))
}

/// # Safety
///
/// `context` must be that of a running instance with a memory.
#[inline]
unsafe fn memory_of(context: usize) -> Option<LinearMemory> {
    // SAFETY: Such a context holds a pointer to the memory's definition, which is alive.
    LinearMemory::of(context, |address| Some(unsafe { word(address) }))
}

/// # Safety
///
/// As for [`allocated`].
#[cold]
#[inline(never)]
unsafe fn free_tracked(context: usize, block: u64) -> u64 {
    // SAFETY: Only a module with a memory has hooks.
    let memory = unsafe { memory_of(context) };
    with_visit(|visit, _| {
        memory.inspect(|memory| visit.freed(memory, block));
        0
    })
}

gate_functions! {
    /// # Safety
    ///
    /// Only a gate may call it.
    pub(super) unsafe fn allocated(context: usize, frame: usize, countdown: u64, block: u64, size: u64, old: u64) -> u64 {
        with_visit(|visit, anchor| {
            // SAFETY: Only a module with a memory has hooks, and the gate has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            let allocation = Allocation { block, size, old };
            caller.map_or(0, |caller| visit.allocated(&caller, countdown, allocation))
        })
    }

    /// # Safety
    ///
    /// Only a gate may call it.
    pub(super) unsafe fn freed(context: usize, _unused: usize, block: u64) -> u64 {
        // SAFETY: A gate has called.
        if may_track(block) { unsafe { free_tracked(context, block) } } else { 0 }
    }

    /// # Safety
    ///
    /// Any arguments will do.
    pub(super) unsafe fn may_be_tracked(_context: usize, _unused: usize, block: u64) -> u64 {
        (block != 0 && may_track(block)).into()
    }

    /// # Safety
    ///
    /// Only a gate may call it.
    pub(super) unsafe fn grown(context: usize, frame: usize, bytes: u64, was_granted: u64) -> u64 {
        with_visit(|visit, anchor| {
            // SAFETY: Only a module with a memory has hooks, and the gate has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            caller.inspect(|caller| visit.grown(caller, bytes, was_granted != 0));
            0
        })
    }

    /// # Safety
    ///
    /// Only a gate may call it.
    pub(super) unsafe fn tripped(context: usize, frame: usize, tripwire: u64) -> u64 {
        with_visit(|visit, anchor| {
            // SAFETY: Only a module with a memory has hooks, and the gate has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            caller.is_some_and(|caller| visit.tripped(&caller, tripwire)).into()
        })
    }

    /// # Safety
    ///
    /// Only a gate may call it.
    pub(super) unsafe fn entered(context: usize, frame: usize) -> u64 {
        with_visit(|visit, anchor| {
            if visit.is_new_instance(context) {
                // SAFETY: Only a module with a memory has hooks, and the gate has made this record.
                let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
                caller.inspect(|caller| visit.entered(caller));
            }
            0
        })
    }

    /// # Safety
    ///
    /// Any arguments will do.
    pub(super) unsafe fn deepened(_context: usize, _unused: usize, bytes: u64) -> u64 {
        with_visit(|visit, _| {
            visit.deepened(bytes);
            1
        })
    }
}
