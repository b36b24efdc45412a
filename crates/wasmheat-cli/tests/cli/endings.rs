//! The profile is written however the run ends.

use crate::support::{Sandbox, assert_share};

/// Works for a while, says "ready", and then ends as `ending` says.
fn guest(ending: &str) -> Sandbox {
    let text = format!(
        r#"(module
          (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
          (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
          (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
          (memory (export "memory") 1)
          (data (i32.const 0) "\10\00\00\00\06\00\00\00") (data (i32.const 16) "ready\n")
          (tag $oops)
          (func $work (local i32) (local.set 0 (i32.const 200000000))
            (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
          (func $ending {ending})
          (func $main (export "_start")
            (call $work)
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
            (call $ending)))"#
    );
    Sandbox::with("app.wat", text)
}

const SPIN: &str = "(loop (br 0))";
const BLOCK: &str = "(drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))";

#[test]
fn the_guest_owns_stdout_and_the_status() {
    for (ending, status, message) in [
        ("", 0, "wrote wasmheat.pb.gz"),
        ("(call $exit (i32.const 3))", 3, "wrote"),
        ("unreachable", 134, "unreachable"),
        ("(call $ending)", 134, "call stack exhausted"),
        ("(throw $oops)", 1, "exception"),
    ] {
        let sandbox = guest(ending);
        let finished = sandbox.run(&["run", "app.wat"]);
        assert_eq!(
            (finished.status, finished.stdout.as_str()),
            (Some(status), "ready\n")
        );
        assert!(finished.stderr.contains(message), "{}", finished.stderr);
        assert_share(&sandbox.profile(), &["main", "work"], 0.3..=1.0);
    }
}

#[test]
fn a_timeout_ends_a_guest_that_spins_or_blocks() {
    for (ending, stack) in [(SPIN, &["ending"][..]), (BLOCK, &["ending", "fd_read"])] {
        let sandbox = guest(ending);
        let mut command = sandbox.command(&["run", "-e", "wall", "--timeout", "2s", "app.wat"]);
        let (stdin, _kept_open) = std::io::pipe().unwrap();
        let finished = crate::support::finish(command.stdin(stdin));
        assert_eq!(finished.status, Some(134));
        assert!(
            finished.stderr.contains("timed out after 2s"),
            "{}",
            finished.stderr
        );
        assert_share(&sandbox.profile(), stack, 0.1..=1.0);
    }
}

#[test]
#[cfg(unix)]
fn a_signal_ends_a_guest_that_spins_or_blocks() {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process};

    for (ending, signal) in [
        (SPIN, Signal::INT),
        (BLOCK, Signal::INT),
        (SPIN, Signal::TERM),
        (BLOCK, Signal::TERM),
    ] {
        let sandbox = guest(ending);
        let mut command = sandbox.command(&["run", "-q", "app.wat"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let _kept_open = child.stdin.take();
        child
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; 6])
            .unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_share(&sandbox.profile(), &["main", "work"], 0.1..=1.0);
    }
}

/// Starts the command, and returns once its guest is ready. Nobody reads its output after that.
#[cfg(target_os = "linux")]
fn when_ready(command: &mut std::process::Command) -> std::process::Child {
    use std::io::Read;

    let (mut output, input) = std::io::pipe().unwrap();
    let child = command
        .stdout(input.try_clone().unwrap())
        .stderr(input)
        .spawn();
    // The command must not keep the pipe open.
    command
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null());
    let mut said = Vec::new();
    while !said.ends_with(b"ready\n") {
        let mut byte = [0];
        output.read_exact(&mut byte).unwrap();
        said.extend(byte);
    }
    child.unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn a_hang_up_a_quit_or_the_cpu_limit_leaves_a_profile_though_nobody_listens() {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};

    for signal in [Signal::HUP, Signal::QUIT, Signal::XCPU] {
        let sandbox = guest(SPIN);
        for arguments in [
            &["run", "app.wat"][..],
            &["pgo", "profile", "-o", "counts.json", "app.wat"],
        ] {
            let mut child = when_ready(&mut sandbox.killable(arguments));
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        }
        assert!(crate::support::under(&sandbox.profile(), 1, &["main", "work"]) > 0);
        let counts = std::fs::read_to_string(sandbox.path("counts.json")).unwrap();
        assert!(counts.contains(":200000000"), "{counts}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn under_nohup_a_hang_up_stays_ignored() {
    use rustix::process::{Pid, Signal, kill_process};

    let sandbox = guest(BLOCK);
    let mut command = sandbox.bash("exec nohup wasmheat run app.wat");
    let mut child = when_ready(command.stdin(std::process::Stdio::piped()));
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    assert_eq!(
        u64::from_str_radix(ignored.unwrap().trim(), 16).unwrap() & 1,
        1
    );
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    // Waiting closes its stdin, which ends the guest.
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_bad_output_is_refused_before_the_guest_runs() {
    let sandbox = guest("").and("app.folded", "(module)");
    for (output, module, cause) in [
        (
            "missing/out.pb.gz",
            "app.wat",
            "cannot write missing/out.pb.gz",
        ),
        ("out.txt", "app.wat", "cannot tell the format"),
        ("./app.folded", "app.folded", "is an input"),
    ] {
        let finished = sandbox.run(&["run", "-o", output, module]);
        assert_eq!((finished.status, finished.stdout.as_str()), (Some(1), ""));
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
    }
}

#[test]
fn an_output_that_fails_after_the_run_fails_the_command() {
    let text = r#"(module
      (import "wasi_snapshot_preview1" "path_remove_directory" (func $remove (param i32 i32 i32) (result i32)))
      (memory (export "memory") 1) (data (i32.const 0) "out")
      (func (export "_start") (drop (call $remove (i32.const 3) (i32.const 0) (i32.const 3)))))"#;
    let sandbox = Sandbox::with("app.wat", text);
    std::fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.fail(
        &[
            "run",
            "--dir",
            ".",
            "-o",
            "out/a.pprof",
            "-o",
            "b.folded",
            "app.wat",
        ],
        1,
        "cannot write out/a.pprof",
    );
    assert!(sandbox.path("b.folded").exists());
}

#[test]
fn a_guest_that_never_ran_leaves_the_last_profile() {
    let sandbox = Sandbox::with(
        "app.wat",
        r#"(module (import "env" "log" (func)) (func (export "_start")))"#,
    )
    .and("wasmheat.pb.gz", "old");
    sandbox.fail(&["run", "app.wat"], 1, "--stub-imports");
    assert_eq!(
        std::fs::read(sandbox.path("wasmheat.pb.gz")).unwrap(),
        b"old"
    );
}
