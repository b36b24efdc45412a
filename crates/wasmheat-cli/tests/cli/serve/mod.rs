//! `wasmheat serve`

mod busy;
mod shared;

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_PROXY_ADAPTER,
};
use wasmheat::profile::LabelValue;
use wasmheat::{HeapSummary, Profile};

use crate::push::pyroscope::read_head;
use crate::service::{Service, answer, eventually, fetch, get, request};
use crate::support::{Sandbox, built, case, under};

/// The service, the address of its component, and that of its profiles.
fn serving(options: &[&str]) -> (Sandbox, Service, String, String) {
    let module = std::fs::read(built("service.wasm")).unwrap();
    let encoder = wit_component::ComponentEncoder::default()
        .module(&module)
        .unwrap();
    let encoder = encoder.adapter(
        WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
        WASI_SNAPSHOT_PREVIEW1_PROXY_ADAPTER,
    );
    serving_bytes(encoder.unwrap().encode().unwrap(), options)
}

/// The same for a small service, whose first lines list its paths.
fn serving_case(options: &[&str]) -> (Sandbox, Service, String, String) {
    serving_bytes(wat::parse_file(case("http-service.wat")).unwrap(), options)
}

fn serving_bytes(component: Vec<u8>, options: &[&str]) -> (Sandbox, Service, String, String) {
    let sandbox = Sandbox::with("service.wasm", component);
    let mut command = sandbox.killable(&["serve", "--addr", "0", "--listen", "0"]);
    let mut service = Service::start(command.args(options).arg("service.wasm"));
    let (profiles, address) = (
        service.address("profiles are at"),
        service.address("serving at"),
    );
    (sandbox, service, address, profiles)
}

/// The sum of a sample type under a function, by method and path.
fn by_route(profile: &Profile, sample_type: &str, function: &str) -> BTreeMap<String, i64> {
    let mut routes = BTreeMap::new();
    for sample in profile.samples().filter(|it| {
        profile
            .stack_names(it.stack)
            .iter()
            .any(|name| name.contains(function))
    }) {
        let labels = profile
            .labels(sample.labels)
            .iter()
            .filter_map(|label| match &label.value {
                LabelValue::Text(text) => Some(text.as_str()),
                LabelValue::Number(..) => None,
            });
        let sum = routes.entry(Vec::from_iter(labels).join(" ")).or_default();
        *sum += sample.values[profile.sample_type(sample_type).unwrap()];
    }
    routes
}

#[test]
fn only_a_component_for_http_is_served() {
    let sandbox = Sandbox::with("core.wat", "(module)").and("empty.wat", "(component)");
    sandbox.fail(&["serve", "--addr", "0", "core.wat"], 1, "is a core module");
    sandbox.fail(
        &["serve", "--addr", "0", "empty.wat"],
        1,
        "does not export wasi:http",
    );
    sandbox.fail(
        &["serve", "empty.wat", "--addr", "0"],
        1,
        "options go before the component",
    );
}

#[test]
fn outgoing_requests_are_made_unless_they_are_denied() {
    const DENIED: u16 = 400 + 15;
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = format!("GET /o{} HTTP/1.0", server.local_addr().unwrap());

    let (_sandbox, _service, address, _) = serving_case(&["--stub-imports"]);
    let asking = request(&address, &path);
    server.set_nonblocking(true).unwrap();
    let mut asked = None;
    eventually(|| {
        asked = server.accept().ok();
        asked.is_some()
    });
    let (mut asked, _) = asked.unwrap();
    assert_eq!(read_head(&mut BufReader::new(&asked)).0, "GET / HTTP/1.1");
    asked.write_all(b"HTTP/1.1 204 X\r\n\r\n").unwrap();
    assert_eq!(answer(asking).0, 200);

    let (_sandbox, _service, address, _) = serving_case(&["--no-outgoing-http"]);
    assert_eq!(answer(request(&address, &path)).0, DENIED);
    assert!(server.accept().is_err());
}

#[test]
fn other_signals_leave_a_profile_and_kill() {
    for signal in [Signal::HUP, Signal::QUIT, Signal::XCPU] {
        let (sandbox, service, address, _) = serving_case(&["-e", "fuel"]);
        assert_eq!(get(&address, "/wk").0, 200);
        service.send(signal);
        assert_eq!(service.wait().0.signal(), Some(signal.as_raw()));
        assert_eq!(under(&sandbox.profile(), 0, &["step"]), 1 << 10);
    }
}

