//! `convert`, `view` and `annotate`. `.ci/check-reports` opens what they write in a browser.

use serde_json::Value;
use wasmheat::Profile;

use crate::support::{Sandbox, as_component, case, finish};

/// All of its time goes to one division, on line 4.
const DIVIDE: &str = r#"(module
  (func $divide (param $left i64) (result i64) (local $x i64)
    (loop $next
      (local.set $x (i64.div_u (i64.xor (local.get $x) (i64.const -7)) (local.get $left)))
      (br_if $next (i64.ne (local.tee $left (i64.sub (local.get $left) (i64.const 1))) (i64.const 0))))
    (local.get $x))
  (memory (export "memory") 1)
  (func $main (export "_start") (drop (call $divide (i64.const 30000000)))))"#;

/// The self column of the rows that have `text`, added up.
pub fn share_of(listing: &str, text: &str) -> f64 {
    let rows = listing.lines().filter(|row| row.contains(text));
    let shares = rows.filter_map(|row| row.get(..7)?.trim().strip_suffix('%')?.parse::<f64>().ok());
    shares.sum()
}

#[test]
fn convert_writes_each_format_that_an_ending_names() {
    let sandbox = Sandbox::with("in.txt", "\u{feff}main;a b 3\r\n\r\nmain;c 1\r\n");
    let outputs = [
        ("o.html", "<!DOCTYPE html>"),
        ("o.svg", "<?xml"),
        ("o.speedscope.json", "{\"$schema\""),
        ("o.json", "{\"meta\""),
        ("o.callgrind", "# callgrind format"),
        ("o.folded", "main;a b 3\nmain;c 1\n"),
    ];
    let options = outputs.iter().flat_map(|(name, _)| ["-o", name]);
    sandbox.succeed(&Vec::from_iter(
        ["convert", "in.txt"].into_iter().chain(options),
    ));
    for (name, start) in outputs {
        assert!(
            std::fs::read_to_string(sandbox.path(name))
                .unwrap()
                .starts_with(start),
            "{name}"
        );
    }
    sandbox.succeed(&["convert", "in.txt", "--ignore", "^c$", "-o", "o.pprof"]);
    assert_eq!(Profile::open(sandbox.path("o.pprof")).unwrap().total(0), 3);

    sandbox.fail(&["convert", "in.txt", "-o", "o.png"], 1, ".speedscope.json");
    sandbox.fail(&["convert", "o.folded", "-o", "o.folded"], 1, "is an input");
    sandbox.fail(&["convert", "in.txt", "-o", "o.data"], 1, "--engine pulley");
    assert!(!sandbox.path("o.data").exists());
}

#[test]
fn top_filters_and_says_what_is_left() {
    let sandbox = Sandbox::with("in.txt", "main;parse;lex 5\nmain;parse 2\nmain;draw 3\n");
    let finished = sandbox.succeed(&[
        "top", "in.txt", "--focus", "^par", "--ignore", "lex", "--json",
    ]);
    let table: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(
        (&table["total"], &table["rows"][0]["function"]),
        (&2.into(), &"parse".into())
    );
    assert!(
        finished.stderr.contains("2 of 10 samples"),
        "{}",
        finished.stderr
    );
    assert!(
        sandbox
            .succeed(&["top", "in.txt", "--tree"])
            .stdout
            .contains("%      lex\n")
    );
    sandbox.fail(&["top", "in.txt", "--focus", "("], 2, "unclosed group");
}

#[cfg(unix)]
#[test]
fn view_hands_a_private_report_to_the_browser() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox =
        Sandbox::with("in.txt", "a 1\n").and("browser", "#!/bin/sh\necho \"$1\" >opened\n");
    std::fs::set_permissions(sandbox.path("browser"), PermissionsExt::from_mode(0o755)).unwrap();
    let view = |profile: &str, browser: &str| {
        let mut command = sandbox.command(&["view", profile]);
        finish(
            command
                .env("BROWSER", sandbox.path(browser))
                .env("TMPDIR", sandbox.path("")),
        )
    };
    let finished = view("in.txt", "browser");
    assert_eq!((finished.status, finished.stderr.as_str()), (Some(0), ""));
    let is_opened = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        std::fs::read_to_string(sandbox.path("opened")).is_ok_and(|path| path == finished.stdout)
    };
    assert!((0..3000).any(is_opened));
    let report = finished.stdout.trim_end();
    assert_eq!(
        std::fs::metadata(report).unwrap().permissions().mode() & 0o077,
        0
    );

    let again = view(report, "missing");
    assert_eq!(again.stdout, finished.stdout);
    assert!(
        again.stderr.contains("cannot open a browser"),
        "{}",
        again.stderr
    );
}

