//! Go and Python guests, checked against what they say of themselves.

use std::collections::{BTreeMap, BTreeSet};

use wasmheat::Profile;
use wasmheat::profile::Sample;

use crate::support::{
    Sandbox, as_component, assert_share, built, finish, in_repository, share, under,
};

const PYTHONS: [&str; 3] = [
    "cpython",
    "cpython-3.12-component",
    "cpython-3.14-component",
];

fn go_versions() -> Vec<String> {
    let others = std::env::var("WASMHEAT_GO_VERSIONS").unwrap_or("1.21".to_owned());
    let versions = others
        .split_whitespace()
        .chain(["1.26", "stripped", "optimized"]);
    versions.map(|version| format!("go-{version}")).collect()
}

/// The guest's output, and its profile.
fn run(program: &str, options: &[&str], mode: &str, rounds: u32) -> (String, Profile) {
    let sandbox = Sandbox::new();
    let rounds = rounds.to_string();
    let module = match program {
        "go-optimized" => crate::optimized::go().to_owned(),
        _ => built(&format!("{program}.wasm")),
    };
    let mut command = sandbox.command(&["run"]);
    command.args(options);
    if program.ends_with("-component") {
        command.args([
            "--invoke",
            &format!(r#"known("{mode}", {rounds})"#),
            &module,
        ]);
    } else if program == "cpython" {
        command.args([
            "--dir",
            &format!("{}::/scripts", in_repository("guests/scripts")),
        ]);
        command.args(["--dir", &format!("{}::/python", built("cpython"))]);
        command.args([
            "--env",
            "PYTHONHOME=/python",
            "--env",
            "PYTHONDONTWRITEBYTECODE=1",
        ]);
        command.args([&module, "/scripts/known.py", mode, &rounds]);
    } else {
        command.args([&module, mode, &rounds]);
    }
    let finished = finish(&mut command);
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    (finished.stdout, sandbox.profile())
}

/// Each frame's name, file and line, innermost first. With an interpreted `language`, only its own.
pub fn frames(
    profile: &Profile,
    sample: &Sample<'_>,
    language: Option<&str>,
) -> Vec<(String, String, u32)> {
    let locations = profile
        .stack_locations(sample.stack)
        .map(|id| profile.location(id));
    let own = locations.filter(|location| {
        let mapping = location.mapping.map(|id| profile.mapping(id).path.as_str());
        language.is_none_or(|name| mapping == Some(&format!("[{name}]")))
    });
    let describe = |line: &wasmheat::profile::Line| {
        let function = profile.function(line.function);
        (function.name.clone(), function.file.clone(), line.line)
    };
    own.flat_map(|location| &location.lines)
        .map(describe)
        .collect()
}

/// The callers of `witness` as it prints them, in every sample that was taken beneath it.
fn witnessed(profile: &Profile, witness: &str, is_python: bool) -> BTreeSet<String> {
    let callers = profile.samples().filter_map(|sample| {
        let mut frames = frames(profile, &sample, is_python.then_some("python"));
        let position = frames.iter().position(|(name, ..)| name == witness)?;
        let mut callers = frames.split_off(position + 1);
        if is_python {
            callers.reverse();
        }
        let callers = callers
            .iter()
            .map(|(name, file, line)| format!("{name} {file}:{line}"));
        Some(Vec::from_iter(callers).join(";"))
    });
    callers.collect()
}

pub fn printed_stacks(output: &str) -> BTreeSet<String> {
    output
        .lines()
        .filter(|line| line.contains(':'))
        .map(str::to_owned)
        .collect()
}

#[track_caller]
fn assert_split(profile: &Profile, heavy: &str, light: &str) {
    let (heavy, light) = (share(profile, &[heavy]), share(profile, &[light]));
    // Some 600 samples move a share by 2 points, and a loaded machine by more.
    assert!(
        (0.65..0.85).contains(&(heavy / (heavy + light))),
        "{heavy} to {light}"
    );
    assert!(heavy + light > 0.5, "{heavy} and {light}");
    assert_share(profile, &["[failed walk]"], 0.0..=0.02);
}

#[test]
#[ignore = "needs guests/build"]
fn go_s_stacks_are_those_that_it_sees_itself() {
    for program in go_versions() {
        for options in [
            &["-e", "heap"][..],
            &["-e", "cpu"],
            &["-e", "wall", "--sampler", "epoch"],
        ] {
            let (output, profile) = run(&program, options, "stacks", 3000);
            assert_eq!(printed_stacks(&output).len(), 3);
            assert_eq!(
                witnessed(&profile, "main.witness", false),
                printed_stacks(&output),
                "{program} {options:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn go_s_work_is_split_between_goroutines_as_it_was_done() {
    for program in go_versions() {
        let (_, profile) = run(&program, &[], "split", 1500);
        assert_split(&profile, "main.heavy", "main.light");
        assert_share(&profile, &["main.work", "main.spin"], 0.05..=1.0);
    }
    let (_, native) = run("go-stripped", &["--native"], "split", 200);
    assert_share(&native, &["wasm_pc_f_loop", "main.work"], 0.5..=1.0);
}

#[test]
#[ignore = "needs guests/build"]
fn go_s_runtime_works_beneath_the_goroutine_that_caused_it() {
    for program in go_versions() {
        let (_, profile) = run(&program, &[], "runtime", 600);
        assert_share(&profile, &["[failed walk]"], 0.0..=0.02);
        for (inner, outer) in [
            ("runtime.copystack", "main.descend"),
            ("runtime.wbBufFlush", "main.useRuntime"),
            ("memcmp", "main.compare"),
        ] {
            let stacks = profile
                .samples()
                .map(|sample| profile.stack_names(sample.stack));
            let with_inner: Vec<_> = stacks.filter(|names| names.contains(&inner)).collect();
            let joined = with_inner
                .iter()
                .filter(|names| names.contains(&outer))
                .count();
            assert!(
                joined * 2 > with_inner.len(),
                "{program}: {inner} in {with_inner:#?}"
            );
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn go_s_allocations_are_those_that_it_counts_itself() {
    for program in go_versions()
        .into_iter()
        .chain(["go-specialized".to_owned()])
    {
        let (output, profile) = run(&program, &["-e", "heap"], "heap", 3000);
        let ours = [0, 1].map(|column| under(&profile, column, &["main.allocate"]));
        assert_eq!(
            output.trim(),
            format!("{} {}", ours[0], ours[1]),
            "{program}"
        );
        assert_eq!(profile.sample_type("inuse_space"), None);
        assert!(
            under(&profile, 2, &["main.allocate"]) > 1 << 20,
            "it has grown the memory"
        );
        assert_eq!(profile.notes.len(), 1, "{:?}", profile.notes);
    }
}

#[test]
#[ignore = "needs guests/build"]
fn go_works_as_a_reactor_and_in_a_component() {
    let (sandbox, reactor) = (Sandbox::new(), built("go-reactor.wasm"));
    sandbox.succeed(&[
        "run", "-e", "cpu,heap", "--invoke", "serve", &reactor, "10000",
    ]);
    let profile = sandbox.profile();
    assert_share(&profile, &["main.serve", "main.work"], 0.3..=1.0);
    let objects = profile.sample_type("alloc_objects").unwrap();
    // Starting the collector takes a few more.
    let allocated = under(&profile, objects, &["main.serve", "main.work"]);
    assert!((10_000..10_050).contains(&allocated), "{allocated}");

    let module = std::fs::read(built("go-1.26.wasm")).unwrap();
    let sandbox = Sandbox::with("go.wasm", as_component(&module));
    sandbox.succeed(&["run", "go.wasm", "split", "1500"]);
    assert_split(&sandbox.profile(), "main.heavy", "main.light");
}

#[test]
#[ignore = "needs guests/build"]
fn exact_fuel_names_stripped_go_s_functions_and_lines() {
    let (_, profile) = run("go-stripped", &["-e", "fuel"], "split", 20);
    let in_spin = profile.samples().filter_map(|sample| {
        let (name, file, line) = frames(&profile, &sample, None).swap_remove(0);
        (name == "main.spin" && file.ends_with("main.go") && (22..=23).contains(&line))
            .then_some(sample.values[1])
    });
    assert!(in_spin.sum::<i64>() > profile.total(1) / 2);
}

#[test]
#[ignore = "needs guests/build"]
fn a_later_go_whose_tables_fit_its_code_is_followed() {
    let mut module = std::fs::read(built("go-1.26.wasm")).unwrap();
    let producers = module
        .windows(9)
        .rposition(|window| window == b"producers")
        .unwrap();
    let version = producers
        + module[producers..]
            .windows(6)
            .position(|window| window == b"go1.26")
            .unwrap();
    module[version + 4] = b'9';
    let sandbox = Sandbox::with("future.wasm", module);
    let said = sandbox
        .succeed(&["run", "future.wasm", "split", "200"])
        .stderr;
    assert!(!said.contains("future.wasm shows"), "{said}");
    let profile = sandbox.profile();
    assert_share(&profile, &["main.work"], 0.5..=1.0);
    assert_eq!(under(&profile, 0, &["wasm_pc_f_loop", "main.work"]), 0);
}

#[test]
#[ignore = "needs guests/build"]
fn python_s_stacks_are_those_that_it_sees_itself() {
    for program in PYTHONS {
        for (event, rounds) in [("heap", 10), ("cpu", 300_000)] {
            let (output, profile) = run(program, &["-e", event], "stacks", rounds);
            assert_eq!(printed_stacks(&output).len(), 8);
            assert_eq!(
                witnessed(&profile, "witness", true),
                printed_stacks(&output),
                "{program} {event}"
            );
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn python_s_work_is_split_as_it_was_done() {
    for program in PYTHONS {
        let (_, profile) = run(program, &[], "split", 2000);
        assert_split(&profile, "heavy", "light");
        let (_, profile) = run(program, &[], "builtins", 1500);
        assert_share(&profile, &["builtins", "builtin_sorted"], 0.5..=1.0);
    }
    let (_, native) = run("cpython", &["--native"], "split", 300);
    assert_share(&native, &["_PyEval_EvalFrameDefault"], 0.5..=1.0);
    assert_share(&native, &["spin"], 0.0..=0.0);
}

#[test]
#[ignore = "needs guests/build"]
fn python_s_fuel_goes_to_its_own_stacks_and_is_marked_as_sampled() {
    let (_, profile) = run("cpython", &["-e", "fuel"], "split", 2000);
    assert_split(&profile, "heavy", "light");
    assert!(
        profile
            .notes
            .iter()
            .any(|note| note.contains("by sampling"))
    );
}

#[test]
#[ignore = "needs guests/build"]
fn python_s_blocks_in_use_are_those_that_tracemalloc_counts() {
    for program in PYTHONS {
        let (output, profile) = run(program, &["-e", "heap"], "heap", 500);
        let mut ours = BTreeMap::<u32, (i64, i64)>::new();
        for sample in profile.samples().filter(|sample| sample.values[2] > 0) {
            if let Some((name, _, line)) = frames(&profile, &sample, Some("python")).first()
                && name == "allocate"
            {
                let sums = ours.entry(*line).or_default();
                *sums = (sums.0 + sample.values[2], sums.1 + sample.values[3]);
            }
        }
        let ours = ours
            .iter()
            .map(|(line, (objects, bytes))| format!("{line} {objects} {bytes}"));
        let theirs = output
            .lines()
            .filter(|line| line.contains(' '))
            .map(str::to_owned);
        let theirs = BTreeSet::from_iter(theirs);
        assert!(theirs.len() >= 2, "{output}");
        assert_eq!(BTreeSet::from_iter(ours), theirs, "{program}");
    }
}
