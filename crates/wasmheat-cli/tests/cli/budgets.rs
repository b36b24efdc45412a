//! `wasmheat check`, and what a fuel run says of its own steadiness.

use crate::support::{Sandbox, in_repository};

/// Each turn of a loop burns 5, and each entry 1.
const APP: &str = r#"(module (memory 1)
  (func $malloc (param i32) (result i32) (i32.const 16))
  (func $free (param i32))
  (func $spin (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func $"<app::Parser<u8>>::parse" (call $spin (i32.const 100000)))
  (func $main (export "_start") (drop (call $malloc (i32.const 2048)))
    (call $"<app::Parser<u8>>::parse") (call $"<app::Parser<u8>>::parse") (call $spin (i32.const 1000))))"#;

fn recorded(event: &str) -> Sandbox {
    let sandbox = Sandbox::with("app.wat", APP);
    sandbox.succeed(&["run", "-q", "-e", event, "app.wat"]);
    sandbox
}

#[test]
fn a_limit_holds_to_the_unit() {
    let sandbox = recorded("fuel");
    let (total, parse) = (sandbox.profile().total(1), 2 * (3 + 1 + 5 * 100_000));
    for (limit, used) in [
        ("fuel={}", total),
        ("fuel={}@app::Parser::parse", parse),
        ("calls={}@*parse", 2),
    ] {
        let with = |amount: i64| limit.replace("{}", &amount.to_string());
        sandbox.succeed(&["check", "--max", &with(used)]);
        sandbox.fail(
            &["check", "--max", &with(used - 1)],
            1,
            "1 of 1 limit exceeded",
        );
    }
    for (limit, status) in [
        ("1.000008M", 0),
        ("1000.007k", 1),
        ("99.6%", 0),
        ("99.4%", 1),
    ] {
        sandbox.fail(
            &["check", "--max", &format!("fuel={limit}@parse")],
            status,
            "",
        );
    }
    let heap = recorded("heap");
    heap.succeed(&[
        "check",
        "--max",
        "peak_space=2KiB",
        "--max",
        "alloc_objects=1@main",
    ]);
    heap.fail(
        &["check", "--max", "peak_space=2kB"],
        1,
        "1 of 1 limit exceeded",
    );
    heap.fail(
        &["check", "--max", "peak_space=2M"],
        2,
        "write one such as 10MiB",
    );
}

#[test]
fn the_calls_of_an_inlined_function_do_not_pass_as_none() {
    let sandbox = Sandbox::new();
    let module = in_repository("examples/raytrace.wasm");
    sandbox.succeed(&["run", "-q", "-e", "fuel", &module, "8"]);
    sandbox.fail(&["check", "--max", "calls=1G@dot"], 2, "`dot` is inlined");
    sandbox.fail(
        &["check", "--max", "calls=1G@*"],
        0,
        "inlined in some places",
    );
    let table = sandbox.succeed(&["check", "--markdown", "--max", "calls=1G@*"]);
    assert!(
        table.stdout.contains("inlined in some places"),
        "{}",
        table.stdout
    );
    for limit in ["fuel=1G@dot", "calls=1G@nearest_hit"] {
        let said = sandbox.succeed(&["check", "--max", limit]).stderr;
        assert!(!said.contains("inlined"), "{limit}: {said}");
    }
}

#[test]
fn what_cannot_be_checked_never_passes() {
    let sandbox = recorded("fuel");
    let cases: [(&[&str], &str); 8] = [
        (&["--max", "fuel=1G@prase"], "has no function `prase`"),
        (&["--max", "peak_space=1GiB"], "record it with -e heap"),
        (&["--max", "fuel=3ms"], "does not fit"),
        (&["--max", "fuel=1G", "--label", "a=b"], "nothing to hold"),
        (&["--max", "fuel=1G", "--ignore", "."], "nothing to hold"),
        (&["--max", "calls=1", "--keep", "prase"], "nothing to hold"),
        (
            &["--max", "fuel=1G", "gone.pb.gz"],
            "cannot read gone.pb.gz",
        ),
        (&[], "--max"),
    ];
    for (options, cause) in cases {
        sandbox.fail(&[&["check"], options].concat(), 2, cause);
    }
}

#[test]
fn a_file_has_limits_in_its_order_and_errors_with_their_line() {
    let text = "\u{feff}# In CI\r\ncalls = 1_000\r\n\r\n[functions.'Parser::parse']\r\nfuel = \"0.9M\"\r\n";
    let sandbox = recorded("fuel").and("budget.toml", text);
    let finished = sandbox.run(&["check", "--budget", "budget.toml"]);
    let expected = "     used    limit       %  over by  type   function
        7    1,000    0.7%           calls
1,000,008  900,000  111.1%  100,008  fuel   Parser::parse
";
    assert_eq!((finished.status, &*finished.stdout), (Some(1), expected));
    let table = sandbox
        .run(&["check", "--budget", "budget.toml", "--markdown"])
        .stdout;
    assert!(
        table.starts_with("**Budget: 1 of 2 limits exceeded**\n\n| used |"),
        "{table}"
    );
    assert!(
        table.ends_with("| 111.1% | 100,008 | fuel | `Parser::parse` |\n"),
        "{table}"
    );

    for (text, cause) in [
        ("calls = 9\nfuel = 11M\n", "bad.toml:2: "),
        ("\n\nfuel = \"11Q\"", "bad.toml:3: cannot read the limit"),
        ("fuel = 1\n[function.main]\nfuel = 1", "bad.toml:2: "),
        ("[functions]\nmain = 5", "bad.toml:2: `main` has no table"),
        (
            "fuel = 1e9\n[functions.gone]\nfuel = 1",
            "bad.toml:3: cannot check it",
        ),
        ("fuel = nan", "bad.toml:1: "),
        ("# nothing\n", "has no limits"),
    ] {
        std::fs::write(sandbox.path("bad.toml"), text).unwrap();
        sandbox.fail(&["check", "--budget", "bad.toml"], 2, cause);
    }
}

#[test]
fn a_fuel_run_says_what_was_not_fixed() {
    let text = r#"(module
      (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
      (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "seed") (drop (call $random (i32.const 0) (i32.const 8))))
      (func (export "idle"))
      (func (export "_start") (call 2) (drop (call $clock (i32.const 0) (i64.const 1) (i32.const 0)))))"#;
    let component = crate::support::as_component(&wat::parse_str(text).unwrap());
    let sandbox = Sandbox::with("app.wat", text).and("app.wasm", component);
    let advice = |options: &[&str], module| {
        let said = sandbox
            .succeed(&[&["run", "-q", "-e", "fuel"], options, &[module]].concat())
            .stderr;
        said.split_once("help: add ")
            .map_or(String::new(), |(_, it)| it.trim().to_owned())
    };
    for module in ["app.wat", "app.wasm"] {
        assert_eq!(advice(&[], module), "--fixed-clock --seed 1");
        assert_eq!(advice(&["--seed", "5"], module), "--fixed-clock");
        assert_eq!(advice(&["--seed", "5", "--fixed-clock"], module), "");
    }
    assert_eq!(advice(&["--invoke", "idle"], "app.wat"), "");
    assert_eq!(
        advice(&["--setup", "seed", "--invoke", "idle"], "app.wat"),
        "--seed 1"
    );
    sandbox.fail(&["check", "--max", "fuel=1k"], 0, "has read random bytes");
}