#[test]
fn annotate_finds_the_hot_line_and_its_instructions() {
    let sandbox = Sandbox::with("app.wat", DIVIDE);
    sandbox.succeed(&["run", "-q", "app.wat"]);
    let listing = |language| {
        let arguments = ["annotate", "wasmheat.pb.gz", "divide", "--show", language];
        sandbox.succeed(&arguments).stdout
    };
    // A timer's interrupt is taken after the slow instruction, which is on one of these two lines.
    let source = listing("source");
    assert!(
        share_of(&source, "i64.div_u") + share_of(&source, "br_if $next") > 80.0,
        "{source}"
    );
    for language in ["wasm", "machine"] {
        let listing = listing(language);
        assert!(
            (share_of(&listing, "") - share_of(&source, "")).abs() < 0.2,
            "{listing}"
        );
        assert!(
            listing.contains("; app.wat:4  (local.set $x") && listing.contains("div"),
            "{listing}"
        );
    }
    let caller = sandbox
        .succeed(&["annotate", "wasmheat.pb.gz", "main", "--show", "wasm"])
        .stdout;
    let call = caller
        .lines()
        .find(|row| row.ends_with(" call $divide"))
        .unwrap();
    assert!(share_of(&call[8..], "") > 80.0, "{caller}");
    sandbox.fail(
        &["annotate", "wasmheat.pb.gz", "nothing"],
        1,
        "no function with `nothing`",
    );

    std::fs::rename(sandbox.path("app.wat"), sandbox.path("moved.wat")).unwrap();
    assert!(
        sandbox
            .succeed(&["annotate"])
            .stderr
            .contains("app.wat was not found")
    );
    std::fs::write(sandbox.path("app.wat"), DIVIDE.replace("div_u", "rem_u")).unwrap();
    assert!(
        sandbox
            .succeed(&["annotate"])
            .stderr
            .contains("has changed since the recording, so its wasm")
    );
}

#[test]
fn exact_profiles_and_components_are_annotated_too() {
    let module = wat::parse_str(DIVIDE.replace("30000000", "1000")).unwrap();
    let sandbox = Sandbox::with("app.wasm", as_component(&module));
    sandbox.succeed(&["run", "-q", "-e", "fuel", "-o", "fuel.pprof", "app.wasm"]);
    for (language, instruction) in [("wasm", "i64.div_u"), ("machine", "div")] {
        let finished = sandbox.succeed(&["annotate", "fuel.pprof", "divide", "--show", language]);
        assert!(finished.stdout.contains(instruction) && share_of(&finished.stdout, "") > 95.0);
        assert!(finished.stderr.contains("stretch of instructions"));
        assert_eq!(
            finished.stderr.contains("compiled anew"),
            language == "machine"
        );
    }
    sandbox.fail(&["annotate", "fuel.pprof", "--opcodes"], 1, "--event cpu");
}

#[test]
fn a_pipe_gets_colour_only_when_asked() {
    let (sandbox, data) = (Sandbox::new(), case("fib31-pulley.data"));
    assert!(
        !sandbox
            .succeed(&["annotate", &data])
            .stdout
            .contains('\x1b')
    );
    assert!(
        sandbox
            .succeed(&["annotate", &data, "--color", "always"])
            .stdout
            .contains("\x1b[1;31m")
    );
}

/// `objdump` must see an instruction wherever we do, unless a table has thrown it off.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
#[ignore = "needs guests/build"]
fn a_real_program_is_disassembled_as_objdump_does_it() {
    use std::collections::BTreeSet;
    use std::process::Command;

    use crate::support::{built, in_repository};

    let (sandbox, scripts) = (Sandbox::new(), in_repository("guests/scripts"));
    let mount = format!("{scripts}::/scripts");
    sandbox.succeed(&[
        "run",
        "-q",
        "--dir",
        &mount,
        &built("lua.wasm"),
        "/scripts/workload.lua",
        "100",
    ]);
    let profile = sandbox.profile();
    let (id, code) = profile
        .codes()
        .find(|(_, code)| code.name == "luaV_execute")
        .unwrap();
    let arguments = [
        "annotate",
        "wasmheat.pb.gz",
        "luaV_execute",
        "--show",
        "machine",
        "--threshold",
        "0",
    ];
    let listing = sandbox.succeed(&arguments).stdout;
    let rows = Vec::from_iter(listing.lines().filter_map(|row| {
        let (offset, text) = row.get(15..)?.trim_start().split_once("  ")?;
        Some((usize::from_str_radix(offset, 16).ok()?, text))
    }));

    let mut bytes = code.bytes.clone();
    let ends = rows
        .iter()
        .skip(1)
        .map(|(offset, _)| *offset)
        .chain([bytes.len()]);
    let mut ours = BTreeSet::new();
    for (&(start, text), end) in rows.iter().zip(ends) {
        if text.starts_with('.') {
            bytes[start..end].fill(0x90);
            ours.extend(start..end);
        }
        ours.insert(start);
    }
    std::fs::write(sandbox.path("code"), bytes).unwrap();
    let options = [
        "-D",
        "-b",
        "binary",
        "-m",
        "i386:x86-64",
        "--no-show-raw-insn",
    ];
    let dump = finish(
        Command::new("objdump")
            .args(options)
            .arg(sandbox.path("code")),
    )
    .stdout;
    let theirs = dump
        .lines()
        .filter_map(|row| usize::from_str_radix(row.split_once(":\t")?.0.trim(), 16).ok());
    assert!(
        rows.iter()
            .filter(|(_, text)| text.starts_with(".case"))
            .count()
            > 50
    );
    assert!(ours.iter().copied().eq(theirs) && !dump.contains("(bad)"));

    // The processor has the last word: it only ever stops at an instruction.
    let sampled = profile
        .locations()
        .filter_map(|(_, location)| location.machine);
    for (_, offset) in sampled.filter(|(code, _)| *code == id) {
        let row = rows.iter().find(|(start, _)| *start == offset as usize);
        assert!(
            row.is_some_and(|(_, text)| !text.starts_with('.')),
            "{offset:x}"
        );
    }
}
