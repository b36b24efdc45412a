//! A component's `call_async`, which takes another path where Wasmtime has `component-model-async`.
//! That is one of its default features, and `.ci/run` runs these tests with and without them.

use std::time::Duration;

use wasmheat::{Builder, Event, Profile, Profiler, Sampler, Wasm};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

use crate::support::{SPIN, assert_share, by_stack, summary, weight};

const ROUNDS: i64 = 10;
const NAP: Duration = Duration::from_millis(30);

fn text() -> String {
    format!(
        r#"(component
          (import "nap" (func $nap))
          (core func $nap (canon lower (func $nap)))
          (core module $main
            (import "host" "nap" (func $nap))
            (memory 1)
            (func $malloc (param i32) (result i32) (local.get 0))
            (func $spin (param i32) {SPIN})
            (func $run (export "run") (param i32)
              (call $spin (local.get 0)) (call $nap) (drop (call $malloc (i32.const 16)))))
          (core instance $main (instantiate $main (with "host" (instance (export "nap" (func $nap))))))
          (func (export "run") (param "count" u32) (canon lift (core func $main "run"))))"#
    )
}

async fn run(store: &mut Store<()>, component: &Component, count: u32) {
    let mut linker = Linker::new(component.engine());
    let nap = linker.root().func_wrap_async("nap", |_, ()| {
        Box::new(async {
            tokio::time::sleep(NAP).await;
            Ok(())
        })
    });
    nap.unwrap();
    let instance = linker.instantiate_async(&mut *store, component).await;
    let run = instance
        .unwrap()
        .get_typed_func::<(u32,), ()>(&mut *store, "run")
        .unwrap();
    for _ in 0..ROUNDS {
        run.call_async(&mut *store, (count,)).await.unwrap();
    }
}

fn block_on<F: Future>(future: F) -> F::Output {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(future)
}

fn profile(builder: Builder, count: u32) -> Profile {
    let mut config = Config::new();
    builder.configure(&mut config);
    let (engine, profiler) = (Engine::new(&config).unwrap(), builder.build().unwrap());
    let wasm = Wasm::from_bytes("test.wat", text()).unwrap();
    let component = profiler.compile_component(&engine, &wasm).unwrap();
    let mut store = Store::new(&engine, ());
    let work = async |store: &mut Store<()>| run(store, &component, count).await;
    block_on(profiler.profile_async(&mut store, work))
        .unwrap()
        .1
}

#[test]
fn samplers_see_the_guest_s_work_and_its_waits() {
    for sampler in [Sampler::Signal, Sampler::Epoch] {
        let builder = Profiler::builder().sampler(sampler);
        let cpu = profile(builder.clone(), 100_000_000);
        assert_share(&cpu, "run;spin", 0.85..=1.0);
        assert_share(&cpu, "[broken stack]", 0.0..=0.01);

        let wall = profile(builder.event(Event::Wall), 1000);
        let naps = NAP.as_nanos() as i64 * ROUNDS;
        assert!(
            weight(&wall, "run;nap") > naps * 9 / 10,
            "{sampler:?}: {:?}",
            by_stack(&wall, 1)
        );
    }
}

#[test]
fn probes_count_what_wasmtime_charges_and_every_call_and_block() {
    let engine = Engine::new(Config::new().consume_fuel(true)).unwrap();
    let component = Component::new(&engine, wat::parse_str(text()).unwrap()).unwrap();
    let mut store = Store::new(&engine, ());
    store.set_fuel(1 << 40).unwrap();
    block_on(run(&mut store, &component, 1000));
    let burnt = (1 << 40) - store.get_fuel().unwrap() as i64;

    let of = |event| profile(Profiler::builder().event(event), 1000);
    let (fuel, calls) = (of(Event::Fuel), of(Event::Calls));
    assert_eq!(fuel.total(1), burnt);
    for profile in [&fuel, &calls] {
        assert_eq!(
            summary(profile, 0),
            "run 10, run;malloc 10, run;nap 10, run;spin 10"
        );
    }
    assert!(weight(&calls, "run;nap") > NAP.as_nanos() as i64 * ROUNDS * 9 / 10);
    assert_eq!(summary(&of(Event::Heap), 1), "run 160");
}
