//! The kinds of guest, and the options that shape their world.

use crate::support::{Sandbox, as_component, assert_share, in_repository};

const SPIN: &str = "(loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))";

#[test]
fn the_example_draws_the_same_as_a_module_and_as_a_component() {
    let module = std::fs::read(in_repository("examples/raytrace.wasm")).unwrap();
    let sandbox = Sandbox::with("component.wasm", as_component(&module)).and("module.wasm", module);
    let pictures = ["module.wasm", "component.wasm"].map(|name| {
        let finished = sandbox.succeed(&[
            "run",
            "-o",
            "wasmheat.pb.gz",
            "-o",
            "out.folded",
            name,
            "2000",
        ]);
        assert!(
            finished.stderr.contains("examples/raytrace.c:"),
            "{}",
            finished.stderr
        );
        assert_share(&sandbox.profile(), &["shade", "trace"], 0.6..=1.0);
        let folded = std::fs::read_to_string(sandbox.path("out.folded")).unwrap();
        assert!(folded.contains("trace;nearest_hit"));
        finished.stdout
    });
    assert_eq!(pictures[0].lines().count(), 18);
    assert_eq!(pictures[0], pictures[1]);
}

#[test]
fn a_components_host_calls_are_named_through_its_adapter() {
    let module = wat::parse_file(crate::support::case("sleep-then-exit.wat")).unwrap();
    let sandbox = Sandbox::with("app.wasm", as_component(&module));
    for sampler in [&[][..], &["--sampler", "epoch"]] {
        // WASI p2 tells only success from failure.
        sandbox.fail(
            &[&["run", "-e", "wall"], sampler, &["app.wasm"]].concat(),
            1,
            "wrote",
        );
        let profile = sandbox.profile();
        let longest_wait = (profile
            .samples()
            .filter(|sample| profile.stack_names(sample.stack).contains(&"nap")))
        .max_by_key(|sample| sample.values[1]);
        let stack = profile.stack_names(longest_wait.unwrap().stack);
        assert_eq!(stack.last(), Some(&"poll"), "{stack:?}");
        assert!(
            stack
                .iter()
                .all(|name| !name.starts_with("indirect-") && !name.starts_with("adapt-")),
            "{stack:?}"
        );
    }
}

#[test]
fn arguments_variables_and_stdin_reach_the_guest() {
    let text = r#"(module
      (import "wasi_snapshot_preview1" "args_get" (func $arguments (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "environ_get" (func $variables (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
      (memory (export "memory") 1)
      (data (i32.const 0) "\00\01\00\00\00\03\00\00" "\00\03\00\00\10\00\00\00")
      (func (export "_start")
        (drop (call $arguments (i32.const 32) (i32.const 256)))
        (drop (call $variables (i32.const 32) (i32.const 512)))
        (drop (call $read (i32.const 0) (i32.const 8) (i32.const 1) (i32.const 16)))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))))"#;
    let sandbox = Sandbox::with("echo.wat", text).and("input", "typed");
    let module = sandbox.path("echo.wat");
    let mut command = sandbox.command(&[
        "run",
        "--env",
        "A=1=2",
        "--env",
        "OURS",
        module.to_str().unwrap(),
        "-o",
        "--",
        "x",
    ]);
    command
        .env("OURS", "passed")
        .env("SECRET", "kept")
        .stdin(std::fs::File::open(sandbox.path("input")).unwrap());
    let stdout = crate::support::finish(&mut command).stdout;
    let words: Vec<_> = stdout.split('\0').filter(|word| !word.is_empty()).collect();
    assert_eq!(
        words,
        ["echo.wat", "-o", "--", "x", "A=1=2", "OURS=passed", "typed"]
    );
}

#[test]
fn a_reactor_is_initialized_and_invoked() {
    let text = r#"(module (global $base (mut i64) (i64.const 0))
      (func (export "_initialize") (global.set $base (i64.const 40)))
      (func (export "add") (param i64 f64) (result i64 f64) (i64.add (global.get $base) (local.get 0)) (local.get 1)))"#;
    let sandbox = Sandbox::with("app.wat", text);
    let finished = sandbox.succeed(&["run", "--invoke", "add", "app.wat", "0x2", "-1.5"]);
    assert_eq!(finished.stdout, "42\n-1.5\n");
    assert!(finished.stderr.contains("too few to trust"));
    sandbox.fail(&["run", "--invoke", "sub", "app.wat"], 1, "it exports add");
    sandbox.fail(
        &["run", "--invoke", "add", "app.wat", "1"],
        1,
        "takes 2 arguments",
    );
    sandbox.fail(
        &["run", "--invoke", "add", "app.wat", "one", "2"],
        1,
        "`one` is not a value of type i64",
    );
    sandbox.fail(&["run", "app.wat"], 1, "--invoke");
}

#[test]
fn a_component_is_invoked_and_its_calls_to_another_are_followed() {
    let text = format!(
        r#"(component
          (component $library
            (core module $m (func $spin (export "spin") (param i32) (result i32) {SPIN} (i32.const 7)))
            (core instance $i (instantiate $m))
            (func (export "spin") (param "n" u32) (result u32) (canon lift (core func $i "spin"))))
          (component $client
            (import "spin" (func $spin (param "n" u32) (result u32)))
            (core func $lowered (canon lower (func $spin)))
            (core module $m (import "" "spin" (func $spin (param i32) (result i32)))
              (func $go (export "go") (param i32) (result i32) (call $spin (local.get 0))))
            (core instance $i (instantiate $m (with "" (instance (export "spin" (func $lowered))))))
            (func (export "go") (param "n" u32) (result u32) (canon lift (core func $i "go"))))
          (instance $library (instantiate $library))
          (instance $client (instantiate $client (with "spin" (func $library "spin"))))
          (export "demo:app/api@1.0.0" (instance $client)))"#
    );
    let sandbox = Sandbox::with("app.wat", text);
    for (call, sampler) in [
        ("go(400000000)", &[][..]),
        ("demo:app/api.go@1.0.0(400000000)", &["--sampler", "epoch"]),
    ] {
        assert_eq!(
            sandbox
                .succeed(&[&["run", "--invoke", call], sampler, &["app.wat"]].concat())
                .stdout,
            "7\n"
        );
        assert_share(
            &sandbox.profile(),
            &["go", "[component adapter]", "spin"],
            0.7..=1.0,
        );
    }
    sandbox.fail(&["run", "app.wat"], 1, "it exports demo:app/api.go@1.0.0");
    sandbox.fail(
        &["run", "--invoke", "go(true)", "app.wat"],
        1,
        "cannot read the arguments",
    );
}

