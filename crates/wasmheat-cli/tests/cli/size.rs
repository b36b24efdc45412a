//! `wasmheat size`, checked against the lengths of files that have been changed by other means.

use std::collections::BTreeMap;

use wasmheat::Profile;

use crate::support::{Sandbox, as_component, built, under};

/// Each function's name, and what its body has beside 7 times its position of `nop`.
const FUNCTIONS: [(&str, &str); 10] = [
    ("first", "(call $helper) (call $shared)"),
    ("second", "(call $shared) (drop (global.get $methods))"),
    ("helper", "(call $ping) (call $leaf)"),
    ("ping", "(call $pong)"),
    ("pong", "(call $ping) (call $leaf)"),
    ("leaf", ""),
    ("shared", ""),
    ("method", ""),
    ("callback", ""),
    ("dead", "(call $leaf)"),
];

fn program() -> Vec<u8> {
    let functions = FUNCTIONS
        .iter()
        .enumerate()
        .map(|(position, (name, code))| {
            format!("(func ${name} {code} {})", "nop ".repeat(7 * position))
        });
    let text = format!(
        r#"(module (memory 1) (data $greeting (i32.const 0) "hello") (data (i32.const 9) "abc")
          (table funcref (elem $callback)) (global $methods funcref (ref.func $method))
          (export "first" (func $first)) (export "second" (func $second))
          (@custom "notes" "0123456789") {})"#,
        String::from_iter(functions)
    );
    wat::parse_str(text).unwrap()
}

/// By wasmparser, with the imports counted.
fn body_lengths(module: &[u8]) -> Vec<i64> {
    let payloads = wasmparser::Parser::new(0).parse_all(module);
    let lengths = payloads.filter_map(|payload| match payload.unwrap() {
        wasmparser::Payload::CodeSectionEntry(body) => Some(body.range().len() as i64),
        _ => None,
    });
    lengths.collect()
}

/// The profile, and the exact figures of the summary.
fn size(file: &[u8], options: &[&str]) -> (Profile, Vec<usize>) {
    let sandbox = Sandbox::with("app.wasm", file);
    let summary = sandbox.succeed(&[&["size", "app.wasm"], options].concat());
    let figures = summary.stderr.lines().filter_map(|line| {
        let (_, figure) = line.strip_suffix(" bytes)")?.rsplit_once('(')?;
        figure.replace(',', "").parse().ok()
    });
    let profile = sandbox.profile();
    assert_eq!(profile.total(0), file.len() as i64);
    (profile, figures.collect())
}

#[test]
fn each_byte_is_in_the_row_that_it_belongs_to() {
    let module = program();
    let (profile, figures) = size(&module, &[]);
    for ((name, _), length) in FUNCTIONS.iter().zip(body_lengths(&module)) {
        assert_eq!(under(&profile, 0, &["[code]", name]), length, "{name}");
    }
    // The id, the length, the name with its length, and the content.
    assert_eq!(under(&profile, 0, &["[section notes]"]), 1 + 1 + 6 + 10);
    // The flags, the offset, the length and the content.
    assert_eq!(under(&profile, 0, &["[data greeting]"]), 1 + 3 + 1 + 5);
    let custom = under(&profile, 0, &["[names]"]) + 18;
    assert_eq!(figures[..2], [module.len(), module.len() - custom as usize]);
}

#[test]
fn components_and_empty_files_add_up_too() {
    let nested = |custom: &str| {
        let text = format!(
            "(component {custom} (component (core module {custom} (func)) (component {custom}))
               (core module) (type (func)) {custom})"
        );
        wat::parse_str(text).unwrap()
    };
    let long = format!(r#"(@custom "notes" "{}")"#, "x".repeat(300));
    assert_eq!(size(&nested(&long), &[]).1[1], nested("").len());
    assert_eq!(size(b"\0asm\x01\0\0\0", &["--retained"]).1[..2], [8, 8]);
    let command = r#"(module (memory (export "memory") 1) (func (export "_start")))"#;
    size(
        &as_component(&wat::parse_str(command).unwrap()),
        &["--retained"],
    );
}

#[test]
fn a_function_retains_what_only_it_leads_to() {
    let module = program();
    let (profile, _) = size(&module, &["--retained"]);
    let names = FUNCTIONS.iter().map(|(name, _)| *name);
    let lengths = BTreeMap::from_iter(names.zip(body_lengths(&module)));
    for (stack, freed) in [
        ("[exported] first", "first helper ping pong leaf"),
        ("first helper", "helper ping pong leaf"),
        ("helper ping", "ping pong"),
        ("helper leaf", "leaf"),
        ("[exported] second", "second method"),
        ("[exported] shared", "shared"),
        ("[unreachable]", "dead"),
    ] {
        let freed = freed.split(' ').map(|name| lengths[name]).sum::<i64>();
        let stack = Vec::from_iter(stack.split(' '));
        assert_eq!(under(&profile, 0, &stack), freed, "{stack:?}");
    }
    assert_eq!(under(&profile, 0, &["[in a table]"]), lengths["callback"]);
}

