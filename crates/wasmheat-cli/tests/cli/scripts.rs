//! JavaScript and Ruby guests, checked against what they say of themselves.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use wasmheat::Profile;

use crate::languages::{frames, printed_stacks};
use crate::support::{Finished, Sandbox, as_component, assert_share, built, in_repository, share};

/// Each way that QuickJS is shipped, in each of its three families of layouts.
const QUICKJS: [&str; 7] = [
    "quickjs",
    "quickjs names",
    "quickjs stripped",
    "quickjs stripped component",
    "quickjs-2026 names",
    "quickjs-2024 library",
    "quickjs-2024 stripped library",
];
const RUBY: &str = "ruby";

fn script(program: &str) -> String {
    let ending = if program.starts_with(RUBY) {
        "rb"
    } else {
        "js"
    };
    std::fs::read_to_string(in_repository(&format!("guests/scripts/known.{ending}"))).unwrap()
}

/// A module that has only the script, and imports the engine and its memory, as Javy's does.
fn user_of_library(source: &str, mode: &str, rounds: u32) -> String {
    let text = format!("{source}\0known.js\0{mode}\0");
    let escaped = String::from_iter(text.bytes().map(|byte| format!("\\{byte:02x}")));
    format!(
        r#"(module (import "engine" "memory" (memory 0))
          (import "engine" "engine_buffer" (func $buffer (result i32)))
          (import "engine" "engine_run" (func $run (param i32 i32 i32) (result i32)))
          (data $text "{escaped}")
          (func (export "_start")
            (memory.init $text (call $buffer) (i32.const 0) (i32.const {}))
            (drop (call $run (i32.add (call $buffer) (i32.const {})) (i32.const {rounds})
              (i32.add (call $buffer) (i32.const {}))))))"#,
        text.len(),
        source.len() + 1,
        source.len() + 10,
    )
}

fn run(program: &str, options: &[&str], mode: &str, rounds: u32) -> (Finished, Profile) {
    let (source, number) = (script(program), rounds.to_string());
    let sandbox = Sandbox::with("known.js", &source).and("known.rb", &source);
    let mut module = built(&format!("{}.wasm", program.split(' ').next().unwrap()));
    for (form, option) in [("names", "--strip-debug"), ("stripped", "--strip-all")] {
        if program.contains(form) {
            let mut strip = sandbox.program("llvm-objcopy-19", &[option, &module, "engine.wasm"]);
            assert!(strip.status().unwrap().success());
            module = "engine.wasm".to_owned();
        }
    }
    if program.contains("component") {
        let component = as_component(&std::fs::read(sandbox.path(&module)).unwrap());
        std::fs::write(sandbox.path(&module), component).unwrap();
    }
    let preload = format!("engine={module}");
    let words = if program.contains("library") {
        std::fs::write(
            sandbox.path("app.wat"),
            user_of_library(&source, mode, rounds),
        )
        .unwrap();
        vec!["--preload", &preload, "app.wat"]
    } else if program.starts_with(RUBY) {
        // Tests that start together would each compile it.
        static COMPILED: OnceLock<()> = OnceLock::new();
        let first = [
            "run",
            "--dir",
            ".",
            &module,
            "--disable-gems",
            "known.rb",
            "split",
            "0",
        ];
        COMPILED.get_or_init(|| drop(sandbox.succeed(&first)));
        vec![&module, "--disable-gems", "known.rb", mode, &number]
    } else {
        vec![&module, "known.js", &number, mode]
    };
    let finished = sandbox.succeed(&[&["run", "--dir", "."], options, &words].concat());
    (finished, sandbox.profile())
}

/// The callers of `witness`, in every sample that was taken beneath it, as the guest would print them.
fn witnessed(profile: &Profile, language: &str) -> BTreeSet<String> {
    let callers = profile.samples().filter_map(|sample| {
        let mut frames = frames(profile, &sample, Some(language));
        let position = frames.iter().rposition(|it| it.0.ends_with("witness"))?;
        let mut callers = frames.split_off(position + 1);
        // Ruby gives a built-in the place of its caller.
        for position in (1..callers.len()).rev().filter(|_| language == RUBY) {
            if callers[position - 1].1 == "<built-in>" {
                (_, callers[position - 1].1, callers[position - 1].2) = callers[position].clone();
            }
        }
        let callers = callers
            .iter()
            .map(|(name, file, line)| match file.as_str() {
                "<built-in>" if language == RUBY => format!("{name} :0"),
                "<built-in>" => format!("{name} native"),
                _ => format!("{name} {file}:{line}"),
            });
        Some(Vec::from_iter(callers).join(";"))
    });
    callers.collect()
}

