//! Requests that take long or never end, beside others.

use std::io::{Read, Write};
use std::net::TcpStream;

use wasmheat::Profile;

use super::{by_route, serving_case};
use crate::service::{answer, fetch, get, request};
use crate::support::under;

const GONE: &str = "its client has gone";

/// Returns once the guest has sent the head of its answer, and so is running.
fn started(address: &str, path: &str) -> TcpStream {
    let mut stream = request(address, &format!("GET {path} HTTP/1.1"));
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    stream
}

/// A spinner is only ever in its own functions, and has its own labels.
#[track_caller]
fn assert_only_true_stacks(profile: &Profile) {
    for sample in profile.samples() {
        let stack = profile.stack_names(sample.stack).join(";");
        let stack = stack.trim_end_matches(";[engine] table_get_lazy_init_func_ref");
        let is_true = match stack.split_once(";forever") {
            Some((root, rest)) => {
                root == "handle" && ["", ";malloc", ";work", ";work;step"].contains(&rest)
            }
            None => !stack.contains("new_epoch") && !stack.contains("step;"),
        };
        assert!(is_true, "{stack}");
    }
    let weight = &profile.sample_types()[profile.default_sample_type()].name;
    let routes = by_route(profile, weight, "forever");
    assert_eq!(Vec::from_iter(routes.keys()), ["GET /h"]);
    assert!(routes["GET /h"] > 0);
}

/// `live` is a profile of the listener that has the spinners in it.
fn fifty_spinners_hold_up_nothing(options: &[&str], live: &str) -> Option<Profile> {
    let (sandbox, mut service, address, profiles) = serving_case(options);
    let spinners = Vec::from_iter((0..50).map(|_| started(&address, "/h")));
    // Work for more than one slice.
    let work = if options.contains(&"pulley") {
        "/wj"
    } else {
        "/wv"
    };
    for path in ["/q", work, "/q"] {
        assert_eq!(get(&address, path).0, 200);
    }
    assert_only_true_stacks(&fetch(&profiles, live));
    drop(spinners);
    (0..50).for_each(|_| drop(service.line_with(GONE)));
    assert_eq!(service.stop().0, Some(0));
    let profile = (!options.contains(&"none")).then(|| sandbox.profile());
    profile.inspect(assert_only_true_stacks)
}

#[test]
fn under_the_signal_sampler() {
    let fast = |event| ["-e", event, "--frequency", "1000"];
    fifty_spinners_hold_up_nothing(&fast("none"), "profile?seconds=0.5");
    fifty_spinners_hold_up_nothing(&fast("cpu"), "wall?seconds=0.5");
    let wall = fifty_spinners_hold_up_nothing(&fast("wall"), "profile?seconds=0.5").unwrap();
    // Each was there for at least the window, running or not.
    assert!(under(&wall, 1, &["forever"]) > 50 * 400_000_000);
}

#[test]
fn under_the_epoch_sampler() {
    let options = |event| ["-e", event, "--sampler", "epoch", "--frequency", "1000"];
    let cpu = fifty_spinners_hold_up_nothing(&options("cpu"), "profile?seconds=0.5").unwrap();
    let cores = std::thread::available_parallelism().unwrap().get() as u128;
    assert!(cpu.total(1) as u128 <= cores * cpu.duration.as_nanos());
    let wall = fifty_spinners_hold_up_nothing(&options("wall"), "wall?seconds=0.5").unwrap();
    assert!(under(&wall, 1, &["forever"]) > 50 * 400_000_000);
    fifty_spinners_hold_up_nothing(&options("fuel"), "fuel?seconds=0.5");
}

#[test]
fn under_probes() {
    let fuel = fifty_spinners_hold_up_nothing(&["-e", "fuel"], "fuel?seconds=0.5").unwrap();
    assert_eq!(by_route(&fuel, "calls", "step")["GET /wv"], 1 << 21);
    let calls = fifty_spinners_hold_up_nothing(&["-e", "calls"], "calls?seconds=0.5").unwrap();
    // The time that a guest waits for a core is not its functions'.
    let cores = std::thread::available_parallelism().unwrap().get() as u128;
    assert!(under(&calls, 1, &["forever"]) as u128 <= 2 * cores * calls.duration.as_nanos());
    let heap = fifty_spinners_hold_up_nothing(&["-e", "heap", "--heap-rate", "0"], "heap").unwrap();
    assert_eq!(
        by_route(&heap, "alloc_space", "forever")["GET /h"],
        50 * 100
    );
}

#[test]
fn under_pulley() {
    let options = ["--engine", "pulley", "--frequency", "1000"];
    fifty_spinners_hold_up_nothing(&options, "wall?seconds=0.5");
}

#[test]
fn a_request_that_yields_has_the_fuel_of_one_that_does_not() {
    let (sandbox, service, address, _) = serving_case(&["-e", "fuel"]);
    // The last is answered first, and its client is gone while it works.
    for path in ["/wa", "/wb", "/wy", "/ay"] {
        assert_eq!(get(&address, path).0, 200);
    }
    let (status, said) = service.stop();
    assert!(status == Some(0) && !said.contains("error"), "{said}");
    let fuel = by_route(&sandbox.profile(), "fuel", "work");
    let (once, each) = (fuel["GET /wa"], fuel["GET /wb"] - fuel["GET /wa"]);
    let expected = once + each * ((1 << 24) - 1);
    assert!(each > 0);
    assert_eq!([fuel["GET /wy"], fuel["GET /ay"]], [expected; 2]);
}

#[test]
fn a_client_that_leaves_ends_its_guest_wherever_that_is() {
    let (sandbox, mut service, address, _) = serving_case(&["--sampler", "epoch"]);
    drop(started(&address, "/n"));
    service.line_with(GONE);
    // Its guest may not even have been started when it leaves, so it waits for a later answer.
    let mut leave = |head: &str, body: &[u8]| {
        let mut stream = request(&address, head);
        stream.write_all(body).unwrap();
        assert_eq!(get(&address, "/wy").0, 200);
        drop(stream);
        service.line_with(GONE);
    };
    leave("GET /f HTTP/1.1", b"");
    leave("POST /f HTTP/1.1\r\nContent-Length: 60000", &[b'x'; 60_000]);
    leave("GET /f HTTP/1.1", b"GET /q HTTP/1.1\r\nHost: test\r\n\r\n");
    assert_eq!(service.stop().0, Some(0));
    assert!(under(&sandbox.profile(), 1, &["forever"]) > 0);
}

#[test]
fn time_limits_and_sigterm_end_spinners() {
    let options = ["--request-timeout", "200ms", "--sampler", "epoch"];
    let (_sandbox, service, address, _) = serving_case(&options);
    let spinners = [(); 8].map(|()| request(&address, "GET /f HTTP/1.0"));
    assert_eq!(spinners.map(|stream| answer(stream).0), [504; 8]);
    drop(service);

    let (sandbox, service, address, _) = serving_case(&[]);
    let _spinners = Vec::from_iter((0..50).map(|_| started(&address, "/h")));
    let (status, said) = service.stop();
    assert_eq!(status, Some(0));
    assert_eq!(said.matches("the server is ending").count(), 50, "{said}");
    assert_only_true_stacks(&sandbox.profile());

    let (sandbox, service, address, _) = serving_case(&["--timeout", "3s"]);
    let _spinners = [(); 8].map(|()| request(&address, "GET /h HTTP/1.1"));
    assert_eq!(service.wait().0.code(), Some(0));
    assert_only_true_stacks(&sandbox.profile());
}