#[test]
fn a_long_chain_of_retainers_is_cut_and_keeps_its_bytes() {
    let calls = (1..20_000).map(|next| format!("(func (call {next}) (call 19999))"));
    let text = format!(
        r#"(module (export "run" (func 0)) {} (func))"#,
        String::from_iter(calls)
    );
    let module = wat::parse_str(text).unwrap();
    let (profile, _) = size(&module, &["--retained"]);
    let code = body_lengths(&module).iter().sum::<i64>();
    assert_eq!(under(&profile, 0, &["run"]), code);
    assert!(under(&profile, 0, &["[through more functions]"]) > code * 9 / 10);
}

#[test]
fn copies_of_a_generic_can_be_one_row() {
    let text = r#"(module (func (@name "sort<int>(int*)") nop) (func (@name "sort<char>(char*)")) (func (@name "a::drop::<u8>")) (func (@name "a::drop::<u16>.573")))"#;
    let (profile, _) = size(&wat::parse_str(text).unwrap(), &["--group-generics"]);
    assert_eq!(under(&profile, 0, &["sort"]), 3 + 2);
    assert_eq!(under(&profile, 0, &["a::drop"]), 2 + 2);
}

#[test]
fn coverage_shows_the_bytes_that_never_ran() {
    let text = r#"(module
      (func (export "_start")
        (if (i32.const 0) (then
          (drop (i64.const 0x1000000))
          (call $unused))))
      (func $unused
        (drop (f64.const 1))))"#;
    let sandbox = Sandbox::with("app.wat", text).and("other.wat", "(module (func))");
    sandbox.succeed(&["run", "-e", "coverage", "-o", "ran.pb.gz", "app.wat"]);
    let summary = sandbox.succeed(&["size", "--coverage", "ran.pb.gz", "app.wat"]);
    assert!(summary.stderr.contains("never_ran: "), "{}", summary.stderr);
    let profile = sandbox.profile();
    assert_eq!(under(&profile, 1, &["unused"]), 1 + 9 + 1 + 1);
    // The two lines, of which the second also has two of `end`.
    assert_eq!(profile.total(1) - 12, (5 + 1) + (2 + 2));

    let other = ["size", "--coverage", "ran.pb.gz", "other.wat"];
    sandbox.fail(&other, 1, "the coverage was not recorded from other.wat");
    let no_coverage = [
        "size",
        "--coverage",
        "wasmheat.pb.gz",
        "-o",
        "a.pb.gz",
        "app.wat",
    ];
    sandbox.fail(&no_coverage, 1, "not one of coverage");
}

#[test]
fn the_other_commands_take_a_size() {
    let grown = format!("(module (func $work {}))", "nop ".repeat(200));
    let [small, large] = ["(module (func $work))", &grown].map(|it| wat::parse_str(it).unwrap());
    let sandbox = Sandbox::with("small.wasm", small).and("large.wasm", large);
    sandbox.succeed(&["size", "small.wasm", "-o", "small.pb.gz"]);
    sandbox.succeed(&[
        "size",
        "large.wasm",
        "-o",
        "large.pb.gz",
        "-o",
        "large.html",
    ]);
    let diff = sandbox.run(&["diff", "--fail-above", "10%", "small.pb.gz", "large.pb.gz"]);
    assert_eq!(diff.status, Some(1), "{}", diff.stderr);
    assert!(diff.stdout.contains("+200 B"), "{}", diff.stdout);
    sandbox.succeed(&[
        "check",
        "large.pb.gz",
        "--max",
        "size=202@work",
        "--max",
        "size=0@[DWARF]",
    ]);
    let check = sandbox.run(&["check", "large.pb.gz", "--max", "size=201@[code]"]);
    assert_eq!(check.status, Some(1), "{}", check.stderr);
    sandbox.fail(&["size", "large.pb.gz"], 1, "it is compressed");
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_add_up_and_strip_as_llvm_strips_them() {
    for program in ["planted-rust", "planted-cpp", "planted-go", "primes-as"] {
        let module = std::fs::read(built(&format!("{program}.wasm"))).unwrap();
        let (profile, figures) = size(&module, &["--retained"]);
        let bodies =
            under(&profile, 0, &["[code]"]) - under(&profile, 0, &["[lengths of functions]"]);
        assert_eq!(bodies, body_lengths(&module).iter().sum::<i64>());
        // LLVM cannot read Go's modules.
        if program == "planted-go" {
            continue;
        }

        let sandbox = Sandbox::with("app.wasm", &module);
        let strip = [
            "--strip-all",
            "--remove-section=*.*",
            "app.wasm",
            "bare.wasm",
        ];
        assert!(
            sandbox
                .program("llvm-objcopy-19", &strip)
                .status()
                .unwrap()
                .success()
        );
        let bare = std::fs::read(sandbox.path("bare.wasm")).unwrap();
        let gzipped = sandbox
            .program("gzip", &["-c", "bare.wasm"])
            .output()
            .unwrap()
            .stdout;
        assert_eq!(size(&bare, &[]).1[1], figures[1], "{program}");
        let ratio = figures[2] as f64 / gzipped.len() as f64;
        assert!((0.95..1.05).contains(&ratio), "{program}: {ratio}");
    }
}