#[test]
#[ignore = "needs guests/build"]
fn short_requests_on_all_threads_make_one_unbiased_profile() {
    let (sandbox, service, address, _) = serving(&["--frequency", "1000"]);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for number in 0..600 {
                    assert_eq!(get(&address, &format!("/heavy/{number}?secret=1")).0, 200);
                    assert_eq!(answer(request(&address, "POST /light HTTP/1.0")).0, 200);
                }
            });
        }
    });
    assert_eq!(service.stop().0, Some(0));
    let routes = by_route(&sandbox.profile(), "cpu", "service::spin");
    assert_eq!(
        Vec::from_iter(routes.keys()),
        ["GET /heavy/:id", "POST /light"]
    );
    let share = routes["GET /heavy/:id"] as f64 / routes.values().sum::<i64>() as f64;
    assert!((0.67..0.83).contains(&share), "{routes:?}");
}

#[test]
#[ignore = "needs guests/build"]
fn a_trap_or_an_endless_request_harms_no_other() {
    let (_sandbox, service, address, profiles) = serving(&["--request-timeout", "3s"]);
    let endless = [(); 3].map(|()| request(&address, "GET /forever HTTP/1.0"));
    let waiting = request(&profiles, "GET /debug/pprof/wall?seconds=2 HTTP/1.0");
    std::thread::sleep(std::time::Duration::from_millis(500));
    let napping = request(&address, "GET /nap HTTP/1.0");
    assert_eq!(get(&address, "/trap").0, 500);
    assert_eq!(answer(napping), (200, b"rested".to_vec()));
    assert_eq!(endless.map(|stream| answer(stream).0), [504; 3]);
    assert_eq!(get(&address, "/"), (200, b"hello".to_vec()));

    let wall = Profile::from_bytes(&answer(waiting).1).unwrap();
    assert!(by_route(&wall, "wall", "service::nap")["GET /nap"] > 150_000_000);
    let (status, said) = service.stop();
    assert!(
        status == Some(0) && said.contains("GET /trap failed"),
        "{said}"
    );
}

#[test]
#[ignore = "needs guests/build"]
fn the_heap_is_labelled_and_ends_with_each_instance_and_paths_are_bounded() {
    let (sandbox, service, address, profiles) = serving(&["-e", "cpu,heap", "--heap-rate", "0"]);
    let allocated = || {
        by_route(
            &fetch(&profiles, "allocs"),
            "alloc_objects",
            "service::orders",
        )["GET /orders"]
    };
    get(&address, "/orders");
    let once = allocated();
    (0..9).for_each(|_| drop(get(&address, "/orders")));
    assert_eq!(allocated(), 10 * once);
    (0..600).for_each(|number| drop(get(&address, &format!("/page-{number}"))));
    service.stop();
    let profile = sandbox.profile();
    assert_eq!(
        HeapSummary::of(&profile).unwrap().in_use,
        Some(Default::default())
    );
    let routes = by_route(&profile, "alloc_objects", "incoming_handler");
    assert!(
        routes.len() == 501 && routes.contains_key("GET other"),
        "{}",
        routes.len()
    );
}

#[test]
#[ignore = "needs guests/build"]
fn fuel_is_exact_for_each_route() {
    let (sandbox, service, address, _) = serving(&["-e", "fuel"]);
    for path in ["/light", "/heavy", "/light", "/light"] {
        assert_eq!(get(&address, path).0, 200);
    }
    service.stop();
    let profile = sandbox.profile();
    let routes = by_route(&profile, "fuel", "service::spin");
    assert!(
        (routes["GET /heavy"] - routes["GET /light"]).abs() < 200,
        "{routes:?}"
    );
    assert_eq!(under(&profile, 0, &["service::spin"]), 4);
}

#[test]
fn the_summary_has_each_route_s_requests_latency_and_cost() {
    let (sandbox, service, address, _) = serving_case(&["-e", "fuel", "--request-timeout", "2s"]);
    for path in ["/wk", "/q/1", "/wk", "/q/2", "/wk", "/n"] {
        get(&address, path);
    }
    let (_, said) = service.stop();
    let row = |route: &str| {
        let row = said.lines().find(|line| line.ends_with(route));
        let cells = row
            .unwrap_or_else(|| panic!("{said}"))
            .split("  ")
            .map(str::trim);
        Vec::from_iter(cells.filter(|it| !it.is_empty()))
    };
    assert_eq!(
        row(" route"),
        ["requests", "failed", "median", "99%", "fuel each", "route"]
    );
    let each = by_route(&sandbox.profile(), "fuel", "")["GET /wk"] / 3;
    let (work, quick, sleeper) = (row("GET /wk"), row("GET /q/:id"), row("GET /n"));
    assert_eq!(
        [work[0], work[1], &work[4].replace(',', "")],
        ["3", "0", &each.to_string()]
    );
    assert_eq!(
        (&quick[..2], &sleeper[..2]),
        (&["2", "0"][..], &["1", "1"][..])
    );
    assert!(sleeper[2].ends_with(" s"), "{said}");
}
