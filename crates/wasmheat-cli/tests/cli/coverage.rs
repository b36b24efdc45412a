//! `-e coverage`, and its views.

use std::collections::BTreeMap;

use crate::support::{Sandbox, built, finish, in_repository};

const TEXT: &str = r#"(module
  (func $never
    (drop (i32.const 1)))
  (func $main (export "_start") (local $n i32)
    (loop $next
      ;; a comment
      (if (i32.gt_u (local.get $n) (i32.const 100))
        (then
          (call $never)))
      (br_if $next (i32.ne (i32.const 3) (local.tee $n (i32.add (local.get $n) (i32.const 1))))))))
"#;

fn record(options: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::with("app.wat", TEXT);
    let finished = sandbox.succeed(&[&["run", "-e", "coverage"], options, &["app.wat"]].concat());
    (sandbox, finished.stderr)
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}

fn words(text: &str) -> Vec<String> {
    let lines = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    lines.collect()
}

#[test]
fn the_table_has_each_file_and_the_lines_that_never_ran() {
    let (sandbox, summary) = record(&[]);
    let row = "3/6 50.0% 1/2 50.0% 3/4 75.0% app.wat 2-3, 9".to_owned();
    assert!(words(&summary).contains(&row), "{summary}");
    let again = sandbox.succeed(&["top", "--by", "file"]).stdout;
    assert!(words(&again).contains(&row), "{again}");
}

#[test]
fn runs_add_up_in_a_tracefile() {
    let (sandbox, _) = record(&["-o", "one.pb.gz"]);
    sandbox.succeed(&["merge", "one.pb.gz", "one.pb.gz", "-o", "all.lcov"]);
    let text = read(&sandbox, "all.lcov");
    let (file, rest) = text.split_once('\n').unwrap();
    assert!(
        file.starts_with("SF:") && file.ends_with("app.wat"),
        "{file}"
    );
    assert_eq!(
        rest.replace('\n', " "),
        "FN:2,never FN:4,main FNDA:0,never FNDA:2,main FNF:2 FNH:1 \
         BRDA:7,0,0,0 BRDA:7,0,1,6 BRDA:10,0,0,2 BRDA:10,0,1,4 BRF:4 BRH:3 \
         DA:2,0 DA:3,0 DA:4,2 DA:7,6 DA:9,0 DA:10,6 LF:6 LH:3 end_of_record "
    );
}

#[test]
fn a_listing_tells_a_line_that_never_ran_from_one_with_no_code() {
    let (sandbox, _) = record(&[]);
    let listing = sandbox.succeed(&["annotate"]).stdout;
    for row in [
        "6 ;; a comment",
        "0 9 (call $never)))",
        "1 4 (func $main",
        "never ran",
        "0 3 (drop",
    ] {
        assert!(
            words(&listing).iter().any(|it| it.starts_with(row)),
            "no `{row}` in\n{listing}"
        );
    }
}

#[test]
fn a_hidden_function_adds_nothing_to_the_lines_of_others() {
    let (sandbox, _) = record(&[]);
    sandbox.succeed(&["convert", "--skip", "main", "-o", "rest.lcov"]);
    let text = read(&sandbox, "rest.lcov");
    assert!(
        text.ends_with("DA:2,0\nDA:3,0\nLF:2\nLH:0\nend_of_record\n"),
        "{text}"
    );
}

#[test]
fn a_name_cannot_forge_a_record() {
    let text = r#"(module (func $"a,b\nDA:1,9" (export "_start") (drop (i32.const 1))))"#;
    let sandbox = Sandbox::with("app.wat", text);
    sandbox.succeed(&["run", "-e", "coverage", "-o", "app.lcov", "app.wat"]);
    let text = read(&sandbox, "app.lcov");
    assert!(text.contains("\nFN:1,a;b\\nDA:1;9\n"), "{text}");
}

#[test]
fn a_module_without_lines_has_its_functions_and_a_warning() {
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(TEXT).unwrap());
    let summary = sandbox
        .succeed(&["run", "-e", "coverage", "app.wasm"])
        .stderr;
    assert!(
        words(&summary).contains(&"- 1/2 50.0% - [no file]".to_owned()),
        "{summary}"
    );
    assert!(summary.contains("app.wasm has no lines"), "{summary}");
    sandbox.fail(&["convert", "-o", "app.lcov"], 1, "lcov needs lines");
}

