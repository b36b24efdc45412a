//! The tasks of an async component, which take turns in one store.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wasmheat::profile::LabelValue;
use wasmheat::{Builder, Error, Event, Profile, Profiler, Sampler, Wasm};
use wasmtime::component::Linker;
use wasmtime::{Config, Engine, Store};

/// Each task works, waits in a call of the host, and works again, all on a stack of its own. The
/// short wait begins first and ends first, so the two do not nest.
const COMPONENT: &str = r#"(component
  (import "nap" (func $nap async (param "milliseconds" u32)))
  (core func $nap (canon lower (func $nap)))
  (core func $return (canon task.return))
  (core module $m
    (import "host" "nap" (func $nap (param i32)))
    (import "host" "return" (func $return))
    (memory 1)
    (global $next (mut i32) (i32.const 0))
    (func $malloc (param i32) (result i32)
      (global.set $next (i32.add (global.get $next) (i32.const 1024)))
      (global.get $next))
    (func $free (param i32))
    (func $spin (param i32) (loop $spin (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
    (func $short_wait (call $nap (i32.const 300)))
    (func $long_wait (call $nap (i32.const 900)))
    (func $early (export "early") (param i32)
      (call $spin (i32.const 10)) (call $short_wait) (call $spin (local.get 0))
      (drop (call $malloc (i32.const 100))) (call $return))
    (func $late (export "late") (param i32)
      (call $spin (i32.const 20)) (call $long_wait) (call $spin (local.get 0))
      (drop (call $malloc (i32.const 700))) (call $return)))
  (core instance $i (instantiate $m
    (with "host" (instance (export "nap" (func $nap)) (export "return" (func $return))))))
  (func (export "early") async (param "turns" u32) (canon lift (core func $i "early") async))
  (func (export "late") async (param "turns" u32) (canon lift (core func $i "late") async)))"#;

struct Run {
    profile: Profile,
    /// What the engine has metered, if it does.
    fuel: Option<u64>,
    elapsed: Duration,
}

/// Runs both tasks at once. Each has its name as a label, if the profiler takes that.
fn run(builder: Builder, turns: u32, is_labelled: bool) -> Run {
    let mut config = Config::new();
    builder.configure(config.wasm_component_model_async_stackful(true));
    let (engine, profiler) = (Engine::new(&config).unwrap(), builder.build().unwrap());
    let wasm = Wasm::from_bytes("tasks.wat", COMPONENT).unwrap();
    assert!(wasm.is_async());
    let component = profiler.compile_component(&engine, &wasm).unwrap();
    let mut linker = Linker::new(&engine);
    let nap = linker
        .root()
        .func_wrap_concurrent("nap", |_, (milliseconds,): (u32,)| {
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(milliseconds.into())).await;
                Ok(())
            })
        });
    nap.unwrap();
    let mut store = Store::new(&engine, ());
    let _ = store.set_fuel(u64::MAX);
    let work = async |store: &mut Store<()>| {
        let instance = linker.instantiate_async(&mut *store, &component).await?;
        let mut calls = Vec::new();
        for name in ["early", "late"] {
            let function = instance.get_typed_func::<(u32,), ()>(&mut *store, name)?;
            let call = function.start_call_concurrent(&mut *store, (turns,))?;
            let labelled = profiler
                .labelled(&[("task", name)])
                .label_task(&mut *store, call.task());
            assert_eq!(!matches!(labelled, Err(Error::Settings(_))), is_labelled);
            calls.push((function, call));
        }
        let finish = store.run_concurrent(async |accessor| {
            for (function, call) in calls {
                function.finish_call_concurrent(accessor, call).await?;
            }
            wasmtime::error::Ok(())
        });
        finish.await?
    };
    let (runtime, start) = (tokio::runtime::Runtime::new().unwrap(), Instant::now());
    let (result, profile) = runtime
        .block_on(profiler.profile_async(&mut store, work))
        .unwrap();
    result.unwrap();
    Run {
        profile,
        fuel: store.get_fuel().ok().map(|left| u64::MAX - left),
        elapsed: start.elapsed(),
    }
}

