//! Hosts in Rust, and the ways in which they can set Wasmtime up.

use super::*;
use crate::support::as_component;

/// It spends about as long in the host as in `spin`. It runs long enough to outweigh the few
/// milliseconds of each run in which the unoptimized host's own stack is too deep to follow.
const COMMAND: &str = r#"(module
    (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func $spin (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
    (func $draw (drop (call $random (i32.const 0) (i32.const 512))))
    (func $main (export "_start") (local i32)
        (loop (call $spin (i32.const 500000)) (call $draw)
            (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 5000))))))"#;

/// Wasmtime's command runs every guest on a fiber.
fn wasmtime(words: &str) -> Vec<String> {
    let words = words.split(' ').map(str::to_owned);
    [built("wasmtime")].into_iter().chain(words).collect()
}

#[test]
#[ignore = "needs guests/build wasmtime"]
fn fibers_pooling_winch_components_and_precompiled_files_all_have_whole_stacks() {
    let module = wat::parse_str(COMMAND).unwrap();
    let sandbox =
        Sandbox::with("module.wasm", &module).and("component.wasm", as_component(&module));
    let compile = wasmtime("compile module.wasm");
    assert_eq!(
        finish(sandbox.program(&compile[0], &[]).args(&compile[1..])).status,
        Some(0)
    );
    for words in [
        "module.wasm",
        "-O pooling-allocator module.wasm",
        "-C compiler=winch module.wasm",
        "--allow-precompiled module.cwasm",
        "component.wasm",
    ] {
        let (profile, finished) = record(&sandbox, &[], &wasmtime(&format!("run {words}")));
        let count = |functions| under(&profile, 0, functions);
        assert!(
            count(&["main", "spin"]) > 100,
            "{words}: {}",
            finished.stderr
        );
        assert_eq!(count(&["main", "spin"]), count(&["spin"]));
        assert!(
            count(&["main", "draw", "random_get"]) > 20,
            "{words}: {}",
            finished.stderr
        );
        for warning in ["was not found", "inline"] {
            assert!(
                !finished.stderr.contains(warning),
                "{words}: {}",
                finished.stderr
            );
        }
        assert_whole(&profile);
    }
}

#[test]
#[ignore = "needs guests/build wasmtime"]
fn inlining_by_the_engine_gets_a_warning() {
    let sandbox = Sandbox::with("module.wat", COMMAND.replace("5000)", "1000)"));
    let (profile, finished) = record(&sandbox, &[], &wasmtime("run -C inlining=y module.wat"));
    assert_eq!(under(&profile, 0, &["spin"]), 0);
    let warning = "a sample in an inlined function shows in its caller";
    assert!(finished.stderr.contains(warning), "{}", finished.stderr);
    sandbox.fail(&["run", "-C", "inlining=y", "module.wat"], 0, warning);
    let exact = sandbox.succeed(&["run", "-e", "fuel", "-C", "inlining=y", "module.wat"]);
    assert!(!exact.stderr.contains(warning), "{}", exact.stderr);
    assert!(under(&sandbox.profile(), 1, &["main", "spin"]) > 0);
}

#[test]
#[ignore = "needs guests/build wasmtime"]
fn code_without_symbols_is_not_said_to_be_outside_wasm() {
    let sandbox = Sandbox::with("module.wat", COMMAND.replace("5000)", "1000)"));
    let (profile, finished) = record(&sandbox, &[], &wasmtime("run -D symbols=n module.wat"));
    assert!(under(&profile, 0, &["[unnamed code]"]) > 20);
    assert!(
        !finished.stderr.contains("no sample lies in wasm"),
        "{}",
        finished.stderr
    );
}

#[test]
#[ignore = "needs guests/build wasmtime"]
fn a_host_call_that_has_no_import_s_name_has_its_native_one() {
    let sandbox = Sandbox::with("module.txt", COMMAND);
    let (profile, _) = record(&sandbox, &[], &wasmtime("run module.txt"));
    let stacks = profile
        .samples()
        .map(|it| (profile.stack_names(it.stack), it.values[0]));
    let is_native = |names: &[&str]| matches!(names, ["main", "draw", native] if native.contains("wasmtime_wasi"));
    let native: i64 = stacks.filter(|it| is_native(&it.0)).map(|it| it.1).sum();
    assert!(
        native > 20 && native * 10 > under(&profile, 0, &["draw"]) * 8,
        "{native}"
    );
}

#[test]
#[ignore = "needs guests/build wasmtime"]
fn what_the_host_leaves_out_is_said() {
    let sandbox = Sandbox::with("module.wat", COMMAND);
    let (profile, finished) = record(&sandbox, &[], &wasmtime("run -D symbols=n module.wat"));
    assert!(
        finished.stderr.contains("it has no symbols"),
        "{}",
        finished.stderr
    );
    assert!(under(&profile, 0, &["[unnamed code]"]) > 100);

    let (profile, finished) = record(&sandbox, &[], &wasmtime("run -D address-map=n module.wat"));
    assert!(
        finished.stderr.contains("makes no address map"),
        "{}",
        finished.stderr
    );
    assert!(under(&profile, 0, &["main", "spin"]) > 100);

    let (_, finished) = record(&sandbox, &[], &["true".to_owned()]);
    assert!(finished.stderr.contains("no code of Wasmtime's was found"));
}

#[test]
#[ignore = "needs guests/build hosts plugins"]
fn extism_s_own_host_gives_a_plugin_s_lines() {
    let sandbox = Sandbox::with("input.txt", "some text ".repeat(50_000));
    let command = [
        built("hosts/extism/bin/python"),
        in_repository("guests/hosts/extism_host.py"),
        built("plugin-extism.wasm"),
        "count".to_owned(),
        "input.txt".to_owned(),
    ];
    let (profile, _) = record(&sandbox, &[], &command);
    assert!(under(&profile, 0, &["plugin_extism::count_in"]) > 200);
    assert!(
        lines(&profile, "plugin_extism::count_in").contains(&("plugin-extism.rs".to_owned(), 7))
    );
    assert_whole(&profile);
}

#[test]
#[ignore = "needs guests/build languages"]
fn a_go_guest_is_said_to_show_its_wasm_stacks() {
    let sandbox = Sandbox::with("primes", std::fs::read(built("primes-go.wasm")).unwrap());
    for words in [
        "$0 run -e none primes",
        "$0 run -e none - <primes",
        "cat primes | (cd / && $0 run -e none -)",
    ] {
        let command = ["sh", "-c", words, env!("CARGO_BIN_EXE_wasmheat")].map(str::to_owned);
        let (_, finished) = record(&sandbox, &[], &command);
        assert!(
            finished.stderr.contains("is a go guest"),
            "{}",
            finished.stderr
        );
    }
}
