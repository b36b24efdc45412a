//! Async stores, which run on fibers and move between threads.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use wasmheat::{Builder, Event, Profile, Profiler, Sampler};
use wasmtime::{Caller, Store};

use crate::support::{Guest, Run, assert_share, assert_stacks, entry, weight};

fn guest(builder: Builder, name: &str, step: &str) -> Guest {
    let text = format!(
        r#"(module
          (import "async" "nap" (func $nap (param i32)))
          (import "async" "call_back" (func $call_back (param i32)))
          (func $inner (export "inner") (param i32) SPIN)
          (func ${name} (export "run") (param i32)
            (loop $next {step} (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#
    );
    let mut guest = Guest::new(builder, &text);
    let linker = &mut guest.linker;
    (linker.func_wrap_async("async", "nap", |_, (milliseconds,): (u32,)| {
        Box::new(async move {
            match milliseconds {
                0 => tokio::task::yield_now().await,
                _ => tokio::time::sleep(Duration::from_millis(milliseconds.into())).await,
            }
        })
    }))
    .unwrap();
    (linker.func_wrap_async(
        "async",
        "call_back",
        |mut caller: Caller<'_, ()>, (argument,): (i32,)| {
            Box::new(async move {
                let inner = caller.get_export("inner").unwrap().into_func().unwrap();
                inner
                    .typed::<i32, ()>(&caller)?
                    .call_async(&mut caller, argument)
                    .await
            })
        },
    ))
    .unwrap();
    guest
}

async fn instantiate(guest: &Guest) -> (Store<()>, Run) {
    let mut store = guest.store();
    let instance = guest
        .linker
        .instantiate_async(&mut store, &guest.module)
        .await
        .unwrap();
    let run = entry(instance, &mut store);
    (store, run)
}

async fn profile(guest: Guest, rounds: i32) -> Profile {
    let (mut store, run) = instantiate(&guest).await;
    let work = async |store: &mut Store<()>| run.call_async(store, rounds).await.unwrap();
    guest
        .profiler
        .profile_async(&mut store, work)
        .await
        .unwrap()
        .1
}

fn runtime(threads: usize) -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .unwrap()
}

#[test]
fn tasks_that_share_threads_are_never_mixed() {
    for threads in [1, 3] {
        let runtime = runtime(threads);
        let names = ["a", "b", "c", "d", "e"];
        let tasks = names.map(|name| {
            let step = "(call $inner (i32.const 700000)) (call $nap (i32.const 0))";
            runtime.spawn(profile(
                guest(Profiler::builder().frequency(4000), name, step),
                1500,
            ))
        });
        for (name, task) in names.into_iter().zip(tasks) {
            let profile = runtime.block_on(task).unwrap();
            assert_stacks(
                &profile,
                &[name, &format!("{name};inner"), &format!("{name};nap")],
            );
            assert_share(&profile, &format!("{name};inner"), 0.5..=1.0);
        }
    }
}

#[test]
fn stacks_go_on_from_one_fiber_to_the_fiber_that_polls_it() {
    let guest = guest(
        Profiler::builder(),
        "run",
        "(call $call_back (i32.const 5000000))",
    );
    let profile = runtime(1).block_on(profile(guest, 100));
    assert_share(&profile, "run;call_back;inner", 0.8..=1.0);
}

#[test]
fn a_suspended_host_call_has_wall_time_and_no_cpu_time() {
    let step = "(call $inner (i32.const 20000000)) (call $nap (i32.const 40))";
    for sampler in [Sampler::Signal, Sampler::Epoch] {
        let builder = Profiler::builder().sampler(sampler);
        let wall = runtime(1).block_on(profile(
            guest(builder.clone().event(Event::Wall), "run", step),
            10,
        ));
        assert!(weight(&wall, "run;nap") >= 380_000_000, "{sampler:?}");
        assert!(weight(&wall, "run;inner") > 0);
        let ratio = wall.total(1) as f64 / wall.duration.as_nanos() as f64;
        assert!((0.8..1.1).contains(&ratio), "{ratio} with {sampler:?}");

        let cpu = runtime(1).block_on(profile(guest(builder, "run", step), 10));
        assert_share(&cpu, "run;inner", 0.7..=1.0);
    }
}

#[test]
fn a_snapshot_sees_a_future_that_is_still_suspended() {
    let runtime = runtime(1);
    let _entered = runtime.enter();
    let guest = guest(
        Profiler::builder().event(Event::Wall),
        "run",
        "(call $nap (i32.const 1000000))",
    );
    let (mut store, run) = runtime.block_on(instantiate(&guest));
    let future = guest
        .profiler
        .observe_async(&mut store, async |store| run.call_async(store, 1).await);
    let mut future = pin!(future);
    assert!(
        future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );

    guest.profiler.start().unwrap();
    std::thread::sleep(Duration::from_millis(100));
    assert!(weight(&guest.profiler.snapshot().unwrap(), "run;nap") >= 100_000_000);
}
