//! `wasmheat record`, on real hosts. The ignored tests also need leave to use perf events.

mod engines;
mod originals;
mod target;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use wasmheat::Profile;
use wasmheat::profile::LabelValue;

use crate::push::pyroscope;
use crate::service::{Service, eventually, fetch, get};
use crate::support::{Finished, Sandbox, assert_share, built, finish, in_repository, share, under};

const NEWEST: u32 = 51;
const LONG_NAME: &str = "a name with spaces, which goes on for longer than the ninety-six bytes that a \
    symbol of Wasmtime has room for";

/// With other data than the file beside `host.py`, which would otherwise be found as its original.
fn guest() -> String {
    let text = std::fs::read_to_string(in_repository("guests/hosts/guest.wat")).unwrap();
    text.replace("first edition", "tests' edition")
}

/// The words that run `host.py` on this version of Wasmtime.
fn host(version: u32, steps: &str) -> Vec<String> {
    let python = built(&format!("hosts/wasmtime-{version}/bin/python"));
    let words = [python, in_repository("guests/hosts/host.py")].into_iter();
    words.chain(steps.split(' ').map(str::to_owned)).collect()
}

#[track_caller]
fn record(sandbox: &Sandbox, options: &[&str], command: &[String]) -> (Profile, Finished) {
    let finished = finish(
        sandbox
            .command(&["record"])
            .args(options)
            .arg("--")
            .args(command),
    );
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    let profile = sandbox.profile();
    assert!(!profile.history.is_empty(), "{:?}", profile.notes);
    (profile, finished)
}

/// A host that has come to its first `pause`.
struct Paused(Child, BufReader<ChildStdout>);

impl Paused {
    fn start(sandbox: &Sandbox, words: &[String]) -> Self {
        let mut command = sandbox.program(&words[0], &[]);
        command
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut host = Self(child, stdout);
        host.until_pause();
        host
    }

    fn attach(&self, sandbox: &Sandbox, options: &[&str]) -> Service {
        let mut command = sandbox.killable(&["record", "--pid", &self.0.id().to_string()]);
        Service::start(command.args(options))
    }

    /// Returns what it prints until its next pause, or its end.
    fn go_on(&mut self) -> String {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.until_pause()
    }

