//! A host that depends on `wasmheat-wasmtime` with no features.

use std::process::Command;

use wasmtime::{Config, Engine};

const TEXT: &str = r#"(module
  (func $spin (param i32) (loop $next (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func $run (export "run") (call $spin (i32.const 1000000000))))"#;

fn cargo(command: &str, arguments: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([command, "--locked", "--package", "wasmheat-wasmtime"]);
    let output = cargo.args(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "builds Wasmtime again"]
fn it_has_no_compiler_and_no_hooks_and_samples_precompiled_code() {
    let tree = cargo(
        "tree",
        &["--edges=normal", "--format={p} {f}", "--prefix=none"],
    );
    let wasmtime = tree
        .lines()
        .find(|it| it.starts_with("wasmtime v"))
        .unwrap();
    let features = " once_cell,runtime,std,wasmtime-jit-icache-coherence";
    assert!(wasmtime.ends_with(features), "{wasmtime}");
    assert!(!tree.contains("cranelift-codegen"), "{tree}");

    let folder = tempfile::tempdir().unwrap();
    let paths = ["app.wasm", "app.cwasm"].map(|name| folder.path().join(name));
    let (wasm, mut config) = (wat::parse_str(TEXT).unwrap(), Config::new());
    // An engine refuses code that was compiled with features that it lacks.
    config.gc_support(false).wasm_exceptions(false);
    config.wasm_threads(false).wasm_component_model(false);
    config.concurrency_support(false);
    let compiled = Engine::new(&config).unwrap().precompile_module(&wasm);
    std::fs::write(&paths[0], wasm).unwrap();
    std::fs::write(&paths[1], compiled.unwrap()).unwrap();

    let [wasm, cwasm] = paths.each_ref().map(|path| path.to_str().unwrap());
    let stacks = cargo("run", &["--example=precompiled", wasm, cwasm, "run"]);
    assert!(stacks.contains("run;spin "), "{stacks}");
}