/// The sums of a sample type, by a label and a stack.
fn sums(profile: &Profile, sample_type: &str) -> BTreeMap<String, i64> {
    let (column, mut sums) = (profile.sample_type(sample_type).unwrap(), BTreeMap::new());
    for sample in profile.samples().filter(|it| it.values[column] != 0) {
        let label = match profile
            .labels(sample.labels)
            .iter()
            .find(|it| it.key == "task")
        {
            Some(wasmheat::profile::Label {
                value: LabelValue::Text(name),
                ..
            }) => name,
            _ => "",
        };
        let stack = profile.stack_names(sample.stack).join(";");
        *sums.entry(format!("{label}: {stack}")).or_default() += sample.values[column];
    }
    sums
}

fn following(event: Event) -> Builder {
    Profiler::builder().event(event).tasks(true)
}

#[test]
fn exact_stacks_and_labels_survive_the_turns_of_other_tasks() {
    for (event, is_labelled) in [
        (Event::Fuel, true),
        (Event::Calls, true),
        (Event::Fuel, false),
        (Event::Calls, false),
    ] {
        let profile = run(following(event).tasks(is_labelled), 1000, is_labelled).profile;
        let mut expected = BTreeMap::new();
        for (task, wait) in [("early", "short_wait"), ("late", "long_wait")] {
            let label = if is_labelled { task } else { "" };
            let (wait, nap) = (format!(";{wait}"), format!(";{wait};nap"));
            for (rest, calls) in [
                ("", 1),
                (";spin", 2),
                (&wait, 1),
                (&nap, 1),
                (";malloc", 1),
                (";return", 1),
            ] {
                expected.insert(format!("{label}: {task}{rest}"), calls);
            }
        }
        assert_eq!(sums(&profile, "calls"), expected, "{event:?}");
    }
}

#[test]
fn fuel_is_what_the_engine_meters() {
    let exact = run(following(Event::Fuel), 1000, true).profile;
    let metered = run(following(Event::Fuel).sampler(Sampler::Epoch), 1000, true).fuel;
    let fuel = sums(&exact, "fuel");
    assert_eq!(Some(fuel.values().sum::<i64>() as u64), metered);
    assert_eq!(fuel["early: early;spin"], 2 + 5 * 1010);
    assert_eq!(fuel["late: late;spin"], 2 + 5 * 1020);
}

#[test]
fn each_waiting_task_has_the_whole_of_its_wait() {
    let epoch = following(Event::Wall).sampler(Sampler::Epoch);
    for (builder, sample_type) in [
        (following(Event::Wall), "wall"),
        (epoch, "wall"),
        (following(Event::Calls), "cpu"),
    ] {
        let Run {
            profile, elapsed, ..
        } = run(builder, 1000, true);
        let sums = sums(&profile, sample_type);
        let waits = ["early: early;short_wait;nap", "late: late;long_wait;nap"];
        let [short, long] = waits.map(|stack| Duration::from_nanos(sums[stack] as u64));
        // A busy machine only makes a wait longer. A sampler may give a moment of it to the host.
        let at_least = |milliseconds| Duration::from_millis(milliseconds).mul_f64(0.8);
        assert!(at_least(300) < short && short < long, "{sums:#?}");
        assert!(at_least(900) < long && long < elapsed, "{sums:#?}");
        let others = sums.values().sum::<i64>() as u128 - (short + long).as_nanos();
        assert!(others < (elapsed - at_least(900)).as_nanos(), "{sums:#?}");
    }
}

#[test]
fn samples_and_allocations_have_the_labels_of_their_task() {
    for builder in [
        following(Event::Cpu),
        following(Event::Cpu).sampler(Sampler::Epoch),
    ] {
        let profile = run(builder.with_heap(), 200_000_000, true).profile;
        let cpu = sums(&profile, "cpu");
        let in_guest = Vec::from_iter(cpu.keys().filter(|it| it.contains("spin")));
        assert_eq!(in_guest, ["early: early;spin", "late: late;spin"]);
        let bytes = Vec::from_iter(sums(&profile, "alloc_space"));
        assert_eq!(
            bytes,
            [
                ("early: early".to_owned(), 100),
                ("late: late".to_owned(), 700)
            ]
        );
    }
}
