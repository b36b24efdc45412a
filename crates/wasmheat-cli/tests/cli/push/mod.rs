//! `--push`, against a stand-in for Pyroscope.

mod proxy;
pub mod pyroscope;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_rustls::rustls;
use wasmheat::Profile;

use crate::service::{BUSY, Service, eventually};
use crate::support::{Sandbox, finish, under};

/// What a server for `localhost` needs, and its certificate.
fn certified() -> (Arc<rustls::ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "it picks the one provider that is built")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![made.cert.der().clone()], key.into());
    (Arc::new(tls.unwrap()), made.cert.pem())
}

fn pushing(sandbox: &Sandbox, url: &str, options: &[&str]) -> std::process::Command {
    let mut command = sandbox.command(&["run", "--push", url, "--push-interval", "1s"]);
    command.args(options).arg("my app.wat");
    command
}

#[test]
fn the_pushes_add_up_to_the_whole_run_though_the_server_is_down_at_first() {
    let (port, log) = pyroscope::start(None, |number, attempt| {
        (number == 0 && attempt < 2).then_some(503)
    });
    let sandbox = Sandbox::with("my app.wat", BUSY);
    let options = [
        "-e",
        "cpu,heap",
        "--heap-rate",
        "0",
        "--label",
        "region=eu,west",
        "--tenant",
        "acme",
    ];
    let mut command = pushing(&sandbox, &format!("http://127.0.0.1:{port}/"), &options);
    let service = Service::start(
        command
            .env("WASMHEAT_PUSH_USER", "me")
            .env("WASMHEAT_PUSH_PASSWORD", "hunter2"),
    );
    eventually(|| {
        let log = log.lock().unwrap();
        log.accepted.len() >= 6 && log.attempts[0].1 == 3
    });
    let (_, said) = service.stop();
    assert_eq!(
        said.matches("cannot push a profile: the server answered 503")
            .count(),
        1,
        "{said}"
    );
    assert!(
        !said.contains("not pushed")
            && !said.contains("hunter2")
            && !said.contains("bWU6aHVudGVyMg")
    );

    let (log, whole) = (log.lock().unwrap(), sandbox.profile());
    assert_eq!(log.faults, [""; 0]);
    for received in &log.accepted {
        assert_eq!(received.name, "my_app{region=eu_west}");
        assert_eq!(received.headers["x-scope-orgid"], "acme");
        assert_eq!(received.headers["authorization"], "Basic bWU6aHVudGVyMg==");
        if let Some(column) = received.profile.sample_type("inuse_space") {
            assert_eq!(
                under(&received.profile, column, &["cache"]),
                1000,
                "a level is no difference"
            );
        }
    }
    for name in ["cpu", "alloc_space"] {
        let total = |profile: &Profile| {
            profile
                .sample_type(name)
                .map_or(0, |column| profile.total(column))
        };
        let pushed: i64 = log
            .accepted
            .iter()
            .map(|received| total(&received.profile))
            .sum();
        // The guest runs on while the file is written.
        assert!(
            (0.99..1.25).contains(&(pushed as f64 / total(&whole) as f64)),
            "{name}"
        );
    }
}

/// Calls `wide` from 2^14 shallow stacks, `tall` from 2^10 deep ones, and `deepest` from one that
/// is too deep. Then it sleeps.
fn many_stacks() -> String {
    let tree = |name: &str, trunk: usize, forks: usize| {
        let functions = (0..trunk + forks).map(|level| {
            let calls =
                format!("(call ${name}{})", level + 1).repeat(1 + usize::from(level >= trunk));
            format!("(func ${name}{level} {calls})")
        });
        let last = trunk + forks;
        String::from_iter(functions) + &format!("(func ${name}{last} (@name \"{name}\"))")
    };
    let trees = [
        tree("wide", 0, 14),
        tree("tall", 900, 10),
        tree("deepest", 1200, 0),
    ]
    .concat();
    format!(
        r#"(module
          (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
          (memory (export "memory") 1) (data (i32.const 16) "\01") (data (i32.const 29) "\7f")
          {trees}
          (func (export "_start") (call $wide0) (call $tall0) (call $deepest0)
            (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))))"#
    )
}

