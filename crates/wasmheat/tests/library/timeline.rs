//! The order of samples in time, against a guest whose phases are known.

use wasmheat::{Profiler, Sampler};
use wasmtime::Store;

use crate::support::{Guest, repeat};

const PHASES: &str = r#"(module
  (func $early (param i32) SPIN)
  (func $late (param i32) SPIN)
  (func $run (export "run") (param i32)
    (if (local.get 0) (then (call $late (i32.const 100000))) (else (call $early (i32.const 100000))))))"#;

#[test]
fn each_thread_has_its_phases_in_order_and_all_of_its_weight() {
    for builder in [
        Profiler::builder(),
        Profiler::builder().sampler(Sampler::Epoch),
    ] {
        assert_eq!(
            Guest::new(builder.clone(), PHASES).profile(0, 20).timeline,
            None
        );

        let guest = Guest::new(builder.timeline(true), PHASES);
        let work = || {
            let (mut store, run) = guest.instantiate();
            let phases = |store: &mut Store<()>| {
                (0..2).for_each(|phase| repeat(150, || run.call(&mut *store, phase).unwrap()));
            };
            guest.profiler.observe(&mut store, phases).unwrap();
        };
        guest.profiler.start().unwrap();
        std::thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)]));
        let profile = guest.profiler.stop().unwrap();

        let moments = &profile.timeline.as_ref().unwrap().moments;
        assert_eq!(
            moments.iter().map(|moment| moment.weight).sum::<i64>(),
            profile.total(1)
        );
        for thread in [1, 2] {
            let times = |name: &str| {
                let own = moments.iter().filter(|moment| moment.thread == thread);
                let named = own.filter(|moment| profile.stack_names(moment.stack).contains(&name));
                Vec::from_iter(named.map(|moment| moment.time))
            };
            let (early, late) = (times("early"), times("late"));
            assert!(early.len() > 10 && late.len() > 10);
            assert!(early.iter().max() < late.iter().min());
            assert!(
                late[0].as_millis() >= 150 && late.iter().all(|time| *time <= profile.duration)
            );
        }
    }
}

#[test]
#[cfg(feature = "http")]
fn a_pusher_that_was_started_first_leaves_the_timeline_whole() {
    // A test cannot change its own environment, and must not reach a proxy that is named there.
    let variables = std::env::vars_os().map(|(name, _)| name);
    let is_proxy =
        |name: &std::ffi::OsString| name.to_string_lossy().to_lowercase().ends_with("_proxy");
    if let proxies @ [_, ..] = &Vec::from_iter(variables.filter(is_proxy))[..] {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        proxies.iter().for_each(|name| _ = again.env_remove(name));
        let name = "timeline::a_pusher_that_was_started_first_leaves_the_timeline_whole";
        let said = again.args(["--exact", name]).output().unwrap().stdout;
        let said = String::from_utf8_lossy(&said);
        return assert!(said.contains("1 passed"), "{said}");
    }
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || server.incoming().for_each(drop));
    for builder in [
        Profiler::builder(),
        Profiler::builder().sampler(Sampler::Epoch),
        Profiler::builder().with_heap(),
    ] {
        let guest = Guest::new(builder.timeline(true), PHASES);
        let _pusher = wasmheat::http::Push::new(&url, "test")
            .start(&guest.profiler)
            .unwrap();
        let (mut store, run) = guest.instantiate();
        let mut phase = |phase| {
            let work =
                |store: &mut Store<()>| repeat(100, || run.call(&mut *store, phase).unwrap());
            guest.profiler.observe(&mut store, work).unwrap();
        };
        phase(0);
        phase(1);
        guest.profiler.start().unwrap();
        phase(1);
        let profile = guest.profiler.stop().unwrap();

        let moments = &profile.timeline.as_ref().unwrap().moments;
        let weight = moments.iter().map(|moment| moment.weight).sum::<i64>();
        assert!(weight > 0 && weight == profile.total(1));
        for moment in moments {
            let names = profile.stack_names(moment.stack);
            assert!(!names.contains(&"early"));
            assert!(!names.contains(&"late") || moment.time <= profile.duration);
        }
    }
}
