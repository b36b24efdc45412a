//! `--push`, against a stand-in that enforces Pyroscope's documented API.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tokio_rustls::rustls;
use wasmheat::Profile;

use crate::service::{BUSY, Service, eventually};
use crate::support::{Sandbox, finish, under};

struct Received {
    name: String,
    headers: HashMap<String, String>,
    profile: Profile,
}

#[derive(Default)]
struct Log {
    accepted: Vec<Received>,
    faults: Vec<String>,
    attempts: usize,
}

/// Returns its port. `status` gives the answer to each attempt, counted from 0.
fn stand_in(
    tls: Option<Arc<rustls::ServerConfig>>,
    status: fn(usize) -> u16,
) -> (u16, Arc<Mutex<Log>>) {
    let (listener, log) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::<Mutex<Log>>::default(),
    );
    let (port, shared) = (listener.local_addr().unwrap().port(), log.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            match &tls {
                Some(tls) => {
                    let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
                    exchange(
                        rustls::StreamOwned::new(connection, stream),
                        &shared,
                        status,
                    )
                }
                None => exchange(stream, &shared, status),
            }
        }
    });
    (port, log)
}

fn exchange(stream: impl Read + Write, log: &Mutex<Log>, status: fn(usize) -> u16) {
    let mut stream = BufReader::new(stream);
    let received = receive(&mut stream);
    let mut log = log.lock().unwrap();
    let status = if received.is_ok() {
        status(log.attempts)
    } else {
        400
    };
    log.attempts += 1;
    match received {
        Ok(received) => log.accepted.extend((status == 200).then_some(received)),
        Err(fault) => log.faults.push(fault.to_string()),
    }
    let _ = write!(
        stream.get_mut(),
        "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"
    );
    let _ = stream.get_mut().flush();
}

fn receive(stream: &mut impl BufRead) -> anyhow::Result<Received> {
    use anyhow::{Context, ensure};
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let query = (head.first().and_then(|line| {
        line.strip_prefix("POST /ingest?")?
            .strip_suffix(" HTTP/1.1")
    }))
    .context("not POST /ingest")?;
    let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .context("no length")?
            .parse()?
    ];
    stream.read_exact(&mut body)?;

    let parameter = |name: &str| query.get(name).with_context(|| format!("no {name}"));
    let (from, until): (u64, u64) = (parameter("from")?.parse()?, parameter("until")?.parse()?);
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    ensure!(
        now - 600 < from && from < until && until <= now + 2,
        "bad times"
    );
    ensure!(
        parameter("format")? == "pprof" && body.starts_with(&[0x1f, 0x8b]),
        "not pprof"
    );
    let name = parameter("name")?.clone();
    let (application, labels) =
        (name.strip_suffix('}').and_then(|it| it.split_once('{'))).context("bad name")?;
    let is_name = |name: &str, more: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || more.contains(it))
    };
    let is_label = |label: &str| {
        label
            .split_once('=')
            .is_some_and(|(key, value)| is_name(key, "_.") && !value.contains('='))
    };
    ensure!(
        is_name(application, "_.-") && labels.split_terminator(',').all(is_label),
        "bad name {name}"
    );
    let profile = Profile::from_bytes(&body)?;
    let kinds = ["cpu", "wall", "alloc_space"].map(|kind| profile.sample_type(kind));
    ensure!(
        kinds.iter().flatten().count() == 1 && profile.period.is_some(),
        "not one kind of profile"
    );
    ensure!(
        profile
            .samples()
            .flat_map(|it| it.values)
            .all(|it| *it >= 0),
        "negative"
    );
    Ok(Received {
        name,
        headers,
        profile,
    })
}

fn pushing(sandbox: &Sandbox, url: &str, options: &[&str]) -> std::process::Command {
    let mut command = sandbox.command(&["run", "--push", url, "--push-interval", "1s"]);
    command.args(options).arg("my app.wat");
    command
}

#[test]
fn the_pushes_add_up_to_the_whole_run_though_the_server_is_down_at_first() {
    let (port, log) = stand_in(None, |attempt| if attempt < 2 { 503 } else { 200 });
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
    eventually(|| log.lock().unwrap().accepted.len() >= 6);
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

#[test]
fn https_checks_the_server_s_certificate() {
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(ours.signing_key.serialize_der());
    #[allow(deprecated, reason = "it picks the one provider that is built")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls
        .with_single_cert(vec![ours.cert.der().clone()], key.into())
        .unwrap();
    let (port, log) = stand_in(Some(Arc::new(tls)), |_| 200);
    let sandbox = Sandbox::with("my app.wat", BUSY)
        .and("ours.pem", ours.cert.pem())
        .and("other.pem", other.cert.pem());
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
    let (refusing, _) = stand_in(None, |_| 401);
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