#[test]
fn preloaded_modules_are_profiled_and_stubs_are_reported() {
    let main = r#"(module (import "lib" "spin" (func $spin (param i32))) (import "env" "log" (func $log (result i32)))
      (import "env" "unused" (func)) (import "env" "memory" (memory 1))
      (func $main (export "_start") (call $spin (i32.add (call $log) (i32.const 400000000)))))"#;
    let sandbox = Sandbox::with("app.wat", main).and(
        "lib.wat",
        format!(r#"(module (func $spin (export "spin") (param i32) {SPIN}))"#),
    );
    let finished = sandbox.succeed(&[
        "run",
        "--preload",
        "lib=lib.wat",
        "--stub-imports",
        "app.wat",
    ]);
    assert!(
        finished.stderr.contains("returned zeros: env.log\n"),
        "{}",
        finished.stderr
    );
    assert_share(&sandbox.profile(), &["main", "spin"], 0.7..=1.0);
}

#[test]
#[cfg(unix)]
fn a_preloaded_module_may_come_from_a_pipe() {
    let main = r#"(module (import "lib" "get" (func $get (result i32)))
      (func (export "f") (result i32) (call $get)))"#;
    let library = r#"(module (func (export "get") (result i32) (i32.const 7)))"#;
    let sandbox = Sandbox::with("app.wat", main).and("lib.wat", library);
    let options = "--preload lib=<(cat lib.wat) --invoke f --expect 7";
    for (command, files) in [
        ("run -e fuel", "app.wat"),
        ("compare --rounds 9", "app.wat app.wat"),
    ] {
        let script = format!("wasmheat {command} {options} {files} && echo passed");
        let finished = sandbox.shell(&script);
        assert!(finished.stdout.ends_with("passed\n"), "{}", finished.stderr);
    }
}

