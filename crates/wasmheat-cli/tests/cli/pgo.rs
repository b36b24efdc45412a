//! `wasmheat pgo`

use serde_json::{Value, json};

use crate::support::{Sandbox, as_component, built, case, finish, in_repository};

/// Prints a line, calls `$step` 2000 times through a table, and ends as `ending` does.
fn command(ending: &str) -> String {
    format!(
        r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\03\00\00\00") (data (i32.const 16) "hi\n")
  (table funcref (elem $step))
  (func $step (param i32) (result i32) (i32.add (local.get 0) (i32.const 1)))
  (func $main (export "_start") (local $i i32)
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    (loop $next
      (local.set $i (call_indirect (param i32) (result i32) (local.get $i) (i32.const 0)))
      (br_if $next (i32.lt_u (local.get $i) (i32.const 2000))))
    {ending}))"#
    )
}

impl Sandbox {
    fn pgo(&self, arguments: &str) -> crate::support::Finished {
        self.succeed(&words(arguments))
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.bytes(name)).unwrap()
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }
}

fn words(arguments: &str) -> Vec<&str> {
    ["pgo"].into_iter().chain(arguments.split(' ')).collect()
}

fn calls(count: u64) -> Value {
    json!({"0": {"total_call_count": count, "callee_to_count": {"0": count}}})
}

#[test]
fn two_commands_optimize_and_report_the_source_line() {
    let sandbox = Sandbox::with("app.wat", command(""));
    assert_eq!(
        sandbox.pgo("profile app.wat -o p.json -- -o x").stdout,
        "hi\n"
    );
    let report = sandbox
        .pgo("optimize --profile p.json app.wat -o fast.wasm")
        .stderr;
    assert!(
        report.contains("2000  inlined step\n                in main at app.wat:10\n"),
        "{report}"
    );
    assert!(!report.contains("warning"), "{report}");
    let again = sandbox.pgo("profile fast.wasm -o again.json");
    assert_eq!(
        (
            again.stdout.as_str(),
            sandbox.json("again.json")["call_sites"].take()
        ),
        ("hi\n", json!({}))
    );
}

#[test]
fn the_report_foretells_the_change_in_fuel() {
    let sandbox = Sandbox::with(
        "app.wat",
        command("").replace(
            "call_indirect (param i32) (result i32) (local.get $i) (i32.const 0)",
            "call $step (local.get $i)",
        ),
    );
    sandbox.pgo("profile app.wat -o p.json");
    for goal in ["speed", "fuel"] {
        let report = sandbox
            .pgo(&format!(
                "optimize --for {goal} -p p.json app.wat -o new.wasm"
            ))
            .stderr;
        let table = sandbox
            .succeed(&["compare", "--rounds=6", "--json", "app.wat", "new.wasm"])
            .stdout;
        let table: Value = serde_json::from_str(&table).unwrap();
        let [old, new] =
            [&table["base"], &table["builds"][0]].map(|it| it["fuel"].as_f64().unwrap());
        let line = format!(
            "fuel: about {:+.1}% on the training run",
            100.0 * (new / old - 1.0)
        );
        assert!(new < old && report.contains(&line), "{line}: {report}");
    }
}

#[test]
fn without_a_profile_or_with_a_preloaded_module_it_says_what_is_left_out() {
    let sandbox = Sandbox::with("app.wat", command("")).and("library.wat", "(module)");
    let said = sandbox.pgo("optimize app.wat -o same.wasm").stderr;
    assert!(
        said.contains("nothing was changed") && said.contains("without a profile"),
        "{said}"
    );
    let said = sandbox
        .pgo("profile --preload lib=library.wat app.wat -o p.json")
        .stderr;
    assert!(
        said.contains("library.wat is preloaded, so it is left out"),
        "{said}"
    );
}

#[test]
fn fresh_locals_still_sum_to_2000() {
    let sandbox = Sandbox::with("app.wat", std::fs::read(case("fresh-locals.wat")).unwrap());
    sandbox.pgo("profile --invoke run app.wat -o p.json");
    assert!(
        sandbox
            .pgo("optimize -p p.json app.wat -o fast.wasm")
            .stderr
            .contains("inlined one")
    );
    assert_eq!(
        sandbox
            .succeed(&["run", "--invoke", "run", "fast.wasm"])
            .stdout,
        "2000\n"
    );
}