#[test]
fn a_large_profile_arrives_whole_in_parts_that_are_within_the_limits() {
    let (port, log) = pyroscope::start(None, |_, _| None);
    let sandbox = Sandbox::with("my app.wat", many_stacks());
    let url = format!("http://127.0.0.1:{port}");
    let service = Service::start(&mut pushing(&sandbox, &url, &["-e", "fuel"]));
    let (mut calls, mut counted) = ([0; 3], 0);
    eventually(|| {
        let log = log.lock().unwrap();
        assert_eq!(log.faults, [""; 0]);
        for profile in log.accepted[counted..].iter().map(|it| &it.profile) {
            for sample in profile.samples() {
                let leaf = profile.location(profile.stack(sample.stack).location);
                let leaf = &profile.function(leaf.lines[0].function).name;
                if let Some(tree) = ["wide", "tall", "deepest"].iter().position(|it| it == leaf) {
                    calls[tree] += sample.values[0];
                }
            }
        }
        counted = log.accepted.len();
        calls == [1 << 14, 1 << 10, 1]
    });
    let (_, said) = service.stop();
    assert!(!said.contains("not pushed"), "{said}");
    let log = log.lock().unwrap();
    assert_eq!(log.faults, [""; 0]);
    let sum =
        |figure: fn(&pyroscope::Received) -> usize| log.accepted.iter().map(figure).sum::<usize>();
    assert!(sum(|it| it.unpacked_bytes) > 4 << 20 && sum(|it| it.profile.samples().len()) > 32_000);
    assert_eq!(
        sum(|it| it.profile.total(1) as usize),
        sandbox.profile().total(1) as usize
    );
}

#[test]
fn a_push_that_keeps_failing_blocks_no_other_and_its_answer_is_shown_as_text() {
    let (port, log) = pyroscope::start(None, |number, _| [429, 503, 422].get(number).copied());
    let sandbox = Sandbox::with("my app.wat", BUSY);
    let mut command = pushing(&sandbox, &format!("http://127.0.0.1:{port}"), &[]);
    let service = Service::start(command.env("WASMHEAT_PUSH_TOKEN", "sesame"));
    eventually(|| {
        let log = log.lock().unwrap();
        log.accepted.len() >= 2 && log.attempts[0].1 == 5
    });
    let (_, said) = service.stop();
    let log = log.lock().unwrap();
    let attempts = Vec::from_iter(log.attempts.iter().map(|(_, count)| *count));
    assert!(
        matches!(attempts[..], [5, 2..12, 1, 1, 1, ..]),
        "{attempts:?}"
    );
    let answer = r#"429 Too Many Requests: `not now, \u{1b}[2J you sent Some("Bearer ***")`"#;
    assert!(
        said.contains(answer) && !said.contains(['\x1b']) && !said.contains("sesame"),
        "{said}"
    );
    assert!(
        said.contains(&format!("3 of {} profiles were not pushed", attempts.len())),
        "{said}"
    );
}

