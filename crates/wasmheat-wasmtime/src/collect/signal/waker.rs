//! Finding out where a future suspends.
//!
//! Before a future returns `Pending` it clones or wakes its waker. At that moment the guest's
//! fiber is still running, so a waker that watches for it can walk the guest's stack.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::observation::note_suspension;

/// The watching waker is only ever borrowed, so it is never woken by value and owns nothing.
static WATCHING: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, |_| {});

/// Calls `poll` with a waker that watches `real`, and the address that identifies it.
///
/// Its clones are clones of `real`. None of them `will_wake` the same as the watching waker, so
/// a future that has stored one clones again each time that it is polled.
pub(super) fn with_watched<R>(real: &Waker, poll: impl FnOnce(&Waker, usize) -> R) -> R {
    // A place of this call's own, so that the address is unique.
    let held = real;
    let data = ptr::from_ref::<&Waker>(&held);
    // SAFETY: `data` outlives the waker, which `poll` can only borrow. A `Waker` is `Sync`, so
    // the functions of `WATCHING` may use it from any thread.
    let watching = unsafe { Waker::new(data.cast(), &WATCHING) };
    poll(&watching, data.addr())
}

unsafe fn clone(data: *const ()) -> RawWaker {
    note_suspension(data.addr());
    // SAFETY: `data` is the pointer that `with_watched` made, and that call has not returned.
    let real = ManuallyDrop::new(unsafe { *data.cast::<&Waker>() }.clone());
    RawWaker::new(real.data(), real.vtable())
}

unsafe fn wake(data: *const ()) {
    note_suspension(data.addr());
    // SAFETY: As in `clone`.
    unsafe { *data.cast::<&Waker>() }.wake_by_ref();
}