#[test]
fn stubs_leave_a_component_s_wasi_alone_and_stand_in_for_the_rest() {
    let invoke = |call, path| ["run", "--stub-imports", "--invoke", call, path];
    let [resources, random] =
        ["stub-resources.wat", "stub-shadows-wasi.wat"].map(crate::support::case);
    assert_eq!(
        Sandbox::new().succeed(&invoke("f()", &resources)).stdout,
        "7\n"
    );
    let number = Sandbox::new().succeed(&invoke("go()", &random)).stdout;
    assert!(number.trim().parse::<u64>().is_ok(), "{number}");

    // A function that WASI lacks, an interface that it lacks, and one with resources of both.
    let text = r#"(component
      (import "wasi:io/poll@0.2.0" (instance $poll (export "pollable" (type (sub resource)))))
      (alias export $poll "pollable" (type $pollable))
      (import "wasi:random/random@0.2.3" (instance $random
        (export "get-random-u64" (func (result u64))) (export "newer" (func (result u64)))))
      (import "wasi:http/types@0.2.0" (instance (export "fields" (type (sub resource)))))
      (import "demo:app/host@1.0.0" (instance $host
        (export "pollable" (type (eq $pollable))) (export "file" (type (sub resource)))
        (export "size" (func (result u64)))))
      (core func $known (canon lower (func $random "get-random-u64")))
      (core func $newer (canon lower (func $random "newer")))
      (core func $size (canon lower (func $host "size")))
      (core module $m
        (import "" "known" (func $known (result i64))) (import "" "newer" (func $newer (result i64)))
        (import "" "size" (func $size (result i64)))
        (func (export "go") (param i32) (result i64)
          (if (i32.eq (local.get 0) (i32.const 1)) (then (return (call $newer))))
          (if (i32.eq (local.get 0) (i32.const 2)) (then (return (call $size))))
          (i64.and (call $known) (i64.const 0))))
      (core instance $m (instantiate $m (with "" (instance
        (export "known" (func $known)) (export "newer" (func $newer)) (export "size" (func $size))))))
      (func (export "go") (param "which" u32) (result u64) (canon lift (core func $m "go"))))"#;
    let sandbox = Sandbox::with("app.wat", text)
        .and("module.wat", r#"(component (import "m" (core module)))"#);
    assert_eq!(sandbox.succeed(&invoke("go(0)", "app.wat")).stdout, "0\n");
    sandbox.fail(
        &invoke("go(1)", "app.wat"),
        0,
        "zeros: wasi:random/random@0.2.3#newer\n",
    );
    sandbox.fail(
        &invoke("go(2)", "app.wat"),
        0,
        "zeros: demo:app/host@1.0.0#size\n",
    );
    sandbox.fail(&invoke("go()", "module.wat"), 1, "stubs only stand in for");
}

#[test]
fn hostile_names_stay_text() {
    let text = format!(
        r#"(module (func $evil (@name "a;b\n\1b[2J") (param i32) {SPIN} unreachable)
          (func (export "_start") (call $evil (i32.const 100000000))))"#
    );
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(text).unwrap());
    let finished = sandbox.run(&["run", "-o", "out.folded", "app.wasm"]);
    assert!(
        finished.stderr.contains("a;b\\n\\u{1b}[2J") && !finished.stderr.contains('\x1b'),
        "{}",
        finished.stderr
    );
    assert!(
        std::fs::read_to_string(sandbox.path("out.folded"))
            .unwrap()
            .contains("_start;a；b\\n\\u{1b}[2J ")
    );
}

#[test]
fn bad_input_names_its_cause() {
    let sandbox = Sandbox::with("text.wasm", "hello")
        .and("cut.wasm", b"\0asm\x01\0\0\0\x01\x7f")
        .and("typo.wat", "(module\n(fun))")
        .and("invalid.wat", "(module (func (result i32)))")
        .and("fine.wat", "(module (func))");
    for (arguments, cause) in [
        (&["gone.wasm"][..], "cannot read gone.wasm"),
        (&["text.wasm"], "not WebAssembly"),
        (&["cut.wasm"], "not valid WebAssembly"),
        (&["typo.wat"], "typo.wat:2"),
        (&["invalid.wat"], "type mismatch"),
        (&["--frequency", "0", "fine.wat"], "frequency"),
        (
            &["--dir", "nowhere", "fine.wat"],
            "cannot open the folder nowhere",
        ),
        (
            &[
                "--symbols",
                &in_repository("examples/raytrace.wasm"),
                "fine.wat",
            ],
            "its code differs",
        ),
    ] {
        sandbox.fail(&[&["run"], arguments].concat(), 1, cause);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn compiled_code_is_cached_unless_asked_not_to() {
    let sandbox = Sandbox::with("app.wat", r#"(module (func (export "_start")))"#);
    for (flag, is_cached) in [("--no-cache", false), ("-q", true)] {
        crate::support::finish(
            sandbox
                .command(&["run", flag, "app.wat"])
                .env("XDG_CACHE_HOME", sandbox.path("cache")),
        );
        assert_eq!(sandbox.path("cache/wasmtime/modules").exists(), is_cached);
    }
}
