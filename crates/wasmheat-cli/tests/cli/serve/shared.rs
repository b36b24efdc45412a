//! Services of wasi:http 0.3, whose requests share instances.

use std::collections::BTreeSet;

use super::{by_route, serving_bytes};
use crate::service::{Service, answer, eventually, fetch, get, request};
use crate::support::{Sandbox, as_component, built};

fn serving(options: &[&str]) -> (Sandbox, Service, String, String) {
    let module = std::fs::read(built("tasks-service.wasm")).unwrap();
    serving_bytes(as_component(&module), options)
}

/// Sends the requests a moment apart, and returns each one's number in its instance.
fn ask_at_once(address: &str, paths: &[&str]) -> Vec<u32> {
    let ask = |path: &&str| {
        std::thread::sleep(std::time::Duration::from_millis(30));
        request(address, &format!("GET {path} HTTP/1.0"))
    };
    let number = |stream| {
        let (status, body) = answer(stream);
        assert_eq!(status, 200);
        String::from_utf8(body).unwrap().parse().unwrap()
    };
    Vec::from_iter(paths.iter().map(ask))
        .into_iter()
        .map(number)
        .collect()
}

#[test]
#[ignore = "needs guests/build"]
fn requests_that_interleave_in_one_instance_keep_their_labels() {
    let events = [
        (&["-e", "cpu", "--frequency", "1000"][..], "cpu"),
        (
            &["-e", "cpu", "--sampler", "epoch", "--frequency", "1000"],
            "cpu",
        ),
        (&["-e", "fuel"], "calls"),
        (&["-e", "calls"], "calls"),
        (&["-e", "heap", "--heap-rate", "0"], "alloc_space"),
        (&["-e", "wall"], "wall"),
    ];
    for (options, sample_type) in events {
        let (sandbox, service, address, _) =
            serving(&[options, &["--idle-instance-timeout", "1ms"]].concat());
        // An instance is gone as soon as it is idle, so a later number means that requests overlap.
        let (mut rounds, mut overlaps) = (0, 0);
        eventually(|| {
            let numbers = ask_at_once(&address, &["/heavy", "/light", "/heavy", "/light", "/nap"]);
            (rounds, overlaps) = (rounds + 1, overlaps + usize::from(numbers[1] > 1));
            overlaps >= 2
        });
        let (status, said) = service.stop();
        assert_eq!(status, Some(0), "{said}");
        let profile = sandbox.profile();
        let routes = |function: &str| {
            Vec::from_iter(
                by_route(&profile, sample_type, function)
                    .into_iter()
                    .filter(|it| it.1 > 0),
            )
        };
        let both = |heavy, light| {
            [
                ("GET /heavy".to_owned(), 2 * rounds * heavy),
                ("GET /light".to_owned(), 2 * rounds * light),
            ]
        };
        match sample_type {
            "alloc_space" => assert_eq!(routes("tasks::leak"), both(3000, 1000)),
            "calls" => assert_eq!(routes("tasks::spin"), both(2, 2)),
            "wall" => {
                let [(route, waited)] = &routes("long_nap")[..] else {
                    panic!("{:?}", routes("long_nap"))
                };
                assert!(
                    route == "GET /nap" && *waited > rounds * 600_000_000,
                    "{route} {waited}"
                );
                assert_eq!(routes("short_nap").len(), 2);
            }
            _ => {
                for name in ["heavy", "light"] {
                    let found = routes(&format!("tasks::{name}"));
                    assert!(
                        matches!(&found[..], [(route, _)] if route.ends_with(name)),
                        "{found:?}"
                    );
                }
            }
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn an_instance_takes_as_many_requests_as_it_may() {
    let patient = ["--idle-instance-timeout", "100s"];
    let (_sandbox, _service, address, _) =
        serving(&[&patient[..], &["--max-instance-reuse-count", "3"]].concat());
    let numbers = BTreeSet::from_iter(ask_at_once(&address, &["/"; 30]));
    assert_eq!(Vec::from_iter(numbers), [1, 2, 3]);

    let (_sandbox, _service, address, _) = serving(
        &[
            &patient[..],
            &["--max-instance-concurrent-reuse-count", "1"],
        ]
        .concat(),
    );
    assert_eq!(ask_at_once(&address, &["/nap", "/nap"]), [1, 1]);
}

#[test]
#[ignore = "needs guests/build"]
fn a_request_that_fails_or_never_ends_leaves_the_service_working() {
    let (sandbox, mut service, address, profiles) = serving(&["-W", "timeout=3s"]);
    assert_eq!(get(&address, "/refuse").0, 500);
    service.line_with("HttpRequestDenied");
    assert_eq!(get(&address, "/trap").0, 500);
    service.line_with("tasks-service.rs");

    let endless = request(&address, "GET /forever HTTP/1.0");
    eventually(|| {
        !by_route(&fetch(&profiles, "profile?seconds=1"), "cpu", "tasks::spin").is_empty()
    });
    assert_eq!(get(&address, "/").0, 200);
    assert_eq!(answer(endless).0, 504);
    eventually(|| {
        by_route(&fetch(&profiles, "profile?seconds=1"), "cpu", "tasks::spin").is_empty()
    });
    assert_eq!(service.stop().0, Some(0));
    let routes = by_route(&sandbox.profile(), "cpu", "tasks::spin");
    assert_eq!(Vec::from_iter(routes.keys()), ["GET /forever"]);
}
