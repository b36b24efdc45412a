//! `wasmheat compare`

use serde_json::{Value, json};

use crate::support::{Sandbox, as_component};

/// Counts down from `turns` at 5 fuel each, prints what `fill` has put at 16, and runs `ending`.
fn command(turns: u32, fill: &str, ending: &str) -> String {
    format!(
        r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $arguments (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\0c\00\00\00") (data (i32.const 16) "first\nhello\n")
  (func $count (export "count") (param i32) (result i32)
    (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))) (i32.const {turns}))
  (func (export "_start")
    (drop (call $count (i32.const {turns}))) {fill}
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))) {ending}))"#
    )
}

fn two(a: String, b: String) -> Sandbox {
    Sandbox::with("a.wat", a).and("longer-b.wat", b)
}

fn words(options: &str) -> Vec<&str> {
    ["compare", "a.wat", "longer-b.wat"]
        .into_iter()
        .chain(options.split(' '))
        .collect()
}

fn result(sandbox: &Sandbox, options: &str) -> Value {
    serde_json::from_str(&sandbox.succeed(&words(&format!("--json {options}"))).stdout).unwrap()
}

#[test]
fn a_quarter_of_the_work_is_faster_and_the_same_work_shows_no_difference() {
    let sandbox = two(command(8_000_000, "", ""), command(2_000_000, "", ""))
        .and("slow.wat", command(32_000_000, "", ""));
    let result = result(&sandbox, "slow.wat a.wat --rounds 61");
    let builds = result["builds"].as_array().unwrap();
    let verdicts = Vec::from_iter(
        builds
            .iter()
            .map(|build| build["verdict"].as_str().unwrap()),
    );
    assert_eq!(
        verdicts,
        ["faster", "slower", "no difference shown"],
        "{result}"
    );
    let fuel =
        |build: &Value| build["fuel"].as_i64().unwrap() - result["base"]["fuel"].as_i64().unwrap();
    assert_eq!(
        Vec::from_iter(builds.iter().map(fuel)),
        [-30_000_000, 120_000_000, 0]
    );
    assert_eq!(result["rounds"], json!(61));

    let text = sandbox.succeed(&words("--rounds 30")).stdout;
    for part in [
        "95% interval",
        "the same again, as a control",
        "-75.0%",
        " times as fast as a.wat, in 30 rounds",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_build_that_prints_or_ends_otherwise_fails() {
    let plain = || command(1, "", "");
    let differences = [
        (
            command(1, "(i32.store8 (i32.const 22) (i32.const 106))", ""),
            r#"line 2 of stdout is "jello" for longer-b.wat, and "hello" for a.wat"#,
        ),
        (
            command(
                1,
                "",
                "(drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))",
            ),
            r#"line 1 of stderr is "first" for longer-b.wat, and missing for a.wat"#,
        ),
        (
            command(1, "", "(call $exit (i32.const 3))"),
            "longer-b.wat exits with status 3",
        ),
        (
            command(1, "", "unreachable"),
            "longer-b.wat fails: wasm trap",
        ),
    ];
    for (other, cause) in differences {
        two(plain(), other).fail(&words("--rounds 6"), 1, cause);
    }
    two(plain(), command(1, "", "(call $exit (i32.const 0))")).succeed(&words("--rounds 6"));
    two(command(1, "", "unreachable"), plain()).fail(
        &words("--rounds 6"),
        2,
        "only runs that succeed",
    );
    two(plain(), command(2, "", "")).fail(
        &words("--rounds 6 --invoke count -- 5"),
        1,
        r#"is "2" for"#,
    );
}

#[test]
fn output_that_varies_by_itself_is_named_and_can_be_fixed_or_ignored() {
    let random = || command(1, "(drop (call $random (i32.const 16) (i32.const 12)))", "");
    let sandbox = two(random(), random());
    sandbox.fail(
        &words("--rounds 6"),
        2,
        "a.wat prints something else on each run",
    );
    sandbox.succeed(&words("--rounds 6 --seed 1"));
    sandbox.succeed(&words("--rounds 6 --ignore-output"));
}

#[test]
#[cfg(unix)]
fn each_run_gets_the_same_name_and_the_same_stdin() {
    let named = || {
        command(
            1,
            "(drop (call $arguments (i32.const 64) (i32.const 16)))",
            "",
        )
    };
    two(named(), named()).succeed(&words("--rounds 6"));
    let echo = command(
        1,
        "(drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))",
        "",
    );
    let sandbox = two(
        echo,
        command(1, "(i32.store8 (i32.const 16) (i32.const 70))", ""),
    );
    let status = |text| {
        sandbox
            .shell(&format!(
                "printf {text} | wasmheat compare --rounds 6 *.wat"
            ))
            .status
    };
    assert_eq!([status("F"), status("G")], [Some(0), Some(1)]);
}

#[test]
fn set_up_is_left_out_and_repeats_are_counted() {
    let sandbox = two(command(1, "", ""), command(1, "", ""));
    let result = result(
        &sandbox,
        "--rounds 6 --setup count(1000) --invoke count(10) --repeat 3",
    );
    // Each call has an entry, its turns and a constant.
    assert_eq!(result["base"]["fuel"], json!(3 * (1 + 50 + 1)));
    sandbox.fail(
        &words("--invoke count(1) --repeat 1s"),
        2,
        "--repeat takes a count here",
    );
    sandbox.fail(
        &words("-W fuel=100 --invoke count(1000)"),
        2,
        "all fuel consumed",
    );
    sandbox.fail(&words("--rounds 5"), 2, "--rounds");
    sandbox.fail(&words("missing.wasm"), 2, "missing.wasm");
}

#[test]
fn a_component_can_be_compared_with_its_module() {
    let module = wat::parse_str(command(1000, "", "").replace(
        "(memory (export \"memory\") 1)",
        "(memory (export \"memory\") 1 100)",
    ))
    .unwrap();
    let sandbox = Sandbox::with("a.wasm", &module).and("b.wasm", as_component(&module));
    let text = sandbox
        .succeed(&[
            "compare",
            "--rounds=6",
            "--ignore-output",
            "a.wasm",
            "b.wasm",
        ])
        .stdout;
    assert!(text.contains("b.wasm: "), "{text}");
}

#[test]
fn stderr_counts_only_if_the_first_build_s_never_varies() {
    let to_stderr = "(drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))";
    let printing = |byte: &str| {
        let ending = format!(
            "(drop (call $random (i32.const 64) (i32.const 1))) (i32.store8 (i32.const 16) {byte}) {to_stderr}"
        );
        command(10, "", &ending)
    };
    // As with a rounded time, most runs print the same.
    let seldom = printing("(i32.lt_u (i32.load8_u (i32.const 64)) (i32.const 32))");
    let sandbox = two(seldom.clone(), seldom);
    sandbox.fail(&words("--rounds 200"), 0, "stderr was not compared");
    let sandbox = two(printing("(i32.const 65)"), printing("(i32.const 66)"));
    sandbox.fail(&words("--rounds 6"), 1, "line 1 of stderr is \"Birst\"");
}