    fn until_pause(&mut self) -> String {
        let lines = (&mut self.1).lines().map(Result::unwrap);
        lines
            .take_while(|it| it != "ready")
            .map(|it| it + "\n")
            .collect()
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The host's own clock is the truth for how long a step took.
#[track_caller]
fn assert_time(profile: &Profile, printed: &str, step: &str, functions: &[&str]) {
    let times = printed
        .lines()
        .filter_map(|line| line.strip_prefix(step)?.strip_prefix(' '));
    let truth: f64 = times.map(|it| it.parse::<f64>().unwrap()).sum();
    let ratio = under(profile, 1, functions) as f64 / 1e9 / truth;
    let stacks = BTreeSet::from_iter(profile.samples().map(|it| profile.stack_names(it.stack)));
    assert!(
        (0.7..1.2).contains(&ratio),
        "{functions:?} has {ratio:.2} of its time in {stacks:#?}"
    );
}

fn labels(profile: &Profile, function: &str, key: &str) -> BTreeSet<String> {
    let samples = profile
        .samples()
        .filter(|it| profile.stack_names(it.stack).contains(&function));
    let labels = samples
        .flat_map(|it| profile.labels(it.labels))
        .filter(|it| it.key == key);
    let text = |value: &LabelValue| match value {
        LabelValue::Text(text) => text.clone(),
        other => panic!("{other:?}"),
    };
    labels.map(|it| text(&it.value)).collect()
}

/// The files and lines of a function's frames.
fn lines(profile: &Profile, function: &str) -> BTreeSet<(String, u32)> {
    let frames = profile.locations().flat_map(|(_, it)| profile.frames(it));
    let frames = frames.filter(|it| it.function.name == function && it.line.line != 0);
    frames
        .map(|it| {
            (
                it.function.file.rsplit('/').next().unwrap().to_owned(),
                it.line.line,
            )
        })
        .collect()
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    let markers = ["[broken stack]", "[truncated]", "[unnamed code]"];
    let marked: f64 = markers.iter().map(|it| share(profile, &[it])).sum();
    let in_wasm = 1.0 - share(profile, &["[outside the guest]"]);
    assert!(marked <= 0.01 * in_wasm, "{:?}", profile.notes);
}

#[test]
fn what_cannot_be_recorded_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    for (options, status, cause) in [
        ("-e calls", 2, "possible values: cpu, wall, fuel"),
        ("-e fuel --host wasmtime", 1, "use `wasmheat instrument`"),
        ("-e fuel --timeout 1s", 1, "--timeout is only for sampling"),
        ("-e pgo", 1, "as in -o profile.json"),
        ("--allocator f(size)", 1, "only for the heap event"),
        ("--pid 1", 2, "cannot be used with"),
        ("--frequency 0", 1, "must be from 1 to 20000 Hz, not 0"),
        ("--stack-bytes 1MiB", 1, "the copy of a stack must be from"),
        ("--module missing.wasm", 1, "cannot read missing.wasm"),
        ("-o profile.data", 1, "Pulley's bytecode"),
    ] {
        let words = format!("record {options} -- touch ran");
        sandbox.fail(&Vec::from_iter(words.split(' ')), status, cause);
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.fail(
        &["record", "--pid", "4194399"],
        1,
        "there is no running process 4194399",
    );
}

#[test]
#[ignore = "needs guests/build hosts"]
fn each_version_gives_whole_stacks_with_the_times_of_the_host_s_own_clock() {
    for version in [14, 24, 36, 48, NEWEST] {
        let sandbox = Sandbox::with("guest.wat", guest());
        let steps = "load:guest.wat cold calls hashes reenters fills deep long python";
        let (profile, finished) = record(&sandbox, &[], &host(version, steps));
        let assert_time =
            |step, functions: &[&str]| assert_time(&profile, &finished.stdout, step, functions);
        assert_time("cold", &["cold", "spin"]);
        assert_time("calls", &["calls"]);
        assert_time("hashes", &["hashes", "work"]);
        assert_time("reenters", &["reenters", "work", "hot", "spin"]);
        let helper = if version == 14 {
            "[engine]"
        } else {
            "[engine] memory_fill"
        };
        assert_time("fills", &["fills", helper]);
        assert_time(
            "deep",
            &[&["deep"][..], &["descend"; 301], &["spin"]].concat(),
        );
        assert_time("long", &[LONG_NAME, "spin"]);
        assert_share(&profile, &["[outside the guest]"], 0.1..=0.5);
        assert!(under(&profile, 0, &["leaf"]) > 10);
        assert_eq!(
            under(&profile, 0, &["leaf"]),
            under(&profile, 0, &["calls", "leaf"])
        );
        assert_whole(&profile);
        assert_eq!(
            lines(&profile, "cold"),
            [("guest.wat".to_owned(), 14)].into()
        );
    }
}

#[test]
#[ignore = "needs guests/build hosts"]
fn threads_and_children_are_followed_and_labelled() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let mut command = ["sh", "-c", "\"$@\"; true", "sh"]
        .map(str::to_owned)
        .to_vec();
    command.extend(host(NEWEST, "load:guest.wat hot thread:cold fork:calls"));
    let options = [
        "-o",
        "wasmheat.pb.gz",
        "-o",
        "timeline.json",
        "--label",
        "zone=a",
    ];
    let (profile, finished) = record(&sandbox, &options, &command);
    for step in ["hot", "cold", "calls"] {
        assert_time(&profile, &finished.stdout, step, &[step]);
        assert_eq!(
            labels(&profile, step, "process"),
            ["python".to_owned()].into()
        );
    }
    let labels = |function, key| labels(&profile, function, key);
    assert_eq!(labels("cold", "thread"), ["worker".to_owned()].into());
    assert_eq!(labels("hot", "pid"), labels("cold", "pid"));
    assert_ne!(labels("hot", "tid"), labels("cold", "tid"));
    assert_ne!(labels("hot", "pid"), labels("calls", "pid"));
    assert_eq!(labels("hot", "zone"), ["a".to_owned()].into());

    let top = sandbox.succeed(&["top", "--label", "thread=worker"]).stdout;
    assert!(top.contains("cold") && !top.contains("hot"), "{top}");
    let timeline: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("timeline.json")).unwrap()).unwrap();
    assert!(timeline["threads"].as_array().unwrap().len() >= 3);
}