/// The sum of one sample type on the line that ends with `comment`.
fn on_line(profile: &Profile, program: &str, sample_type: &str, comment: &str) -> i64 {
    let line = script(program)
        .lines()
        .position(|it| it.ends_with(comment))
        .unwrap() as u32
        + 1;
    let is_there = |sample: &wasmheat::profile::Sample<'_>| {
        let mut frames = frames(profile, sample, None).into_iter();
        frames
            .find(|it| it.1.starts_with("known."))
            .is_some_and(|it| it.2 == line)
    };
    let column = profile.sample_type(sample_type).unwrap();
    profile
        .samples()
        .filter(is_there)
        .map(|it| it.values[column])
        .sum()
}

fn total_under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    crate::support::under(
        profile,
        profile.sample_type(sample_type).unwrap(),
        &[function],
    )
}

#[test]
#[ignore = "needs guests/build"]
fn javascript_s_stacks_are_those_that_it_sees_itself() {
    for program in QUICKJS {
        let mut ways = vec![&["-e", "cpu"][..]];
        ways.extend((!program.contains("stripped")).then_some(&["-e", "heap"][..]));
        ways.extend(program.contains("library").then_some(&["-e", "fuel"][..]));
        for options in ways {
            let (finished, profile) = run(program, options, "stacks", 1_500_000);
            let printed = printed_stacks(&finished.stdout);
            assert_eq!(printed.len(), 7, "{}", finished.stdout);
            assert_eq!(
                witnessed(&profile, "javascript"),
                printed,
                "{program} {options:?}"
            );
            assert_share(&profile, &["[failed walk]"], 0.0..=0.01);
        }
    }
}

/// At this rate, about one run in six has its first sample in a function of one line.
#[test]
#[ignore = "needs guests/build"]
fn the_first_sample_of_a_stripped_quickjs_has_its_lines() {
    for _ in 0..12 {
        let options = ["--frequency", "20000"];
        let (_, profile) = run("quickjs-2024 stripped library", &options, "stacks", 10_000);
        let stacks = witnessed(&profile, "javascript");
        assert!(!stacks.is_empty());
        assert!(stacks.iter().all(|it| !it.contains(" :0")), "{stacks:?}");
    }
}

#[test]
#[ignore = "needs guests/build"]
fn ruby_s_stacks_are_those_that_it_sees_itself() {
    for event in ["cpu", "heap"] {
        let (finished, profile) = run(RUBY, &["-e", event], "stacks", 200_000);
        let printed = printed_stacks(&finished.stdout);
        assert_eq!(printed.len(), 8, "{}", finished.stdout);
        assert_eq!(witnessed(&profile, RUBY), printed, "{event}");
        assert_share(&profile, &["[failed walk]"], 0.0..=0.01);
        assert!(finished.stderr.contains("done\n"), "{}", finished.stderr);
    }
}

