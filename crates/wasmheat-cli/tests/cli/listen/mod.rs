//! `--listen`

mod scrapers;

use wasmheat::{HeapSummary, Profile};

use crate::service::{BUSY, Service, answer, eventually, fetch, get, request};
use crate::support::{Sandbox, assert_share, built, finish};

fn listening(sandbox: &Sandbox, options: &[&str]) -> (Service, String) {
    let mut command = sandbox.command(&["run", "--listen", "0"]);
    let mut service = Service::start(command.args(options).args(["busy.wat", "an argument"]));
    let address = service.address("profiles are at");
    assert!(address.starts_with("127.0.0.1:"));
    (service, address)
}

#[test]
fn fifty_scrapers_at_once_all_get_profiles() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let (service, address) = listening(&sandbox, &["-e", "cpu,heap"]);
    let names = [
        "profile?seconds=2",
        "wall?seconds=1",
        "allocs?seconds=2",
        "heap",
        "goroutine",
    ];
    std::thread::scope(|scope| {
        for name in names.into_iter().cycle().take(50) {
            let address = &address;
            scope.spawn(move || {
                let profile = fetch(address, name);
                if name.contains("seconds") {
                    assert_share(&profile, &["main", "churn"], 0.8..=1.0);
                }
            });
        }
    });
    assert_eq!(
        HeapSummary::of(&fetch(&address, "heap")).unwrap().rate,
        Some(512 << 10)
    );
    assert_eq!(
        get(&address, "/debug/pprof/cmdline").1,
        b"busy.wat\0an argument"
    );
    let huge = format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(20_000));
    assert_eq!(answer(request(&address, &huge)).0, 431);
    service.stop();
    assert_share(&sandbox.profile(), &["churn", "spin"], 0.8..=1.0);
}

#[test]
fn a_client_that_leaves_ends_its_window_and_one_that_stays_gets_it_at_the_end() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let (service, address) = listening(&sandbox, &["-e", "none"]);
    let is_sampling = || {
        service
            .thread_names()
            .contains(&"wasmheat-signal".to_owned())
    };
    assert!(!is_sampling());
    let leaving = request(&address, "GET /debug/pprof/profile?seconds=3600 HTTP/1.1");
    eventually(is_sampling);
    drop(leaving);
    eventually(|| !is_sampling());

    let staying = request(&address, "GET /debug/pprof/profile?seconds=3600 HTTP/1.1");
    eventually(is_sampling);
    std::thread::sleep(std::time::Duration::from_millis(400));
    service.stop();
    assert_share(
        &Profile::from_bytes(&answer(staying).1).unwrap(),
        &["spin"],
        0.8..=1.0,
    );
    assert!(!sandbox.path("wasmheat.pb.gz").exists());
}

#[test]
fn a_token_comes_from_the_environment_and_bad_addresses_are_refused() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let mut command = sandbox.command(&["run", "--listen", ":0", "busy.wat"]);
    let mut service = Service::start(command.env("WASMHEAT_LISTEN_TOKEN", "sesame"));
    let address = service.address("profiles are at");
    assert_eq!(get(&address, "/debug/pprof/").0, 401);
    assert_eq!(
        answer(request(
            &address,
            "GET /debug/pprof/ HTTP/1.0\r\nAuthorization: Bearer sesame"
        ))
        .0,
        200
    );

    sandbox.fail(
        &["run", "--listen", &address, "busy.wat"],
        1,
        "cannot listen on",
    );
    sandbox.fail(
        &["run", "--listen", "localhost", "busy.wat"],
        1,
        "is no address",
    );
    let empty = finish(
        command
            .env("WASMHEAT_LISTEN_TOKEN", "")
            .stderr(std::process::Stdio::piped()),
    );
    assert!(empty.stderr.contains("WASMHEAT_LISTEN_TOKEN is empty"));
    assert!(!service.stop().1.contains("sesame"));

    let open = sandbox.run(&[
        "run",
        "--listen",
        "0.0.0.0:0",
        "--timeout",
        "10ms",
        "busy.wat",
    ]);
    assert!(
        open.stderr
            .contains("warning: anyone who can reach 0.0.0.0"),
        "{}",
        open.stderr
    );
}

#[test]
#[ignore = "needs guests/build"]
fn go_tool_pprof_fetches_live_profiles() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let (_service, address) = listening(&sandbox, &["-e", "heap", "--heap-rate", "0"]);
    for (name, shown) in [
        ("profile?seconds=1", "spin"),
        ("wall?seconds=1", "Type: wall"),
        ("heap", "cache"),
        ("allocs?seconds=1", "churn"),
        ("block", "Type: delay"),
        ("goroutine", "Type: goroutine"),
    ] {
        let mut go = sandbox.program(&built("tools/go/bin/go"), &[]);
        go.args([
            "tool",
            "pprof",
            "-top",
            &format!("http://{address}/debug/pprof/{name}"),
        ]);
        let finished = finish(go.env("PPROF_TMPDIR", sandbox.path("")));
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        assert!(
            finished.stdout.contains(shown),
            "{name}: {}",
            finished.stdout
        );
    }
    let mut go = sandbox.program(&built("tools/go/bin/go"), &[]);
    let refused = finish(go.args([
        "tool",
        "pprof",
        "-top",
        &format!("http://{address}/debug/pprof/fuel"),
    ]));
    assert!(
        refused.stderr.contains("--event fuel"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_profile_can_be_a_url() {
    let sandbox = Sandbox::with("busy.wat", BUSY);
    let mut command = sandbox.command(&["run", "--listen", "0", "busy.wat"]);
    let mut service = Service::start(command.env("WASMHEAT_LISTEN_TOKEN", "sesame"));
    let address = service.address("profiles are at");
    let url = format!("http://{address}/debug/pprof/profile?seconds=1");
    let with_token = |arguments: &[&str]| {
        finish(
            sandbox
                .command(arguments)
                .env("WASMHEAT_FETCH_TOKEN", "sesame"),
        )
    };
    for arguments in [
        &["top", &url][..],
        &["annotate", &url],
        &["diff", &url, &url],
    ] {
        let finished = with_token(arguments);
        assert!(finished.stdout.contains("spin"), "{}", finished.stderr);
    }
    assert_eq!(
        with_token(&["merge", &url, &url, "-o", "wasmheat.pb.gz"]).status,
        Some(0)
    );
    assert_share(&sandbox.profile(), &["main", "churn"], 0.8..=1.0);

    sandbox.fail(&["top", &url], 1, "put it in WASMHEAT_FETCH_TOKEN");
    let said = with_token(&["top", &format!("http://{address}/debug/pprof/heap")]).stderr;
    assert!(
        said.contains("answered 409") && said.contains("heap"),
        "{said}"
    );
    let said = sandbox
        .run(&["top", &format!("http://me:secret@{address}/")])
        .stderr;
    assert!(
        said.contains("credentials") && !said.contains("secret"),
        "{said}"
    );
    service.stop();
}
