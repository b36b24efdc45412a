//! `/debug/pprof/` as an embedder serves it, and labels for each call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use wasmheat::http::Pprof;
use wasmheat::profile::LabelValue;
use wasmheat::{Builder, Event, Profile, Profiler, Sampler};

use crate::support::{Guest, assert_share, repeat, summary, weight};

const GUEST: &str = r#"(module
  (import "host" "sleep" (func $sleep (param i32)))
  (memory 1)
  (func $malloc (param i32) (result i32) (i32.const 16))
  (func $free (param i32))
  (func $first (param i32) SPIN)
  (func $second (param i32) (call $free (call $malloc (i32.const 100))) SPIN)
  (func $run (export "run") (param $phase i32)
    (if (i32.eq (local.get $phase) (i32.const 1)) (then (call $first (i32.const 1000000))))
    (if (i32.eq (local.get $phase) (i32.const 2)) (then (call $second (i32.const 100000))))
    (if (i32.eq (local.get $phase) (i32.const 3)) (then (call $sleep (i32.const 5000))))))"#;

/// A guest that stays inside one `observe` until its phase is 0.
struct Service {
    guest: Guest,
    pprof: Pprof,
    phase: Arc<AtomicI32>,
}

impl Service {
    fn start(builder: Builder) -> Self {
        let (guest, phase) = (Guest::new(builder, GUEST), Arc::new(AtomicI32::new(1)));
        let (own, current) = (guest.clone(), phase.clone());
        std::thread::spawn(move || {
            let (mut store, run) = own.instantiate();
            own.profiler.observe(&mut store, |store| {
                while let phase @ 1.. = current.load(SeqCst) {
                    run.call(&mut *store, phase).unwrap();
                }
            })
        });
        let pprof = Pprof::new(&guest.profiler);
        Self {
            guest,
            pprof,
            phase,
        }
    }

    async fn send(&self, request: Request<Body>) -> (u16, String, Vec<u8>) {
        let (head, body) = self.pprof.respond(request).await.into_parts();
        assert_eq!(
            head.headers.contains_key("x-go-pprof"),
            head.status.as_u16() >= 400
        );
        let content_type = head.headers["content-type"].to_str().unwrap().to_owned();
        (
            head.status.as_u16(),
            content_type,
            to_bytes(Body::new(body), usize::MAX).await.unwrap().into(),
        )
    }

    async fn text(&self, path: &str) -> (u16, String) {
        let (status, _, body) = self.send(get(path).body(Body::empty()).unwrap()).await;
        (status, String::from_utf8(body).unwrap())
    }

    async fn profile(&self, path: &str) -> Profile {
        let (status, _, body) = self.send(get(path).body(Body::empty()).unwrap()).await;
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        Profile::from_bytes(&body).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.phase.store(0, SeqCst);
    }
}

fn get(path: &str) -> axum::http::request::Builder {
    Request::get(format!("/debug/pprof/{path}"))
}

async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

#[tokio::test]
async fn overlapping_requests_and_the_recording_each_have_their_own_window() {
    let service = Service::start(Profiler::builder());
    let later = async {
        pause(700).await;
        service.phase.store(2, SeqCst);
        pause(200).await;
        service.guest.profiler.start().unwrap();
        service.profile("profile?seconds=0.6").await
    };
    let (whole, part) = tokio::join!(service.profile("profile?seconds=1.8"), later);
    assert_share(&whole, "run;first", 0.1..=0.7);
    assert_share(&whole, "run;second", 0.3..=0.9);
    assert_share(&part, "run;second", 0.9..=1.0);
    assert!(part.duration < whole.duration && part.duration >= Duration::from_millis(600));
    assert_share(
        &service.guest.profiler.stop().unwrap(),
        "run;second",
        0.9..=1.0,
    );
}

#[tokio::test]
async fn cpu_and_wall_are_there_beside_any_sampled_event() {
    for event in [Event::Cpu, Event::Wall, Event::Heap] {
        let service = Service::start(Profiler::builder().event(event));
        service.guest.profiler.start().unwrap();
        let (cpu, wall) = tokio::join!(
            service.profile("profile?seconds=0.4"),
            service.profile("wall?seconds=0.4")
        );
        assert_eq!(
            [&cpu, &wall].map(|it| it.sample_types()[1].name.as_str()),
            ["cpu", "wall"]
        );
        assert_share(&cpu, "run;first", 0.8..=1.0);
        assert_share(&wall, "run;first", 0.8..=1.0);
        service.phase.store(3, SeqCst);
        assert_share(
            &service.profile("wall?seconds=0.4").await,
            "run;sleep",
            0.7..=1.0,
        );
    }
}