#[test]
fn each_strategy_profiles_an_original_and_what_instrument_wrote() {
    let sandbox = Sandbox::with("app.wat", command("(call $exit (i32.const 0))"));
    for strategy in [
        "three-globals",
        "host-calls",
        "counters",
        "counters --storage memory",
    ] {
        sandbox.pgo(&format!(
            "instrument -s {strategy} --allow-table-mutation app.wat -o i.wasm"
        ));
        sandbox.pgo("profile --inherit-stdio i.wasm -o a.json");
        sandbox.pgo(&format!(
            "profile -s {} app.wat -o b.json",
            words(strategy)[1]
        ));
        assert_eq!(sandbox.json("a.json"), sandbox.json("b.json"));
        assert_eq!(sandbox.json("a.json")["call_sites"], calls(2000));
    }
    sandbox.fail(
        &words("profile -s host-calls i.wasm"),
        1,
        "another strategy",
    );
    sandbox.fail(
        &words("optimize -p a.json i.wasm -o f.wasm"),
        1,
        "optimize the original",
    );
}

#[test]
fn a_profile_is_written_however_the_guest_ends() {
    let endings = [
        ("(call $exit (i32.const 3))", 3),
        ("unreachable", 134),
        ("(loop (br 0))", 134),
    ];
    for (ending, status) in endings {
        let sandbox = Sandbox::with("app.wat", command(ending));
        let finished = sandbox.run(&words("profile --timeout 2s app.wat -o p.json"));
        assert_eq!(finished.status, Some(status), "{}", finished.stderr);
        assert_eq!(sandbox.json("p.json")["call_sites"], calls(2000));
    }
}

#[test]
#[cfg(unix)]
fn without_a_file_stdout_holds_the_result_alone() {
    let sandbox = Sandbox::with("app.wat", command(""));
    let profile = sandbox.pgo("profile app.wat");
    assert_eq!(profile.stderr, "hi\n");
    let sandbox = sandbox.and("p.json", profile.stdout);
    let merged: Value = serde_json::from_str(&sandbox.pgo("merge p.json p.json").stdout).unwrap();
    assert_eq!(merged["call_sites"], calls(4000));
    sandbox.pgo("optimize -p p.json app.wat -o fast.wasm");
    let piped = sandbox
        .command(&words("optimize -p p.json app.wat"))
        .output()
        .unwrap();
    assert_eq!(piped.stdout, sandbox.bytes("fast.wasm"));
}

#[test]
fn winliner_s_options_reach_the_guest() {
    let text = r#"(module
      (import "wasi_snapshot_preview1" "environ_sizes_get" (func $sizes (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "run") (result i32 i32)
        (drop (call $sizes (i32.const 0) (i32.const 4)))
        (drop (call $folder (i32.const 3) (i32.const 8)))
        (i32.ne (i32.load (i32.const 0)) (i32.const 0)) (i32.load (i32.const 12))))"#;
    let sandbox = Sandbox::with("app.wat", text);
    assert_eq!(
        sandbox.pgo("profile --invoke run app.wat -o p.json").stdout,
        "0\n0\n"
    );
    let with_both =
        sandbox.pgo("profile --invoke run --inherit-env --mapdir /seven7::. app.wat -o p.json");
    assert_eq!(with_both.stdout, "1\n7\n");
}

#[test]
fn feedback_counters_are_read_and_merged() {
    let sandbox = Sandbox::with("app.wat", command(""));
    sandbox.pgo("profile app.wat -o p.json");
    let report = sandbox
        .pgo("optimize -p p.json --emit-feedback-counters app.wat -o fast.wasm")
        .stderr;
    assert!(
        report.contains("counter 0: in main at app.wat:10"),
        "{report}"
    );
    assert!(
        sandbox
            .pgo("counters fast.wasm -o c.json")
            .stderr
            .contains("2000 right (100.0%), 0 wrong")
    );
    sandbox.pgo("counters c.json c.json -o sum.json");
    let sum = json!({"counters": [{"correct": 4000, "incorrect": 0}], "total_correct": 4000, "total_incorrect": 0});
    assert_eq!(sandbox.json("sum.json"), sum);
    sandbox.fail(
        &words("counters app.wat -o none.json"),
        1,
        "no feedback counters",
    );
}

