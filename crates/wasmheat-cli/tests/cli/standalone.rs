//! `instrument` and `resolve`, for a WASI command in a host that cannot be scripted.

use crate::support::{Sandbox, built, in_repository};

const EXITS: &str = r#"(module
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (func $leave (call $exit (i32.const 7)))
  (func $main (export "_start") (call $leave)))"#;

fn stacks(sandbox: &Sandbox, command: &[&str]) -> String {
    let (name, rest) = command.split_first().unwrap();
    sandbox.succeed(&[&[name, "-o", "stacks.folded"], rest].concat());
    let text = std::fs::read_to_string(sandbox.path("stacks.folded")).unwrap();
    let lines = text.split_inclusive('\n');
    lines
        .filter(|it| !it.starts_with("[instantiation]"))
        .collect()
}

#[test]
fn a_command_writes_the_dump_of_the_profile_that_run_gives() {
    let (sandbox, module) = (Sandbox::new(), in_repository("examples/leak.wasm"));
    std::fs::create_dir(sandbox.path("results")).unwrap();
    for event in ["fuel", "heap", "coverage"] {
        let place = ["--dump-to", "/out/app.dump", "-o", "probed.wasm"];
        sandbox.succeed(&[&["instrument", "-e", event, &module], &place[..]].concat());
        let folders = ["--dir=.::/", "--dir=results::/out", "--dir=.::/outer"];
        let program = ["--argv0=app", "probed.wasm", "100"];
        sandbox.succeed(&[&["run", "-e", "none"], &folders[..], &program].concat());
        assert_eq!(
            stacks(
                &sandbox,
                &["resolve", "results/app.dump", "--module", &module]
            ),
            stacks(
                &sandbox,
                &["run", "-e", event, "--argv0=app", &module, "100"]
            )
        );
    }
}

#[test]
fn a_dump_is_found_among_the_lines_of_a_log() {
    let sandbox = Sandbox::with("app.wat", EXITS);
    for place in ["stderr", "/nowhere/app.dump"] {
        sandbox.succeed(&[
            "instrument",
            "-e",
            "fuel",
            "--dump-to",
            place,
            "app.wat",
            "-o",
            "probed.wasm",
        ]);
        let finished = sandbox.run(&["run", "-e", "none", "probed.wasm"]);
        assert_eq!(finished.status, Some(7));
        assert_eq!(
            finished.stderr.contains("cannot write /nowhere/app.dump"),
            place != "stderr"
        );
        let lines = finished
            .stderr
            .lines()
            .map(|line| format!("12:00 app[1]: {line}\r\nother\r\n"));
        let log = String::from_iter(lines).repeat(2);
        let utf16 = "\u{feff}".encode_utf16().chain(log.encode_utf16());
        for bytes in [
            log.clone().into_bytes(),
            utf16.flat_map(u16::to_le_bytes).collect(),
        ] {
            std::fs::write(sandbox.path("app.log"), bytes).unwrap();
            assert_eq!(
                stacks(&sandbox, &["resolve", "app.log", "--module", "app.wat"]),
                "main 4\nmain;leave 6\n"
            );
        }
    }
}

#[test]
fn mistakes_name_their_cause() {
    let sandbox = Sandbox::with("app.wat", EXITS)
        .and("library.wat", "(module (func))")
        .and("app.log", "hello\n");
    let instrument = ["instrument", "-e", "fuel", "-o", "probed.wasm"];
    let fails = |rest: &[&str], cause| sandbox.fail(&[&instrument, rest].concat(), 1, cause);
    fails(
        &["--dump-to", "stderr", "library.wat"],
        "exports no `_start`",
    );
    fails(&["--dump-to", "/", "app.wat"], "must name a file");
    fails(
        &["--allocator", "take(size)", "app.wat"],
        "only for the heap",
    );
    sandbox.fail(
        &["resolve", "app.log", "--module", "app.wat"],
        1,
        "holds no dump",
    );
    assert!(!sandbox.path("probed.wasm").exists() && !sandbox.path("wasmheat.pb.gz").exists());
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_in_the_wasmtime_command_give_the_profiles_of_run() {
    let sandbox = Sandbox::new();
    for (name, event) in [
        ("planted-cpp.wasm", "heap"),
        ("coverage.wasm", "fuel"),
        ("coverage.wasm", "coverage"),
    ] {
        let module = built(name);
        sandbox.succeed(&[
            "instrument",
            "-e",
            event,
            "--dump-to",
            "app.dump",
            &module,
            "-o",
            "probed.wasm",
        ]);
        let words = ["run", "--dir=.", "--argv0=app", "probed.wasm", "leak"];
        assert!(
            sandbox
                .program(&built("wasmtime"), &words)
                .output()
                .unwrap()
                .status
                .success()
        );
        assert_eq!(
            stacks(&sandbox, &["resolve", "app.dump", "--module", &module]),
            stacks(
                &sandbox,
                &["run", "-e", event, "--argv0=app", &module, "leak"]
            )
        );
    }
}
