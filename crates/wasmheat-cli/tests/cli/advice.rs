//! Common slips get advice.

use crate::support::{Sandbox, finish};

const COMMAND: &str = r#"(module (func (export "_start")))"#;

#[test]
fn our_option_after_the_module_gets_a_warning() {
    let sandbox = Sandbox::with("app.wat", COMMAND);
    let warns = |words: &str| {
        let words = Vec::from_iter(["run"].into_iter().chain(words.split(' ')));
        sandbox
            .succeed(&words)
            .stderr
            .contains("so it goes to the guest\n  help: put wasmheat's")
    };
    for words in [
        "app.wat -e fuel",
        "app.wat in.txt --event=cpu,heap",
        "app.wat -o x.html",
        "app.wat --dir .",
    ] {
        assert!(warns(words), "{words}");
    }
    for words in [
        "app.wat -e print(1)",
        "app.wat -o a.out",
        "app.wat --skip x -q",
        "-- app.wat -e fuel",
        "-e fuel app.wat",
    ] {
        assert!(!warns(words), "{words}");
    }
}

#[test]
fn the_log_says_why_when_it_is_asked_to_and_escapes_names() {
    let text = r#"(module (memory 1)
      (func (@name "take\1b[2J") (param i32) (result i32) (i32.const 8)) (func (export "_start")))"#;
    let sandbox = Sandbox::with("app.wat", text);
    let words = ["run", "-e", "heap", "--allocator", "take*(size)", "app.wat"];
    assert!(!sandbox.succeed(&words).stderr.contains("log:"));
    let said = finish(sandbox.command(&words).env("WASMHEAT_LOG", "1")).stderr;
    let reason = "in app.wat gets heap probes, as the allocator take*";
    assert!(said.contains(reason) && !said.contains('\x1b'), "{said}");
}

#[test]
fn text_that_powershell_has_saved_is_read() {
    let text = "\u{feff}(module (func $\"größe\" (export \"_start\") nop))\r\n";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let sandbox = Sandbox::with("app.wat", utf16);
    let said = sandbox.succeed(&["run", "-e", "fuel", "app.wat"]).stderr;
    assert!(said.contains("größe"), "{said}");
}

#[test]
fn missing_imports_are_listed_with_the_way_out() {
    for (import, advice) in [
        (
            r#""env" "log""#,
            "does not have: env.log, host.other\n  help: give it with --preload",
        ),
        (
            r#""./app_bg.js" "__wbg_alert_1""#,
            "help: build with --target wasm32-wasip1",
        ),
        (
            r#""gojs" "runtime.wasmExit""#,
            "help: build with GOOS=wasip1",
        ),
        (r#""env" "emscripten_resize_heap""#, "-sSTANDALONE_WASM"),
        (r#""env" "abort""#, "made for a browser"),
        (r#""wasi:io/poll@0.2.0" "poll""#, "wasm-tools component new"),
    ] {
        let text = format!(
            r#"(module (import {import} (func)) (import "host" "other" (func)) (func (export "go")))"#
        );
        let sandbox = Sandbox::with("app.wat", text);
        let finished = sandbox.run(&["run", "app.wat"]);
        assert_eq!(finished.status, Some(1));
        assert!(
            finished.stderr.starts_with("error: ") && finished.stderr.contains(advice),
            "{}",
            finished.stderr
        );
        sandbox.succeed(&["run", "--stub-imports", "--invoke", "go", "app.wat"]);
    }
}

#[test]
fn a_reactor_lists_what_can_be_invoked() {
    let text = r#"(module (func (export "_initialize")) (func (export "handle")))"#;
    let advice = "help: name a function with --invoke: it exports handle\n";
    let sandbox = Sandbox::with("app.wat", text).and(
        "starts.wat",
        r#"(module (func $work (export "again")) (start $work))"#,
    );
    sandbox.fail(&["run", "app.wat"], 1, advice);
    sandbox.fail(
        &["run", "--invoke", "handle(1)", "app.wat"],
        1,
        "it takes 0 parameters, and got more",
    );
    sandbox.fail(&["run", "starts.wat"], 0, "only its start function ran");
}

#[test]
fn a_guest_that_fails_with_a_file_that_it_cannot_see_is_told_of_folders() {
    let sandbox = Sandbox::with(
        "fails.wat",
        r#"(module (func (export "_start") unreachable))"#,
    )
    .and("app.wat", COMMAND);
    let advises = |words: &[&str]| sandbox.run(words).stderr.contains("cannot see app.wat");
    assert!(advises(&["run", "fails.wat", "app.wat"]));
    assert!(!advises(&["run", "--dir", ".", "fails.wat", "app.wat"]));
    assert!(!advises(&["run", "app.wat", "app.wat"]));
}

#[test]
fn what_a_profile_lacks_is_traced_to_its_recording() {
    let sandbox = Sandbox::with("app.wat", COMMAND);
    sandbox.fail(&["top"], 1, "record one with `wasmheat run`");
    sandbox.succeed(&["run", "app.wat"]);
    sandbox.fail(&["top", "--sample-type", "inuse_space"], 1, "-e heap");
    sandbox.fail(&["annotate", "main"], 1, "annotate wasmheat.pb.gz main");
}

#[test]
fn what_is_given_for_a_module_is_named() {
    let precompiled =
        wasmtime::Engine::default().precompile_module(&wat::parse_str(COMMAND).unwrap());
    let sandbox = Sandbox::with("app.cwasm", precompiled.unwrap())
        .and("app.c", "int main() {}")
        .and("app.js", "import('./app.wasm')")
        .and("app.wasm", wat::parse_str(COMMAND).unwrap());
    sandbox.succeed(&["run", "-o", "cpu.pb.gz", "app.wasm"]);
    for (words, status, advice) in [
        (
            ["run", "app.cwasm"],
            1,
            "precompiled\n  help: give the .wasm file",
        ),
        (["run", "app.c"], 1, "it is source code"),
        (["top", "localhost:6060"], 1, "start it with http://"),
        (["run", "app.js"], 1, "it is for a browser"),
        (
            ["run", env!("CARGO_BIN_EXE_wasmheat")],
            1,
            "a native program",
        ),
        (["run", "cpu.pb.gz"], 1, "wasmheat top"),
        (["top", "app.wasm"], 1, "wasmheat run"),
        (["serve", "app.wasm"], 1, "wasmheat run"),
        (["app.wasm", "input"], 0, "no profile was asked for"),
    ] {
        sandbox.fail(&words, status, advice);
    }
}

#[test]
fn a_service_is_sent_to_serve() {
    let text = r#"(component (instance $handler) (export "wasi:http/incoming-handler@0.2.0" (instance $handler)))"#;
    Sandbox::with("app.wat", text).fail(&["run", "app.wat"], 1, "help: use `wasmheat serve`");
}

#[test]
fn a_main_without_lines_is_told_of_debug_information() {
    let text = r#"(module (func $main (export "_start") (drop (i32.const 1))))"#;
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(text).unwrap()).and("app.wat", text);
    let says = |module| sandbox.succeed(&["run", "-e", "fuel", module]).stderr;
    assert!(says("app.wasm").contains("your code has no lines"));
    assert!(!says("app.wat").contains("your code has no lines"));
}
