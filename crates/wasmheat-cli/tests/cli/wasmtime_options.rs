//! Wasmtime's own options, and what its command does with the same ones.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use wasmtime::{Config, Engine};

use crate::support::{
    Finished, Sandbox, as_component, assert_share, built, case, finish, in_repository,
};

const EVENTS: [&str; 5] = ["cpu", "wall", "fuel", "calls", "cpu,heap"];

/// Its exports return what the engine's limits and proposals let them do.
const PROBE: &str = r#"(module (memory 1) (table 1 funcref)
  (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0)))
  (func (export "grow_table") (param i32) (result i32) (table.grow (ref.null func) (local.get 0)))
  (func (export "spin") (param i32) (loop $spin (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func (export "forever") (loop $forever (br $forever)))
  (func (export "nan") (param f32) (result i32) (i32.reinterpret_f32 (f32.div (local.get 0) (local.get 0))))
  (func (export "lane") (result i32) (i32x4.extract_lane 1 (v128.const i32x4 1 2 3 4))))"#;

const IMPORTS: &str = r#"(module (import "env" "missing" (func $missing (result i32)))
  (func (export "unused")) (func (export "used") (result i32) (call $missing)))"#;

const CAT: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\40\00\00\00")
  (func (export "_start")
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;

/// Command lines that follow `run`, each with the status and the output that Wasmtime gives it. Their
/// stdin is a module.
const TABLE: &[(&str, i32, &str)] = &[
    ("deep.wat", 134, ""),
    (
        "-W max-wasm-stack=16777216 -W async-stack-size=33554432 deep.wat",
        0,
        "",
    ),
    ("-W max-wasm-stack=16777216 deep.wat", 0, ""),
    (
        "-W max-wasm-stack=16777216,async-stack-size=1000 deep.wat",
        1,
        "",
    ),
    ("shared-memory.wat", 1, ""),
    ("-W shared-memory shared-memory.wat", 0, ""),
    ("wide-arithmetic.wat", 1, ""),
    ("-W wide-arithmetic wide-arithmetic.wat", 0, ""),
    ("-W all-proposals wide-arithmetic.wat", 0, ""),
    ("--config options.toml wide-arithmetic.wat", 0, ""),
    (
        "--config options.toml -W wide-arithmetic=n wide-arithmetic.wat",
        1,
        "",
    ),
    ("imports-http.wat", 1, ""),
    ("-S http imports-http.wat", 0, ""),
    ("-S http cat.wat", 1, ""),
    ("-W component-model=n wasi-p3.wat", 1, ""),
    ("wasi-p3.wat", 0, ""),
    ("-W component-model-async=n wasi-p3.wat", 1, ""),
    ("-S p3=n wasi-p3.wat", 1, ""),
    ("--invoke grow probe.wat 9", 0, "1\n"),
    (
        "-W max-memory-size=500000 --invoke grow probe.wat 9",
        0,
        "-1\n",
    ),
    (
        "-W max-memory-size=500000 --invoke grow probe.wat 6",
        0,
        "1\n",
    ),
    (
        "-W max-memory-size=500000,trap-on-grow-failure --invoke grow probe.wat 9",
        1,
        "",
    ),
    (
        "-W max-table-elements=5 --invoke grow_table probe.wat 5",
        0,
        "-1\n",
    ),
    ("-W max-tables=0 --invoke lane probe.wat", 1, ""),
    ("-W max-instances=1 --invoke lane probe.wat", 0, "2\n"),
    ("-W timeout=100ms --invoke forever probe.wat", 134, ""),
    (
        "-W nan-canonicalization --invoke nan probe.wat 0",
        0,
        "2143289344\n",
    ),
    ("-W simd=n,relaxed-simd=n --invoke lane probe.wat", 1, ""),
    (
        "-O opt-level=0,regalloc-algorithm=single-pass --invoke lane probe.wat",
        0,
        "2\n",
    ),
    (
        "-O memory-reservation=0,memory-guard-size=0,signals-based-traps=n --invoke grow probe.wat 9",
        0,
        "1\n",
    ),
    (
        "-C cache=n,parallel-compilation=n,collector=drc --invoke lane probe.wat",
        0,
        "2\n",
    ),
    (
        "-C native-unwind-info=n -D debug-info --invoke lane probe.wat",
        0,
        "2\n",
    ),
    (
        "-C cache-config=missing.toml --invoke lane probe.wat",
        1,
        "",
    ),
    ("--invoke unused imports.wat", 1, ""),
    ("-W unknown-imports-trap --invoke unused imports.wat", 0, ""),
    ("-W unknown-imports-trap --invoke used imports.wat", 1, ""),
    (
        "-W unknown-imports-default --invoke used imports.wat",
        0,
        "0\n",
    ),
    ("cat.wat", 0, STDIN),
    ("-S inherit-stdin=n cat.wat", 0, ""),
    ("-S inherit-stdout=n cat.wat", 0, ""),
    ("-S cli=n cat.wat", 1, ""),
    ("--invoke f -", 0, "7\n"),
];

/// These cannot go with some events.
const SAMPLED_TABLE: &[(&str, i32, &str)] = &[
    ("-W fuel=5010 --invoke spin probe.wat 1000", 0, ""),
    ("-W fuel=4990 --invoke spin probe.wat 1000", 134, ""),
    (
        "-O pooling-allocator,pooling-total-memories=2 --invoke grow probe.wat 9",
        0,
        "1\n",
    ),
    ("-W max-memories=0 --invoke lane probe.wat", 1, ""),
    ("-C inlining=y --invoke lane probe.wat", 0, "2\n"),
    ("--target pulley64 --invoke lane probe.wat", 0, "2\n"),
];

const STDIN: &str = r#"(module (func (export "f") (result i32) i32.const 7))"#;

fn sandbox() -> Sandbox {
    let cases = [
        "deep",
        "shared-memory",
        "wide-arithmetic",
        "imports-http",
        "wasi-p3",
    ];
    let sandbox = cases.into_iter().fold(Sandbox::new(), |sandbox, name| {
        let name = format!("{name}.wat");
        sandbox.and(&name, std::fs::read(case(&name)).unwrap())
    });
    (sandbox.and("probe.wat", PROBE).and("imports.wat", IMPORTS))
        .and("cat.wat", CAT)
        .and("stdin", STDIN)
        .and("options.toml", "[wasm]\nwide-arithmetic = true\n")
}

fn with_line(sandbox: &Sandbox, mut command: Command, line: &str) -> Finished {
    let stdin = std::fs::File::open(sandbox.path("stdin")).unwrap();
    finish(
        command
            .args(line.split_whitespace())
            .stdin(stdin)
            .env("GREETING", "hello"),
    )
}

fn theirs(sandbox: &Sandbox, line: &str) -> Finished {
    with_line(sandbox, sandbox.program(&built("wasmtime"), &[]), line)
}

fn ours(sandbox: &Sandbox, line: &str) -> Finished {
    with_line(sandbox, sandbox.command(&[]), line)
}

/// Lists every row that `run` ends otherwise.
fn check_rows<'a>(
    rows: impl IntoIterator<Item = &'a (&'a str, i32, &'a str)>,
    run: impl Fn(&str) -> Finished,
) {
    let wrong = rows.into_iter().filter_map(|(line, status, stdout)| {
        let found = run(line);
        ((found.status, &*found.stdout) != (Some(*status), *stdout)).then(|| {
            format!(
                "{line}: {:?} {:?} {}",
                found.status, found.stdout, found.stderr
            )
        })
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs guests/build"]
fn the_table_is_what_wasmtime_does() {
    let sandbox = sandbox();
    check_rows(TABLE.iter().chain(SAMPLED_TABLE), |line| {
        theirs(&sandbox, &format!("run {line}"))
    });
}

#[test]
#[cfg(target_os = "linux")]
fn every_event_ends_as_the_table_says() {
    let sandbox = sandbox();
    for event in EVENTS {
        // With probes, the guest has four times the stack.
        let rows = TABLE
            .iter()
            .skip(usize::from(!["cpu", "wall"].contains(&event)));
        check_rows(rows, |line| {
            ours(&sandbox, &format!("run -e {event} {line}"))
        });
    }
    check_rows(SAMPLED_TABLE, |line| ours(&sandbox, &format!("run {line}")));
    check_rows(&TABLE[1..], |line| {
        let line = line.replace("probe.wat", "probe.wat --");
        ours(&sandbox, &format!("pgo profile -o counts.json {line}"))
    });
}

#[test]
fn an_option_that_cannot_be_had_is_refused_by_name() {
    let sandbox = sandbox();
    let refusals = [
        (
            "run -C compiler=winch",
            2,
            "-C compiler=winch cannot be used: wasmheat is built without it",
        ),
        ("run -S nn", 2, "-S nn cannot be used"),
        (
            "run -S threads",
            2,
            "-S threads cannot be used: Wasmtime 48 no longer has it",
        ),
        ("run -D coredump=core", 2, "-D cannot be used"),
        ("run -D logging", 2, "-D cannot be used"),
        ("run -W nonsense", 2, "nonsense"),
        ("run --config key=value", 2, "--extism-config"),
        (
            "run --config cat.wat",
            2,
            "cannot read the options in cat.wat",
        ),
        (
            "run -e fuel -W fuel=100",
            1,
            "-W fuel cannot be used: the probes would burn",
        ),
        ("run -e heap -W fuel=100", 1, "-W fuel cannot be used"),
        ("pgo profile -W fuel=100", 1, "-W fuel cannot be used"),
        (
            "run -e calls -O pooling-allocator",
            1,
            "-O pooling-allocator cannot be used",
        ),
        (
            "run -e fuel -W max-memory-size=65536",
            1,
            "-W max-memory-size cannot be used",
        ),
        ("run -e heap -C inlining=y", 1, "-C inlining cannot be used"),
        (
            "run --sampler epoch -W epoch-interruption=n",
            1,
            "-W epoch-interruption=n cannot be used",
        ),
        (
            "run -W max-wasm-stack=18446744073709551615",
            1,
            "larger than any memory",
        ),
        (
            "run -S keyvalue",
            1,
            "-S keyvalue cannot be used: it is for components",
        ),
    ];
    for (line, status, cause) in refusals {
        sandbox.fail(
            &Vec::from_iter(line.split(' ').chain(["cat.wat"])),
            status,
            cause,
        );
    }
    sandbox.fail(&["run", "imports-http.wat"], 1, "-S http gives it");
}

#[test]
fn each_repeat_has_the_whole_of_a_fuel_limit() {
    let (sandbox, line) = (
        sandbox(),
        "-W fuel=5010 --repeat 4 --invoke spin probe.wat 1000",
    );
    let finished = ours(&sandbox, &format!("run -e fuel --sampler epoch {line}"));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    assert_eq!(sandbox.profile().total(1), 4 * 5001);
}

#[test]
#[ignore = "needs guests/build"]
fn a_component_sees_the_same_interfaces_as_in_wasmtime() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 1024]);
            let _ = client.write_all(b"HTTP/1.1 204 X\r\n\r\n");
        }
    });
    let module = std::fs::read(built("plugin-interfaces.wasm")).unwrap();
    let sandbox = sandbox().and("app.wasm", as_component(&module));
    let rows = [
        ("", "config Ok(None)"),
        ("--argv0 other", "name other"),
        ("-S cwd=/data", "cwd Some(\"/data\")"),
        ("-S inherit-env", "\"hello\""),
        ("-S config-var=colour=red", "config Ok(Some(\"red\"))"),
        (
            "-S keyvalue-in-memory-data=key=A",
            "keyvalue Ok(Some([65]))",
        ),
        ("-S inherit-network", "tcp Ok(())"),
        ("-S inherit-network,tcp=n", "tcp Err"),
        ("-S udp", "udp Ok(())"),
        (
            "-S tls,network-error-code,http-outgoing-body-chunk-size=10",
            "http Some(204)",
        ),
        ("-W concurrency-support=n -S p3=n", "http Some(204)"),
        ("-S max-random-size=10", "udp "),
        ("-S max-resources=2", ""),
    ];
    for (options, sign) in rows {
        let line = format!("-S http,config,keyvalue {options} app.wasm {address}");
        let expected = theirs(&sandbox, &format!("run {line}"));
        assert!(
            expected.stdout.contains(sign),
            "{line}: {}{}",
            expected.stdout,
            expected.stderr
        );
        let rows = [(&*line, expected.status.unwrap(), &*expected.stdout)];
        for event in ["cpu", "fuel"] {
            check_rows(&rows, |line| {
                ours(&sandbox, &format!("run -e {event} {line}"))
            });
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn precompiled_code_is_sampled() {
    let module = std::fs::read(in_repository("examples/raytrace.wasm")).unwrap();
    let sandbox = sandbox()
        .and("component.wasm", as_component(&module))
        .and("module.wasm", module);
    for (name, other) in [("module", "component.wasm"), ("component", "probe.wat")] {
        for sampled in ["", "--sampler epoch"] {
            // The command of `guests/build` has another patch release, and so another format.
            let engine =
                Engine::new(Config::new().epoch_interruption(!sampled.is_empty())).unwrap();
            let wasm = std::fs::read(sandbox.path(&format!("{name}.wasm"))).unwrap();
            let image = match name {
                "module" => engine.precompile_module(&wasm),
                _ => engine.precompile_component(&wasm),
            };
            std::fs::write(sandbox.path("app.cwasm"), image.unwrap()).unwrap();
            let expected = ours(&sandbox, &format!("run {name}.wasm")).stdout;
            for has_lines in [false, true] {
                let symbols = if has_lines {
                    format!("--symbols {name}.wasm")
                } else {
                    String::new()
                };
                let found = ours(
                    &sandbox,
                    &format!("run --allow-precompiled {sampled} {symbols} app.cwasm"),
                );
                assert_eq!(
                    (found.status, &found.stdout),
                    (Some(0), &expected),
                    "{}",
                    found.stderr
                );
                assert_eq!(
                    found.stderr.contains("has no lines"),
                    !has_lines,
                    "{}",
                    found.stderr
                );
                let profile = sandbox.profile();
                assert_share(&profile, &["trace"], 0.6..=1.0);
                let top = sandbox.succeed(&["top"]).stdout;
                assert_eq!(top.contains("raytrace.c:"), has_lines, "{top}");
                if !has_lines {
                    let advice = found.stderr + &sandbox.succeed(&["annotate"]).stderr;
                    assert!(!advice.contains("debug information"), "{advice}");
                    let later = ["top", "--symbols", &format!("{name}.wasm")];
                    sandbox.fail(&later, 1, "record it again, with that file as --symbols");
                }
            }
        }
        let run = ["run", "--allow-precompiled", "-W", "epoch-interruption"];
        sandbox.fail(
            &[&run[..], &["--symbols", other, "app.cwasm"]].concat(),
            1,
            "was not made from it",
        );
        sandbox.fail(
            &[&run[..], &["-e", "fuel", "app.cwasm"]].concat(),
            1,
            "can only be sampled",
        );
        sandbox.fail(
            &["run", "--allow-precompiled", "app.cwasm"],
            1,
            "epoch interruption",
        );
        sandbox.fail(&["run", "app.cwasm"], 1, "--allow-precompiled");
        let image = std::fs::read(sandbox.path("app.cwasm")).unwrap();
        let cut = Sandbox::with("cut.cwasm", &image[..image.len() / 2]);
        cut.fail(&["run", "--allow-precompiled", "cut.cwasm"], 1, "cut short");
    }
}

#[test]
fn a_list_of_options_ends_quietly_at_a_closed_pipe() {
    let (sandbox, (_, closed)) = (Sandbox::new(), std::io::pipe().unwrap());
    let listed = sandbox.succeed(&["run", "-W", "help"]).stdout;
    assert!(listed.contains("max-wasm-stack"), "{listed}");
    let ended = (sandbox
        .command(&["run", "-W", "help"])
        .stdout(closed)
        .output())
    .unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(141), Vec::new()));
}
