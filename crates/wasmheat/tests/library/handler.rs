//! What the signal sampler may not do to its process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wasmheat::Profiler;
use wasmtime::Store;

use crate::support::{Guest, assert_share, repeat};

thread_local!(static ALLOCATOR_CALLS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: Every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: The caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: The caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MIXED: &str = r#"(module
  (import "host" "burn" (func $burn (param i32))) (import "host" "sleep" (func $sleep (param i32)))
  (memory 20)
  (func $run (export "run") (param i32)
    (call $burn (i32.const 300)) (call $sleep (i32.const 300))
    (memory.fill (i32.const 0) (i32.const 1) (i32.const 1000000))
    SPIN))"#;

fn timers_of_this_thread() -> usize {
    let ours = format!("tid.{}", rustix::thread::gettid().as_raw_nonzero());
    let timers = std::fs::read_to_string("/proc/self/timers").unwrap();
    timers.lines().filter(|line| line.ends_with(&ours)).count()
}

#[test]
fn the_handler_never_allocates() {
    let guest = Guest::new(Profiler::builder().frequency(10_000), MIXED);
    let (mut store, run) = guest.instantiate();
    run.call(&mut store, 1).unwrap();
    let work = |store: &mut Store<()>| {
        let before = ALLOCATOR_CALLS.get();
        repeat(200, || run.call(&mut *store, 300_000).unwrap());
        ALLOCATOR_CALLS.get() - before
    };
    let (calls, profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert!(profile.total(0) > 300);
    assert_eq!(calls, 0);
}

#[test]
fn a_panic_leaves_no_timer_behind() {
    let guest = Guest::new(Profiler::builder(), MIXED);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        guest.profiler.profile(&mut guest.store(), |_| {
            std::panic::resume_unwind(Box::new(timers_of_this_thread()))
        })
    }));
    assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&1_usize));
    assert_eq!(timers_of_this_thread(), 0);
    assert_share(&guest.profile(100_000, 100), "run", 0.8..=1.0);
}

#[test]
fn stopping_or_dropping_the_profiler_deletes_its_timers() {
    let guest = Guest::new(Profiler::builder(), MIXED);
    let mut store = guest.store();
    for _ in 0..2 {
        let _ = guest.profiler.stop();
        assert_eq!(timers_of_this_thread(), 0);
        guest.profiler.start().unwrap();
        assert_eq!(
            guest
                .profiler
                .observe(&mut store, |_| timers_of_this_thread())
                .unwrap(),
            1
        );
    }
    drop(guest);
    assert_eq!(timers_of_this_thread(), 0);
}