#[test]
fn a_component_is_profiled_and_optimized() {
    let module = wat::parse_str(command("(call $exit (i32.const 0))")).unwrap();
    let sandbox = Sandbox::with("app.wasm", as_component(&module));
    sandbox.pgo("profile app.wasm -o p.json");
    assert!(
        sandbox
            .pgo("optimize -p p.json app.wasm -o fast.wasm")
            .stderr
            .contains("2000  inlined step")
    );
    assert_eq!(sandbox.succeed(&["run", "fast.wasm"]).stdout, "hi\n");
    sandbox.fail(
        &words("instrument app.wasm -o i.wasm"),
        1,
        "use the counters strategy",
    );
}

#[test]
fn an_exported_table_gets_a_line_either_way_and_names_stay_text() {
    let text = command("").replace("(table ", "(table (export \"t\") ");
    let text = text.replace("(func $step ", r#"(func $step (@name "\1b[2J") "#);
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(text).unwrap());
    sandbox.pgo("profile app.wasm -o p.json");
    let report = sandbox
        .pgo("optimize -p p.json app.wasm -o fast.wasm")
        .stderr;
    assert!(
        report.contains("2000  the table is exported") && report.contains("--allow-table-exports"),
        "{report}"
    );
    let report = sandbox
        .pgo("optimize -p p.json --allow-table-exports app.wasm -o fast.wasm")
        .stderr;
    assert!(
        report.contains("guards now rely on table 0") && report.contains("[2J"),
        "{report}"
    );
    assert!(!report.contains('\x1b'), "{report}");
}

#[test]
fn bad_input_is_named_and_no_file_is_harmed() {
    let sandbox = Sandbox::with("app.wat", command("")).and("other.wat", command("nop"));
    let sandbox = sandbox
        .and("kept.wasm", "kept")
        .and("bad.json", r#"{"call_sites": 3}"#);
    sandbox.pgo("profile app.wat -o p.json");
    sandbox.pgo("profile other.wat -o other.json");
    let failures = [
        (
            "optimize -p p.json other.wat -o kept.wasm",
            "of another module",
        ),
        (
            "optimize -p bad.json app.wat -o kept.wasm",
            "bad.json is not a JSON profile",
        ),
        (
            "optimize -p none.json app.wat -o kept.wasm",
            "cannot read none.json",
        ),
        (
            "optimize -p p.json bad.json -o kept.wasm",
            "not WebAssembly",
        ),
        (
            "optimize -p p.json app.wat --min-ratio 2 -o kept.wasm",
            "from 0 to 1",
        ),
        ("optimize -p p.json app.wat -o app.wat", "is an input"),
        ("optimize -p p.json app.wat -o p.json", "is an input"),
        ("profile app.wat -o app.wat", "is an input"),
        (
            "profile app.wat -o nowhere/p.json",
            "cannot write nowhere/p.json",
        ),
        (
            "profile -s three-globals --timeout 1 app.wat -o kept.wasm",
            "would lose the counts",
        ),
        ("merge p.json other.json -o kept.wasm", "of another module"),
    ];
    for (arguments, cause) in failures {
        sandbox.fail(&words(arguments), 1, cause);
    }
    assert_eq!(sandbox.bytes("kept.wasm"), b"kept");
    assert_eq!(sandbox.bytes("app.wat"), command("").as_bytes());
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_print_the_same_for_an_input_that_they_were_not_trained_on() {
    let guests = format!("--dir={}::/", in_repository("guests"));
    let programs: [(&str, &[&str], &[&str]); 4] = [
        (
            "lua.wasm",
            &["/scripts/workload.lua", "30"],
            &["/pgo/inputs/routes.lua", "3"],
        ),
        (
            "quickjs.wasm",
            &["/scripts/workload.js", "20"],
            &["/pgo/inputs/routes.js", "3"],
        ),
        ("json.wasm", &["20"], &["3"]),
        ("primes-go.wasm", &[], &[]),
    ];
    for (name, training, other) in programs {
        let (sandbox, module) = (Sandbox::new(), built(name));
        sandbox.succeed(
            &[
                &["pgo", "profile", &guests, "-o", "p.json", &module],
                training,
            ]
            .concat(),
        );
        let report = sandbox.succeed(&[
            "pgo",
            "optimize",
            "-p",
            "p.json",
            &module,
            "-o",
            "fast.wasm",
        ]);
        assert!(
            !report.stderr.contains("nothing was changed"),
            "{}",
            report.stderr
        );
        let [old, new] = [module.as_str(), "fast.wasm"]
            .map(|module| finish(sandbox.command(&["run", &guests, module]).args(other)));
        assert_eq!(
            (new.status, &new.stdout),
            (Some(0), &old.stdout),
            "{name}: {}",
            new.stderr
        );
    }
}