#[test]
#[ignore = "needs guests/build"]
fn three_to_one_is_seen_between_functions_and_between_lines_that_call_nothing() {
    for (program, rounds) in [
        ("quickjs stripped", 4000),
        ("quickjs-2024 library", 4000),
        (RUBY, 800),
    ] {
        // 2,000 samples or more move a share by one point.
        let options = ["--frequency", "4000"];
        let (_, profile) = run(program, &options, "split", rounds);
        let owner = if program == RUBY { "Object#" } else { "" };
        let functions = ["heavy", "light"].map(|it| share(&profile, &[&format!("{owner}{it}")]));
        let (_, profile) = run(program, &options, "lines", rounds);
        let lines = ["three parts", "one part"]
            .map(|it| on_line(&profile, program, "cpu", it) as f64 / profile.total(1) as f64);
        for [heavy, light] in [functions, lines] {
            let is_right = heavy + light > 0.6 && (0.70..0.80).contains(&(heavy / (heavy + light)));
            assert!(is_right, "{program}: {functions:?} {lines:?}");
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn javascript_s_blocks_are_those_that_the_engine_counts() {
    for program in [
        "quickjs",
        "quickjs names",
        "quickjs-2024 library",
        "quickjs-2024 stripped library",
    ] {
        let (finished, profile) = run(program, &["-e", "heap"], "heap", 3000);
        let counted: i64 = finished.stdout.trim().parse().unwrap();
        // The array that keeps them may have had a block before.
        let seen = total_under(&profile, "inuse_objects", "allocate");
        assert!(
            counted >= 12_000 && (0..=1).contains(&(seen - counted)),
            "{program}: {seen} of {counted}"
        );
        assert!(on_line(&profile, program, "inuse_objects", "leak") >= 12_000);
        assert!(total_under(&profile, "alloc_space", "repeat") > 3000 * 1000);
        assert!(
            finished.stderr.contains("until QuickJS's collector"),
            "{}",
            finished.stderr
        );
    }
    for program in ["quickjs-2026 names", "quickjs stripped"] {
        let (finished, profile) = run(program, &["-e", "heap"], "heap", 3000);
        assert!(
            finished.stderr.contains("only those arenas are counted"),
            "{}",
            finished.stderr
        );
        let in_use = total_under(&profile, "inuse_space", "allocate");
        assert!(on_line(&profile, program, "inuse_space", "leak") > in_use / 2);
    }
}

#[test]
#[ignore = "needs guests/build"]
fn ruby_s_objects_are_those_that_it_counts() {
    let (finished, profile) = run(RUBY, &["-e", "heap"], "heap", 20_000);
    let counted = Vec::from_iter(finished.stdout.lines().map(|it| it.parse::<i64>().unwrap()));
    // The profile also has the first call, and the blocks of the array that keeps them.
    for (sample_type, counted) in ["alloc_objects", "inuse_objects"].into_iter().zip(counted) {
        let seen = total_under(&profile, sample_type, "Object#allocate");
        assert!(
            counted >= 40_000 && (seen - counted).abs() < 50,
            "{sample_type}: {seen} of {counted}"
        );
    }
    assert!(on_line(&profile, RUBY, "inuse_objects", "leak") >= 40_000);
}

#[test]
#[ignore = "needs guests/build"]
fn a_ruby_script_ends_as_it_would_under_ruby() {
    run(RUBY, &[], "split", 0);
    let sandbox = Sandbox::with(
        "exits.rb",
        "print ARGV, DATA.read if $0 == __FILE__; exit 3\n__END__\n!",
    )
    .and("broken.rb", "\ndef (")
    .and("raises.rb", "raise 'no luck'");
    let ruby = built("ruby.wasm");
    let start = ["run", "--dir", ".", &ruby, "--disable-gems"];
    let finished = sandbox.run(&[&start[..], &["exits.rb", "-e", "ü"]].concat());
    assert_eq!(
        (finished.status, &*finished.stdout),
        (Some(3), r#"["-e", "ü"]!"#)
    );
    sandbox.fail(
        &[&start[..], &["raises.rb"]].concat(),
        1,
        "raises.rb:1:in '<main>': no luck",
    );
    sandbox.fail(
        &[&start[..4], &["broken.rb"]].concat(),
        1,
        "broken.rb:2: syntax error",
    );
    sandbox.fail(
        &[&start[..], &["absent.rb"]].concat(),
        1,
        "No such file or directory",
    );
    sandbox.fail(
        &[&start[..], &["--no-such", "exits.rb"]].concat(),
        1,
        "invalid option",
    );
    sandbox.fail(&start, 1, "needs the file of a script");
}

#[test]
#[ignore = "needs guests/build"]
fn another_interpreter_is_said_to_be_one() {
    let scripts = format!("{}::/scripts", in_repository("guests/scripts"));
    let lua = [
        "run",
        "--dir",
        &scripts,
        &built("lua.wasm"),
        "/scripts/workload.lua",
        "1",
    ];
    let finished = Sandbox::new().succeed(&lua);
    assert!(
        finished.stderr.contains("it holds Lua, an interpreter"),
        "{}",
        finished.stderr
    );
}