#[test]
#[ignore = "needs guests/build hosts"]
fn a_host_call_is_one_frame_unless_all_are_asked_for() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let command = host(NEWEST, "load:guest.wat hashes");
    let depth = |profile: &Profile| {
        profile
            .samples()
            .map(|it| profile.stack_names(it.stack).len())
            .max()
    };
    assert_eq!(depth(&record(&sandbox, &[], &command).0), Some(2));

    let (profile, finished) = record(&sandbox, &["--host-frames"], &command);
    assert_time(&profile, &finished.stdout, "hashes", &["hashes", "work"]);
    let interpreting = under(&profile, 1, &["_PyEval_EvalFrameDefault"]) as f64;
    assert!(interpreting > 0.9 * under(&profile, 1, &["hashes"]) as f64);
}

#[test]
#[ignore = "needs guests/build hosts"]
fn a_stack_that_is_too_deep_is_marked() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let (profile, finished) = record(&sandbox, &[], &host(NEWEST, "load:guest.wat too_deep"));
    assert_time(
        &profile,
        &finished.stdout,
        "too_deep",
        &["[truncated]", "descend"],
    );
    assert!(
        finished.stderr.contains("raise --stack-bytes"),
        "{}",
        finished.stderr
    );
}

#[test]
#[ignore = "needs guests/build hosts"]
fn wall_has_the_waits_under_wasm() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let command = host(NEWEST, "load:guest.wat thread:sleeps");
    let (profile, finished) = record(&sandbox, &["-e", "wall"], &command);
    assert_time(&profile, &finished.stdout, "sleeps", &["sleeps", "work"]);
    let (profile, _) = record(&sandbox, &[], &command);
    assert!(under(&profile, 1, &["sleeps"]) < 30_000_000);
}

#[test]
#[ignore = "needs guests/build hosts"]
fn an_agent_serves_and_pushes_what_it_records() {
    let (port, log) = pyroscope::start(None, |_, _| None);
    let sandbox = Sandbox::with("guest.wat", guest());
    let steps = format!("load:guest.wat pause{}", " hot".repeat(1000));
    let mut host = Paused::start(&sandbox, &host(NEWEST, &steps));
    let url = format!("http://127.0.0.1:{port}/");
    let mut agent = host.attach(
        &sandbox,
        &["--listen", "0", "--push", &url, "--push-interval", "1s"],
    );
    let address = agent.address("profiles are at");
    host.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();

    assert_share(
        &fetch(&address, "profile?seconds=1"),
        &["hot", "spin"],
        0.7..=1.0,
    );
    let (status, cause) = get(&address, "/debug/pprof/heap");
    assert_eq!(status, 409, "{}", String::from_utf8_lossy(&cause));
    eventually(|| log.lock().unwrap().accepted.len() >= 2);
    assert_eq!(agent.stop().0, Some(0));

    let log = log.lock().unwrap();
    assert_eq!(
        (log.faults.len(), log.accepted[0].name.as_str()),
        (0, "python{}")
    );
    let pushed: i64 = log
        .accepted
        .iter()
        .map(|it| under(&it.profile, 1, &["hot"]))
        .sum();
    assert_eq!(pushed, under(&sandbox.profile(), 1, &["hot"]));
}

#[test]
#[ignore = "needs guests/build hosts"]
fn short_threads_and_children_that_outlive_the_command_are_said() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let steps = format!("load:guest.wat{}", " thread:hot".repeat(60));
    let command = [
        vec!["env".to_owned(), "HOST_SECONDS=0.04".to_owned()],
        host(NEWEST, &steps),
    ];
    let (_, finished) = record(&sandbox, &["--frequency", "100"], &command.concat());
    assert!(
        finished.stderr.contains("its shares are skewed"),
        "{}",
        finished.stderr
    );

    // The child lasts until the folder is gone.
    let script = "touch here; while [ -e here ]; do sleep 0.1; done >/dev/null 2>&1 &";
    let (_, finished) = record(&sandbox, &[], &["sh", "-c", script].map(str::to_owned));
    assert!(
        finished.stderr.contains("ended before all that it started"),
        "{}",
        finished.stderr
    );
}