#[tokio::test]
async fn a_wall_window_sees_where_a_long_call_was_already_waiting() {
    let text = r#"(module (import "host" "pause" (func $pause)) (import "host" "wait" (func $wait))
      (func $run (export "run") (param i32) (call $pause) (call $wait)))"#;
    let mut guest = Guest::new(Profiler::builder(), text);
    let is_waiting = Arc::new(tokio::sync::Notify::new());
    let (linker, tell) = (&mut guest.linker, is_waiting.clone());
    (linker.func_wrap_async("host", "pause", |_, ()| Box::new(pause(10)))).unwrap();
    let wait = linker.func_wrap_async("host", "wait", move |_, ()| {
        tell.notify_one();
        Box::new(pause(3_600_000))
    });
    wait.unwrap();
    let service = Service {
        pprof: Pprof::new(&guest.profiler),
        guest: guest.clone(),
        phase: Arc::default(),
    };
    let work = async |store: &mut wasmtime::Store<()>| {
        let instance = guest
            .linker
            .instantiate_async(&mut *store, &guest.module)
            .await?;
        crate::support::entry(instance, store)
            .call_async(store, 0)
            .await
    };
    let window = async {
        is_waiting.notified().await;
        service.profile("wall?seconds=1").await
    };
    let mut store = guest.store();
    tokio::select! {
        ended = guest.profiler.observe_async(&mut store, work) => panic!("{ended:?}"),
        wall = window => assert_share(&wall, "run;wait", 0.99..=1.0),
    }
}

#[tokio::test]
async fn the_heap_is_cumulative_or_a_difference() {
    let service = Service::start(Profiler::builder().with_heap());
    assert_eq!(service.text("heap").await.0, 409);
    service.guest.profiler.start().unwrap();
    service.phase.store(2, SeqCst);
    let during = service.profile("allocs?seconds=0.3").await;
    service.phase.store(1, SeqCst);
    pause(200).await;
    let (all, heap) = (
        service.profile("allocs").await,
        service.profile("heap").await,
    );
    assert!(0 < during.total(0) && during.total(0) <= all.total(0));
    assert_eq!(
        summary(&all, 1),
        format!("run;second {}", 100 * all.total(0))
    );
    assert_eq!([&all, &heap].map(|it| it.default_sample_type()), [1, 3]);
    assert_eq!(
        service.profile("allocs?seconds=0.1").await.samples().len(),
        0
    );
}

#[tokio::test]
async fn fuel_has_windows_too_and_what_is_off_names_its_flag() {
    let service = Service::start(Profiler::builder().event(Event::Fuel));
    assert_share(
        &service.profile("fuel?seconds=0.3").await,
        "run;first",
        0.99..=1.0,
    );
    for (path, flag) in [
        ("heap", "--event heap"),
        ("profile", "--event cpu"),
        ("calls", "--event calls"),
    ] {
        let (status, text) = service.text(path).await;
        assert!(status == 409 && text.contains(flag), "{text}");
    }
    let (_, index) = service.text("").await;
    assert!(
        index.contains("<a href='fuel'>")
            && !index.contains("<a href='heap'>")
            && index.contains("--event heap")
    );
}

#[tokio::test]
async fn closing_ends_windows_with_what_they_have() {
    let service = Service::start(Profiler::builder());
    let close = async {
        pause(500).await;
        let (_, index) = service.text("").await;
        assert!(
            !index.contains("<tr><td>0<td><a href='profile'>"),
            "{index}"
        );
        service.pprof.close();
    };
    let (profile, ()) = tokio::join!(service.profile("profile?seconds=3600"), close);
    assert!(weight(&profile, "run;first") > 0);
}

