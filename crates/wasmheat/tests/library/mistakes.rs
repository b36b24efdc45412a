//! A host that uses the profiler in a way that loses data is told so.

use wasmheat::{Event, Profile, Profiler, Sampler};
use wasmtime::{Module, Store};

use crate::support::{Guest, by_stack, entry, repeat, thread_cpu};

const SPINS: &str = r#"(module (func $run (export "run") (param i32) SPIN))"#;

#[track_caller]
fn assert_says(profile: &Profile, words: &str) {
    let notes = &profile.notes;
    assert!(notes.iter().any(|it| it.contains(words)), "{notes:?}");
}

fn of_event(event: Event) -> Guest {
    Guest::new(Profiler::builder().event(event), SPINS)
}

#[test]
fn a_recording_without_observe_says_so_first() {
    let profiler = of_event(Event::Cpu).profiler;
    profiler.start().unwrap();
    assert!(profiler.stop().unwrap().notes[0].contains("inside Profiler::observe"));
}

#[test]
fn a_recording_counts_the_closures_that_it_lacks() {
    let guest = of_event(Event::Fuel);
    guest.profile_once(1).0.unwrap();
    guest.profiler.start().unwrap();
    guest.instantiate();
    assert_eq!(guest.profiler.snapshot().unwrap().notes, [""; 0]);
    assert_eq!(guest.profile_once(1).1.notes, [""; 0]);
    assert_says(&guest.profiler.stop().unwrap(), "that they freed: 1;");
}

#[test]
fn a_module_without_probes_gets_a_note() {
    let plain = wat::parse_str(SPINS.replace("SPIN", "")).unwrap();
    for event in [Event::Fuel, Event::Coverage, Event::Heap] {
        let mut guest = of_event(event);
        if event == Event::Heap {
            guest.profiler.remove_module(&guest.module);
        }
        guest.module = Module::new(guest.module.engine(), &plain).unwrap();
        assert_says(
            &guest.profile_once(1).1,
            "no guest with this profiler's probes",
        );
    }
}

#[test]
fn labels_that_are_lost_get_a_note() {
    let guest = of_event(Event::Fuel);
    guest.profiler.start().unwrap();
    let (mut store, run) = guest.instantiate();
    let tenant = guest.profiler.labelled(&[("tenant", "a")]);
    tenant
        .observe(&mut store, |it| run.call(it, 1))
        .unwrap()
        .unwrap();
    assert_says(
        &guest.profiler.stop().unwrap(),
        "those of its first observation",
    );

    let mut guest = of_event(Event::Fuel);
    let labelled = |id: u32| guest.profiler.labelled(&[("id", &id.to_string())]);
    let mut handles = Vec::from_iter((0..10_002).map(labelled));
    guest.profiler = handles.swap_remove(10_001);
    assert_says(&guest.profile_once(1).1, "labels=other");
    guest.profiler = handles.swap_remove(9_999);
    assert_eq!(guest.profile_once(1).1.notes, [""; 0]);
}

#[test]
fn the_epoch_sampler_reads_no_other_threads_clock() {
    let guest = Guest::new(Profiler::builder().sampler(Sampler::Epoch), SPINS);
    let (mut store, run) = guest.instantiate();
    // This thread's clock must be ahead of the new one's.
    repeat(300, || {});
    let before = thread_cpu();
    let elsewhere = |store: &mut Store<()>| {
        let work = || repeat(200, || run.call(&mut *store, 100_000).unwrap());
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    };
    let ((), profile) = guest.profiler.profile(&mut store, elsewhere).unwrap();
    assert!(profile.total(1) as u128 <= (thread_cpu() - before).as_nanos());
    assert_says(&profile, "ran on another thread");
}

#[test]
fn a_store_that_is_observed_inside_another_counts_once() {
    const CALLS_TENANT: &str = r#"(module (import "host" "tenant" (func $tenant))
      (func $outer (export "run") (param i32) (call $tenant))
      (func $inner (export "inner") (param i32) SPIN))"#;
    for event in [Event::Cpu, Event::Wall] {
        let builder = Profiler::builder().event(event).sampler(Sampler::Epoch);
        let mut guest = Guest::new(builder, CALLS_TENANT);
        let mut inner = guest.clone();
        inner.linker.func_wrap("host", "tenant", || {}).unwrap();
        let tenant = move || {
            let work = |store: &mut Store<()>| {
                let instance = inner
                    .linker
                    .instantiate(&mut *store, &inner.module)
                    .unwrap();
                let spin = instance
                    .get_typed_func::<i32, ()>(&mut *store, "inner")
                    .unwrap();
                repeat(300, || spin.call(&mut *store, 1_000_000).unwrap());
            };
            inner.profiler.observe(&mut inner.store(), work).unwrap();
        };
        guest.linker.func_wrap("host", "tenant", tenant).unwrap();
        let work = |store: &mut Store<()>| {
            entry(guest.linker.instantiate(&mut *store, &guest.module)?, store).call(store, 1)
        };
        guest.profiler.start().unwrap();
        let before = thread_cpu();
        guest
            .profiler
            .observe(&mut guest.store(), work)
            .unwrap()
            .unwrap();
        let (cpu, profile) = (thread_cpu() - before, guest.profiler.stop().unwrap());
        let clock = if event == Event::Cpu {
            cpu
        } else {
            profile.duration
        };
        let (stacks, total) = (by_stack(&profile, 1), profile.total(1));
        assert!(total as u128 <= clock.as_nanos(), "{stacks:?} in {clock:?}");
        assert!(total >= 300_000_000 && stacks["inner"] > 0, "{stacks:?}");
    }
}
