//! What becomes of the program, and what is said when it may not be recorded.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::*;

#[test]
#[ignore = "needs leave to use perf events"]
fn the_program_keeps_its_stdio_status_and_limits() {
    let sandbox = Sandbox::with("plugin.wasm", "");
    let finished =
        sandbox.shell("echo in | wasmheat record -q -- sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!(
        (finished.status, finished.stdout.as_str()),
        (Some(7), "in\n")
    );
    assert!(finished.stderr.starts_with("err\n"));

    let state = "sh -c 'ulimit -n; ls /proc/self/fd; grep SigIgn /proc/self/status'";
    let start = "ulimit -Sn 500; trap '' HUP INT;";
    let recorded = sandbox
        .shell(&format!("{start} wasmheat record -- {state}"))
        .stdout;
    assert_eq!(recorded, sandbox.shell(&format!("{start} {state}")).stdout);

    let killed = sandbox
        .command(&["record", "sh", "-c", "kill -SEGV $$"])
        .output()
        .unwrap();
    assert_eq!(killed.status.signal(), Some(libc::SIGSEGV));
    sandbox.fail(
        &["record", "--", "no-such-program"],
        127,
        "cannot run no-such-program",
    );
    sandbox.fail(&["record", "./plugin.wasm"], 126, "use `wasmheat run`");
    sandbox.fail(
        &["record", "--timeout", "10ms", "sh", "-c", "sleep 1; exit 3"],
        3,
        "wrote",
    );
}

#[test]
#[ignore = "needs guests/build hosts"]
fn the_program_runs_on_however_we_end() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let mut host = Paused::start(
        &sandbox,
        &host(NEWEST, "load:guest.wat pause hot pause cold"),
    );
    for signal in [Signal::INT, Signal::KILL] {
        let mut recorder = host.attach(&sandbox, &[]);
        recorder.line_with("recording process");
        recorder.send(signal);
        assert_eq!(recorder.wait().0.success(), signal == Signal::INT);
        assert!(!host.go_on().is_empty());
    }
    assert!(host.0.wait().unwrap().success());

    for signal in [Signal::TERM, Signal::KILL] {
        let script =
            "echo started >&2; exec 2>&-; until [ -e ended ]; do sleep 0.05; done; rm ended";
        let mut recorder = Service::start(&mut sandbox.killable(&["record", "sh", "-c", script]));
        recorder.line_with("started");
        eventually(|| recorder.catches(Signal::TERM));
        recorder.send(signal);
        assert_eq!(recorder.wait().0.signal(), Some(signal.as_raw()));
        std::fs::write(sandbox.path("ended"), "").unwrap();
        eventually(|| !sandbox.path("ended").exists());
    }
}

#[test]
#[ignore = "needs guests/build hosts"]
fn samples_that_found_no_room_are_counted() {
    let sandbox = Sandbox::with("guest.wat", guest());
    let mut host = Paused::start(
        &sandbox,
        &host(NEWEST, "load:guest.wat pause hot hot hot pause hot hot"),
    );
    // The kernel reports a loss with the next sample on the same CPU.
    let pinned = finish(&mut sandbox.program("taskset", &["-p", "1", &host.0.id().to_string()]));
    assert_eq!(pinned.status, Some(0));
    let mut recorder = host.attach(&sandbox, &[]);
    recorder.line_with("recording process");
    recorder.send(Signal::STOP);
    let mut printed = host.go_on();
    recorder.send(Signal::CONT);
    printed += &host.go_on();
    let (_, said) = recorder.wait();
    assert!(said.contains("lost their stack to a full buffer"), "{said}");
    let profile = sandbox.profile();
    assert_share(&profile, &["[lost]"], 0.35..=0.8);
    let truth: f64 = printed
        .lines()
        .map(|it| it[4..].parse::<f64>().unwrap())
        .sum();
    assert!((0.8..1.25).contains(&(profile.total(1) as f64 / 1e9 / truth)));
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_is_told_what_is_left_out_and_how_to_get_it() {
    let spin = r#"(module (func $spin (export "_start") (local i32)
        (loop (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 1000000000))))))"#;
    let sandbox = Sandbox::with("spin.wat", spin);
    std::fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    std::fs::copy(env!("CARGO_BIN_EXE_wasmheat"), sandbox.path("wasmheat")).unwrap();
    let root = if rustix::process::geteuid().is_root() {
        ""
    } else {
        "sudo -n"
    };
    let as_nobody = |words| {
        sandbox.shell(&format!(
            "{root} setpriv --reuid=65534 --regid=65534 --clear-groups {words}"
        ))
    };

    let finished = as_nobody("./wasmheat record --pid 1");
    assert!(
        finished.stderr.contains("belongs to another user"),
        "{}",
        finished.stderr
    );
    assert!(finished.stderr.contains("sudo wasmheat record --pid 1"));

    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let level: i32 = level.trim().parse().unwrap();
    let finished = as_nobody("./wasmheat record ./wasmheat run --no-cache -e none spin.wat");
    let advice = |level| {
        finished
            .stderr
            .contains(&format!("sudo sysctl kernel.perf_event_paranoid={level}"))
    };
    assert_eq!(
        advice(1),
        level >= 2 && finished.status == Some(0),
        "{}",
        finished.stderr
    );
    match finished.status {
        Some(0) => assert!(under(&sandbox.profile(), 0, &["spin"]) > 50),
        _ => assert!(level > 2 && advice(2), "{}", finished.stderr),
    }
}