#[tokio::test]
async fn each_other_route_answers_as_go_s_does() {
    let service = Service::start(Profiler::builder());
    for (path, last_type) in [
        ("block", "delay"),
        ("mutex", "delay"),
        ("goroutine?debug=0", "goroutine"),
    ] {
        let profile = service.profile(path).await;
        assert_eq!(
            (
                profile.samples().len(),
                profile.sample_types().last().unwrap().name.as_str()
            ),
            (0, last_type)
        );
    }
    assert_eq!(service.text("cmdline").await, (200, "test.wat".to_owned()));
    let profile = service.profile("profile?seconds=0.3&gc=1").await;
    let is_first = |location: &&wasmheat::profile::Location| {
        profile.function(location.lines[0].function).name == "first"
    };
    let address = profile
        .locations()
        .map(|(_, location)| location)
        .find(is_first)
        .unwrap()
        .address;
    let request =
        Request::post("/debug/pprof/symbol").body(format!("0x1+{address:#x}+junk").into());
    assert_eq!(
        service.send(request.unwrap()).await.2,
        format!("num_symbols: 1\n{address:#x} first\n").as_bytes()
    );

    let request = get("profile?seconds=0.1").header("accept", "text/html,*/*");
    let (status, content_type, page) = service.send(request.body(Body::empty()).unwrap()).await;
    assert!(status == 200 && content_type.starts_with("text/html") && page.len() > 10_000);
    assert!(
        service
            .text("profile?seconds=0.2&format=folded")
            .await
            .1
            .contains("run;first ")
    );

    for (path, status, cause) in [
        ("threadcreate", 404, "no profile"),
        ("profile?seconds=0", 400, "above 0"),
        ("profile?seconds=3601", 400, "at most 3600"),
        ("profile?seconds=NaN", 400, "seconds must"),
        ("heap?seconds=%1b[2J", 400, "\\u{1b}"),
        ("wall?format=xml", 400, "format must"),
        ("profile?second=1", 400, "no parameter \"second\""),
        ("block?debug=0&%1b", 400, "no parameter \"\\u{1b}\""),
        ("cmdline?all", 400, "no parameter"),
        ("?all", 400, "no parameter"),
    ] {
        let (given, text) = service.text(path).await;
        assert!(
            given == status && text.contains(cause),
            "{path}: {given} {text}"
        );
    }
    let request = |method, path| {
        Request::builder()
            .method(method)
            .uri(path)
            .body(Body::empty())
            .unwrap()
    };
    assert_eq!(
        service.send(request("DELETE", "/debug/pprof/heap")).await.0,
        405
    );
    assert_eq!(service.send(request("GET", "/debug/pprof")).await.0, 301);
}

#[tokio::test]
async fn a_token_is_required_everywhere() {
    let mut service = Service::start(Profiler::builder());
    service.pprof = service.pprof.clone().token("sesame");
    for (given, status) in [
        ("", 401),
        ("Bearer sesam", 401),
        ("Bearer sesame1", 401),
        ("Basic sesame", 401),
        ("bearer sesame", 200),
    ] {
        for path in ["", "cmdline", "block"] {
            let request = get(path).header("authorization", given).body(Body::empty());
            assert_eq!(service.send(request.unwrap()).await.0, status, "{given}");
        }
    }
    assert!(!format!("{:?}", service.pprof).contains("sesame"));
}

#[test]
fn each_call_has_its_own_labels_under_every_collector() {
    let base = || Profiler::builder().label("tier", "gold");
    for builder in [
        base(),
        base().sampler(Sampler::Epoch),
        base().event(Event::Fuel),
        base().event(Event::Heap),
    ] {
        let guest = Guest::new(builder, GUEST);
        guest.profiler.start().unwrap();
        for (phase, name) in [(1, "first"), (2, "second")] {
            let profiler = guest.profiler.labelled(&[("function", name)]);
            let work = |store: &mut wasmtime::Store<()>| {
                let run = crate::support::entry(
                    guest
                        .linker
                        .instantiate(&mut *store, &guest.module)
                        .unwrap(),
                    store,
                );
                repeat(100, || run.call(&mut *store, phase).unwrap());
            };
            profiler.observe(&mut guest.store(), work).unwrap();
        }
        let profile = guest.profiler.stop().unwrap();
        let mut checked = 0;
        for sample in profile.samples() {
            let labels = profile.labels(sample.labels).iter();
            let labels =
                BTreeMap::from_iter(labels.map(|label| (label.key.as_str(), &label.value)));
            if let ["run", name, ..] = profile.stack_names(sample.stack)[..] {
                let text = |text: &str| LabelValue::Text(text.to_owned());
                assert_eq!(
                    (labels["function"], labels["tier"]),
                    (&text(name), &text("gold"))
                );
                checked += 1;
            }
        }
        assert!(checked > 0);
    }
}
