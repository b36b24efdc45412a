//! What the trampolines lead to, and how that finds the observation that this thread is in.
//!
//! All arguments but the instance and the frame come from the guest, and are untrusted. Outside an
//! observation, each hook answers so that the guest asks again.
#![allow(unsafe_code)]

use std::ptr;

use wasmheat_core::heap::TrackedBlocks;
use wasmheat_rewrite::heap::Hook;

use super::observation::{Allocation, HeapObservation};
use super::stack::{Call, Caller};
use crate::collect::scope::{Scope, ScopeStack};
use crate::engine::internals::context::{LinearMemory, word};
use crate::engine::internals::trampolines::trampoline_targets;

/// An observation, while a thread runs it.
struct Running {
    observation: *mut HeapObservation,
    /// Its collector's. Most frees need nothing else.
    tracked: *const TrackedBlocks,
}

thread_local!(static SCOPES: ScopeStack<Running> = const { ScopeStack::new() });

pub(super) fn address(hook: Hook) -> usize {
    let function = match hook {
        Hook::Allocated => allocated as *const (),
        Hook::Freed => freed as *const (),
        Hook::MayBeTracked => may_be_tracked as *const (),
        Hook::Grown => grown as *const (),
        Hook::Deepened => deepened as *const (),
        Hook::Tripped => tripped as *const (),
        Hook::Entered => entered as *const (),
        Hook::Constructed => constructed as *const (),
    };
    function.expose_provenance()
}

/// Runs `work`, and gives `observation` what the hooks are told on this thread meanwhile.
pub(super) fn listen<R>(observation: &mut HeapObservation, work: impl FnOnce() -> R) -> R {
    let tracked = ptr::from_ref(observation.tracked());
    Scope::new(Running {
        observation,
        tracked,
    })
    .run(&SCOPES, work)
}

/// Calls `then` with the observation, and the anchor of its scope.
#[inline]
fn with_observation(then: impl FnOnce(&mut HeapObservation, usize) -> u64) -> u64 {
    let call = |scope: &Scope<Running>| {
        // SAFETY: A scope is linked only while its `listen`, which has lent it the observation, is
        // running on this thread. Hooks call no guest, so no other reference to that is in use.
        then(unsafe { &mut *scope.observation }, scope.anchor())
    };
    ScopeStack::with_innermost(&SCOPES, call).unwrap_or(0)
}

#[inline]
fn may_track(block: u64) -> bool {
    // SAFETY: A scope is linked only while `listen` holds its observation, and so its collector.
    ScopeStack::with_innermost(&SCOPES, |scope| unsafe { &*scope.tracked }.may_hold(block))
        .unwrap_or(false)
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
    // SAFETY: Only a module with a memory calls this hook.
    let memory = unsafe { memory_of(context) };
    with_observation(|observation, _| {
        memory.inspect(|memory| observation.freed(memory, block));
        0
    })
}

trampoline_targets! {
    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn allocated(context: usize, frame: usize, countdown: u64, block: u64, size: u64, old: u64) -> u64 {
        with_observation(|observation, anchor| {
            // SAFETY: Only a module with a memory calls this hook, and the trampoline has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            let allocation = Allocation { block, size, old };
            caller.map_or(0, |caller| observation.allocated(&caller, countdown, allocation))
        })
    }

    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn freed(context: usize, _unused: usize, block: u64) -> u64 {
        // SAFETY: A trampoline has called.
        if may_track(block) { unsafe { free_tracked(context, block) } } else { 0 }
    }

    /// # Safety
    ///
    /// Any arguments will do.
    unsafe fn may_be_tracked(_context: usize, _unused: usize, block: u64) -> u64 {
        (block != 0 && may_track(block)).into()
    }

    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn grown(context: usize, frame: usize, bytes: u64, was_granted: u64) -> u64 {
        with_observation(|observation, anchor| {
            // SAFETY: Only a module with a memory calls this hook, and the trampoline has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            caller.inspect(|caller| observation.grown(caller, bytes, was_granted != 0));
            0
        })
    }

    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn tripped(context: usize, frame: usize, tripwire: u64) -> u64 {
        with_observation(|observation, anchor| {
            // SAFETY: Only a module with a memory calls this hook, and the trampoline has made this record.
            let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
            caller.is_some_and(|caller| observation.tripped(&caller, tripwire)).into()
        })
    }

    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn entered(context: usize, frame: usize) -> u64 {
        with_observation(|observation, anchor| {
            if observation.is_new_instance(context) {
                // SAFETY: Only a module with a memory calls this hook, and the trampoline has made this record.
                let caller = unsafe { memory_of(context).map(|it| Caller::new(it, frame, anchor)) };
                caller.inspect(|caller| observation.entered(caller));
            }
            0
        })
    }

    /// # Safety
    ///
    /// Only a trampoline may call it.
    unsafe fn constructed(_context: usize, frame: usize, countdown: u64, size: u64) -> u64 {
        with_observation(|observation, anchor| {
            // SAFETY: The trampoline has made this record.
            let call = unsafe { Call::new(frame, anchor) };
            observation.constructed(&call, countdown, size)
        })
    }

    /// # Safety
    ///
    /// Any arguments will do.
    unsafe fn deepened(_context: usize, _unused: usize, bytes: u64) -> u64 {
        with_observation(|observation, _| {
            observation.deepened(bytes);
            1
        })
    }
}