#[test]
fn each_function_without_a_name_counts() {
    let text = r#"(module (func (export "_start") (call 1)) (func) (func) (func))"#;
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(text).unwrap());
    let said = sandbox
        .succeed(&["run", "-e", "coverage", "app.wasm"])
        .stderr;
    assert!(said.contains(" 2/4 "), "{said}");
}

#[test]
fn namesakes_without_lines_in_two_modules_are_two_functions() {
    let module = |calls: &str| {
        let text = format!(r#"(module (func $a) (func $b) (func (export "_start") {calls}))"#);
        wat::parse_str(text).unwrap()
    };
    let sandbox = Sandbox::with("a.wasm", module("call $a")).and("b.wasm", module("call $b"));
    for name in ["a", "b"] {
        let (output, module) = (format!("{name}.pb.gz"), format!("{name}.wasm"));
        sandbox.succeed(&["run", "-e", "coverage", "-o", &output, &module]);
    }
    sandbox.succeed(&["merge", "a.pb.gz", "b.pb.gz", "-o", "wasmheat.pb.gz"]);
    let table = sandbox.succeed(&["top", "--by", "file"]).stdout;
    assert!(table.contains(" 4/6 "), "{table}");
}

#[test]
fn asyncify_gets_a_warning() {
    let text = r#"(module (func (export "_start")) (func (export "asyncify_start_unwind")))"#;
    let said = Sandbox::with("app.wat", text).succeed(&["run", "-e", "coverage", "app.wat"]);
    assert!(
        said.stderr.contains("built with Asyncify"),
        "{}",
        said.stderr
    );
}

#[test]
fn what_cannot_go_with_coverage_is_refused() {
    let (sandbox, _) = record(&[]);
    sandbox.fail(
        &["run", "-o", "app.lcov", "app.wat"],
        1,
        "needs --event coverage",
    );
    sandbox.fail(
        &["run", "-e", "coverage", "--listen", "0", "app.wat"],
        1,
        "--listen",
    );
    sandbox.succeed(&["run", "-e", "fuel", "app.wat"]);
    sandbox.fail(&["convert", "-o", "app.lcov"], 1, "from --event coverage");
}

/// A tracefile's counts of each line, each function, and the arms on each line in any order.
#[derive(Debug, Default)]
struct Tracefile {
    lines: BTreeMap<usize, u64>,
    functions: BTreeMap<String, u64>,
    arms: BTreeMap<usize, Vec<u64>>,
}

impl Tracefile {
    fn parse(text: &str) -> Self {
        let mut file = Self::default();
        for (kind, fields) in text.lines().filter_map(|line| line.split_once(':')) {
            match (kind, &Vec::from_iter(fields.split(','))[..]) {
                ("DA", [line, runs]) => {
                    _ = file
                        .lines
                        .insert(line.parse().unwrap(), runs.parse().unwrap())
                }
                ("FNDA", [calls, name]) => {
                    let name = name.rsplit(':').next().unwrap();
                    file.functions
                        .insert(name.to_owned(), calls.parse().unwrap());
                }
                ("BRDA", [line, _, _, taken]) => {
                    let arms = file.arms.entry(line.parse().unwrap()).or_default();
                    arms.push(taken.parse().unwrap_or(0));
                    arms.sort_unstable();
                }
                _ => {}
            }
        }
        file
    }
}

#[test]
#[ignore = "needs guests/build coverage"]
fn it_agrees_with_clang_s_own_coverage_of_a_native_build() {
    let source = std::fs::read_to_string(in_repository("guests/coverage/tokens.c")).unwrap();
    let source = |line: usize| source.lines().nth(line - 1).unwrap().trim();
    let (native, wasm) = (built("coverage-native"), built("coverage.wasm"));
    for input in [
        &["12345 + ab_c * 7"][..],
        &["\"ab\" ** 1, 2", "? ~ 90210"],
        &[],
    ] {
        let sandbox = Sandbox::new();
        let run = |program: &str, arguments: &[&str]| {
            let finished = finish(&mut sandbox.program(program, arguments));
            assert_eq!(finished.status, Some(0), "{program}: {}", finished.stderr);
            finished.stdout
        };
        let output = run(&native, input);
        run(
            "llvm-profdata-19",
            &["merge", "default.profraw", "-o", "profile"],
        );
        let theirs = run(
            "llvm-cov-19",
            &["export", "-format=lcov", "-instr-profile=profile", &native],
        );
        let options = ["run", "-e", "coverage", "-o", "app.lcov", &wasm];
        assert_eq!(sandbox.succeed(&[&options, input].concat()).stdout, output);
        let [ours, mut theirs] =
            [read(&sandbox, "app.lcov"), theirs].map(|it| Tracefile::parse(&it));

        assert_eq!(ours.functions, theirs.functions);
        // Clang also counts the lines that only shape the program, and have no instruction.
        let is_statement =
            |line: &usize| source(*line).ends_with(';') || source(*line).contains('(');
        let has_code = |line: &usize| {
            let is_declaration =
                source(*line).starts_with("__attr") || source(*line) == "char *end;";
            !is_declaration && source(line - 1) != "default:"
        };
        for (line, runs) in theirs
            .lines
            .iter()
            .filter(|it| is_statement(it.0) && has_code(it.0))
        {
            assert_eq!(
                ours.lines.get(line),
                Some(runs),
                "{line}: {}",
                source(*line)
            );
        }
        // It puts each arm of a switch on its label, as a branch of its own.
        let is_label = |line: &usize| source(*line).ends_with(':');
        let labels = Vec::from_iter(theirs.arms.extract_if(.., |line, _| is_label(line)));
        let mut arms = ours.arms;
        let (switch, cases) = arms
            .extract_if(.., |line, _| source(*line).starts_with("switch"))
            .next()
            .unwrap();
        assert_eq!(arms, theirs.arms);
        assert_eq!(
            (cases.len(), cases.iter().sum()),
            (labels.len(), ours.lines[&switch])
        );
        for (line, taken_or_not) in labels {
            assert!(
                taken_or_not.iter().any(|it| cases.contains(it)),
                "{line}: {cases:?}"
            );
        }

        let pages = run("genhtml", &["--branch-coverage", "app.lcov", "-o", "pages"]);
        let hit = ours.lines.values().filter(|runs| **runs > 0).count();
        assert!(
            pages.contains(&format!("({hit} of {} lines)", ours.lines.len())),
            "{pages}"
        );
    }
}

#[test]
#[ignore = "needs guests/build coverage"]
fn it_agrees_with_go_s_own_coverage_of_a_native_build() {
    let record = |module: &str| {
        let sandbox = Sandbox::new();
        let options = [
            "run",
            "-e",
            "coverage",
            "--my-code",
            "main.*",
            "-o",
            "app.lcov",
        ];
        let said = sandbox
            .succeed(&[&options[..], &[&built(module)]].concat())
            .stderr;
        assert!(said.contains("so other lines are not listed"), "{said}");
        Tracefile::parse(&read(&sandbox, "app.lcov"))
    };
    // A block is `FILE:LINE.COLUMN,LINE.COLUMN STATEMENTS COUNT`.
    let theirs = std::fs::read_to_string(built("coverage-go.txt")).unwrap();
    let blocks = Vec::from_iter(theirs.lines().skip(1).map(|block| {
        let numbers = block.rsplit(':').next().unwrap().split(['.', ',', ' ']);
        let numbers = Vec::from_iter(numbers.map(|it| it.parse::<usize>().unwrap()));
        (numbers[0]..=numbers[2], numbers[5] as u64)
    }));
    let ours = record("coverage-go.wasm");
    let mut compared = 0;
    for (line, runs) in &ours.lines {
        // The head of a loop or a branch lies in two blocks.
        if let [(_, count)] = Vec::from_iter(blocks.iter().filter(|it| it.0.contains(line)))[..] {
            assert_eq!(runs, count, "line {line}");
            compared += 1;
        }
    }
    assert!(compared >= 16, "{ours:?}");
    // The `if n < 0`, and no check after a call or dispatch at a function's start.
    assert_eq!(
        (&ours.arms[&38], ours.arms.get(&19), ours.arms.get(&33)),
        (&vec![0, 10], None, None)
    );

    let calls = [
        ("depth", 4510),
        ("produce", 1),
        ("never", 0),
        ("halve", 10),
        ("main", 1),
    ];
    for file in [ours, record("coverage-go-optimized.wasm")] {
        for (name, count) in calls {
            assert_eq!(
                file.functions.get(&format!("main.{name}")),
                Some(&count),
                "{name}: {file:?}"
            );
        }
    }
}