#[test]
fn the_proxy_variables_choose_the_way() {
    let (tls, certificate) = certified();
    let sandbox = Sandbox::with("my app.wat", "(module (func (export \"_start\")))")
        .and("ours.pem", certificate);
    for (scheme, variable, excepted, method) in [
        ("http", "HTTP_PROXY", "", Some("POST")),
        ("http", "all_proxy", "", Some("POST")),
        ("http", "HTTPS_PROXY", "", None),
        ("http", "HTTP_PROXY", "example.org,localhost", None),
        ("https", "HTTPS_PROXY", "", Some("CONNECT")),
        ("https", "ALL_PROXY", "example.org", Some("CONNECT")),
        ("https", "HTTP_PROXY", "", None),
    ] {
        let (port, log) = pyroscope::start((scheme == "https").then(|| tls.clone()), |_, _| None);
        let (proxy, requests) = proxy::start(port);
        let mut command = pushing(
            &sandbox,
            &format!("{scheme}://localhost:{port}"),
            &["-e", "fuel"],
        );
        command.env(variable, format!("http://me:hunter2@127.0.0.1:{proxy}"));
        let said = finish(
            command
                .env("NO_PROXY", excepted)
                .env("SSL_CERT_FILE", "ours.pem"),
        )
        .stderr;
        assert_eq!(log.lock().unwrap().accepted.len(), 1, "{variable}: {said}");
        let expected = method.map(|it| (it.to_owned(), Some("Basic bWU6aHVudGVyMg==".to_owned())));
        assert_eq!(
            requests.try_recv().ok(),
            expected,
            "{scheme} with {variable}"
        );
    }

    let (port, _) = pyroscope::start(None, |_, _| Some(403));
    let (proxy, _) = proxy::start(port);
    let mut command = pushing(
        &sandbox,
        &format!("http://localhost:{port}"),
        &["-e", "fuel"],
    );
    let said =
        finish(command.env("HTTP_PROXY", format!("http://me:hunter2@127.0.0.1:{proxy}"))).stderr;
    let route = format!("(through the proxy 127.0.0.1:{proxy})");
    assert!(said.contains(&route) && !said.contains("hunter2"), "{said}");
}

#[test]
fn https_checks_the_server_s_certificate() {
    let [(tls, ours), (_, other)] = [certified(), certified()];
    let (port, log) = pyroscope::start(Some(tls), |_, _| None);
    let sandbox = Sandbox::with("my app.wat", BUSY)
        .and("ours.pem", ours)
        .and("other.pem", other);
    let run = |trusted: &str| {
        let mut command = pushing(
            &sandbox,
            &format!("https://localhost:{port}"),
            &["--timeout", "300ms"],
        );
        command
            .env("SSL_CERT_FILE", trusted)
            .env_remove("SSL_CERT_DIR");
        finish(command.env("WASMHEAT_PUSH_TOKEN", "sesame")).stderr
    };
    let said = run("other.pem");
    assert!(
        said.contains("1 of 1 profiles were not pushed") && said.contains("certificate"),
        "{said}"
    );
    assert!(log.lock().unwrap().accepted.is_empty());
    let said = run("ours.pem");
    assert!(
        said.contains("profiles pushed: 1") && !said.contains("sesame"),
        "{said}"
    );
    assert_eq!(
        log.lock().unwrap().accepted[0].headers["authorization"],
        "Bearer sesame"
    );
}

#[test]
fn a_server_that_hangs_or_refuses_costs_only_counted_drops() {
    let sandbox = Sandbox::with("my app.wat", BUSY);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (refusing, _) = pyroscope::start(None, |_, _| Some(401));
    for (port, cause) in [
        (
            silent.local_addr().unwrap().port(),
            "did not answer in time",
        ),
        (refusing, "401"),
    ] {
        let start = Instant::now();
        let finished = finish(&mut pushing(
            &sandbox,
            &format!("http://127.0.0.1:{port}"),
            &["--timeout", "1500ms"],
        ));
        assert!(
            finished.stderr.contains("profiles were not pushed") && finished.stderr.contains(cause),
            "{}",
            finished.stderr
        );
        assert!(
            start.elapsed() < Duration::from_secs(29),
            "it has waited for the request's own limit"
        );
        assert!(under(&sandbox.profile(), 0, &["spin"]) > 50);
    }
}

#[test]
fn what_cannot_be_pushed_is_refused_before_the_guest_runs() {
    let sandbox = Sandbox::with("my app.wat", BUSY);
    for (url, options, cause) in [
        ("localhost:1", &[][..], "must be like"),
        (
            "http://me:hunter2@127.0.0.1:1",
            &[],
            "has credentials in it",
        ),
        (
            "http://127.0.0.1:1",
            &["--label", "my-team=x"],
            "no label called `my-team`",
        ),
        ("http://127.0.0.1:1", &["-e", "none"], "nothing to push"),
    ] {
        let finished = finish(&mut pushing(&sandbox, url, options));
        assert_eq!(finished.status, Some(1));
        assert!(
            finished.stderr.contains(cause) && !finished.stderr.contains("hunter2"),
            "{}",
            finished.stderr
        );
    }
}
