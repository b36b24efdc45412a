//! What is particular to the epoch sampler.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::task::{Context, Waker};

use wasmheat::{Builder, Event, Profiler, Sampler};
use wasmtime::{Caller, Store, Trap, UpdateDeadline};

use crate::support::{Guest, assert_share, by_stack, entry, repeat, thread_cpu};

const TWO_LOOPS: &str = r#"(module
  (import "meter" "top_up" (func $top_up))
  (func $long (param i32) SPIN)
  (func $short (param i32) SPIN)
  (func $run (export "run") (param i32)
    (call $long (i32.mul (local.get 0) (i32.const 9))) (call $top_up) (call $short (local.get 0))))"#;

fn two_loops(builder: Builder, top_up: u64) -> Guest {
    let mut guest = Guest::new(builder.sampler(Sampler::Epoch), TWO_LOOPS);
    let add = move |mut caller: Caller<'_, ()>| match caller.get_fuel() {
        Ok(left) => caller.set_fuel(left + top_up),
        Err(_) => Ok(()),
    };
    guest.linker.func_wrap("meter", "top_up", add).unwrap();
    guest
}

#[test]
fn fuel_goes_to_the_loop_that_burnt_it_and_the_count_is_left_alone() {
    for top_up in [0, 1 << 40] {
        let guest = two_loops(Profiler::builder().event(Event::Fuel), top_up);
        let burn = |store: &mut Store<()>, run: &crate::support::Run| {
            let before = store.get_fuel().unwrap();
            run.call(&mut *store, 100_000_000).unwrap();
            before + top_up - store.get_fuel().unwrap()
        };
        let (mut store, run) = guest.instantiate();
        let unprofiled = burn(&mut store, &run);
        let (profiled, profile) = guest
            .profiler
            .profile(&mut store, |store| burn(store, &run))
            .unwrap();

        assert_eq!(profiled, unprofiled);
        assert_eq!(profile.total(1) as u64, unprofiled);
        assert_share(&profile, "run;long", 0.899..=0.901);
        assert_share(&profile, "run;short", 0.099..=0.101);
    }
}

#[test]
fn running_out_of_fuel_is_unchanged() {
    let guest = two_loops(Profiler::builder().event(Event::Fuel), 0);
    let (mut store, run) = guest.instantiate();
    store.set_fuel(2_000_000_000).unwrap();
    let (result, profile) = guest
        .profiler
        .profile(&mut store, |store| run.call(store, 100_000_000))
        .unwrap();
    assert_eq!(
        result.unwrap_err().downcast::<Trap>().unwrap(),
        Trap::OutOfFuel
    );
    assert_eq!(profile.total(1), 2_000_000_000);
    assert_share(&profile, "run;long", 0.99..=1.0);
}

#[test]
fn time_is_shared_between_loops() {
    let profile = two_loops(Profiler::builder(), 0).profile(20_000_000, 800);
    assert_share(&profile, "run;long", 0.78..=0.97);
}

#[test]
fn stacks_are_deeper_than_wasmtimes_default_and_cut_at_our_limit() {
    let text = r#"(module (func $leaf (param i32) SPIN)
      (func $run (export "run") (param i32)
        (if (local.get 0)
          (then (call $run (i32.sub (local.get 0) (i32.const 1))))
          (else (call $leaf (i32.const 20000000))))))"#;
    let guest = Guest::new(
        Profiler::builder().sampler(Sampler::Epoch).max_depth(100),
        text,
    );
    assert_share(
        &guest.profile(98, 150),
        &format!("{}leaf", "run;".repeat(99)),
        0.7..=1.0,
    );
    let cut = guest.profile(99, 150);
    assert!(by_stack(&cut, 0).contains_key(&format!("[truncated];{}leaf", "run;".repeat(99))));
}

#[test]
fn after_a_visit_however_it_ends_the_host_s_deadline_is_the_only_one() {
    let guest = two_loops(Profiler::builder(), 0);
    let returns: fn(&Profiler, &mut Store<()>) = |profiler, store| {
        profiler.observe(store, |_| ()).unwrap();
    };
    let panics: fn(&Profiler, &mut Store<()>) = |profiler, store| {
        let observe = || profiler.observe(store, |_| resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(observe)).is_err());
    };
    let is_dropped: fn(&Profiler, &mut Store<()>) = |profiler, store| {
        let observe = pin!(profiler.observe_async(store, async |_| pending::<()>().await));
        assert!(
            observe
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
    };
    for observe in [returns, panics, is_dropped] {
        let (mut store, run) = guest.instantiate();
        observe(&guest.profiler, &mut store);
        (0..10).for_each(|_| store.engine().increment_epoch());
        run.call(&mut store, 1000).unwrap();
        store.set_epoch_deadline(1);
        store.engine().increment_epoch();
        let trap = run.call(&mut store, 1000).unwrap_err();
        assert_eq!(trap.downcast::<Trap>().unwrap(), Trap::Interrupt);
    }
}

#[test]
fn the_host_s_callback_is_heard_during_a_visit() {
    let guest = two_loops(
        Profiler::builder().epoch_callback(|| UpdateDeadline::Interrupt),
        0,
    );
    let (mut store, run) = guest.instantiate();
    let work = |store: &mut Store<()>| {
        store.engine().increment_epoch();
        run.call(store, 1000)
    };
    let trap = guest
        .profiler
        .observe(&mut store, work)
        .unwrap()
        .unwrap_err();
    assert_eq!(trap.downcast::<Trap>().unwrap(), Trap::Interrupt);
}

#[test]
fn a_future_that_is_dropped_in_a_host_call_is_not_charged_its_thread_s_time() {
    let text = r#"(module (import "host" "wait" (func $wait)) (func $run (export "run") (param i32) (call $wait)))"#;
    let mut guest = Guest::new(Profiler::builder().sampler(Sampler::Epoch), text);
    (guest
        .linker
        .func_wrap_async("host", "wait", |_, ()| Box::new(pending::<()>())))
    .unwrap();
    let (mut store, start) = (guest.store(), thread_cpu());
    let work = async |store: &mut Store<()>| {
        let instance = guest
            .linker
            .instantiate_async(&mut *store, &guest.module)
            .await?;
        entry(instance, store).call_async(store, 0).await
    };
    guest.profiler.start().unwrap();
    let mut observe = Box::pin(guest.profiler.observe_async(&mut store, work));
    assert!(
        observe
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    let inside = thread_cpu() - start;
    repeat(200, || {});
    drop(observe);
    assert!(guest.profiler.stop().unwrap().total(1) as u128 <= inside.as_nanos());
}
