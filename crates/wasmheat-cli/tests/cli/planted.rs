//! Programs in four languages, each with a slow line, a leak and a peak to be found with no flag.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Finished, Sandbox, built, finish, in_repository};

const SCREEN_ROWS: usize = 24;
const EVENTS: [&[&str]; 6] = [
    &["-e", "cpu"],
    &["-e", "wall", "--sampler", "epoch"],
    &["-e", "fuel"],
    &["-e", "calls"],
    &["-e", "heap"],
    &["-e", "none"],
];

struct Program {
    source: &'static str,
    command: Vec<String>,
    sandbox: Sandbox,
}

impl Program {
    fn new(language: &str, source: &'static str) -> Self {
        let command = match language {
            "python" => vec![
                format!("--dir={}::/app", in_repository("guests/planted")),
                format!("--dir={}::/python", built("cpython")),
                "--env=PYTHONHOME=/python".to_owned(),
                "--env=PYTHONDONTWRITEBYTECODE=1".to_owned(),
                built("cpython.wasm"),
                "/app/planted.py".to_owned(),
            ],
            _ => vec![built(&format!("planted-{language}.wasm"))],
        };
        Self {
            source,
            command,
            sandbox: Sandbox::new(),
        }
    }

    fn rust() -> Self {
        Self::new("rust", "rust/src/main.rs")
    }

    fn cpp() -> Self {
        Self::new("cpp", "planted.cpp")
    }

    fn run(&self, options: &[&str], mode: &str) -> Finished {
        let mut command = self.sandbox.command(&["run"]);
        finish(command.args(options).args(&self.command).arg(mode))
    }

    /// The end of the file's name, and the line that is marked for this mode.
    fn planted(&self, mode: &str) -> String {
        let text =
            std::fs::read_to_string(in_repository(&format!("guests/planted/{}", self.source)));
        let mark = format!("planted: {mode}");
        let line = text.unwrap().lines().position(|it| it.ends_with(&mark));
        format!(
            "{}:{}",
            self.source.rsplit('/').next().unwrap(),
            line.unwrap() + 1
        )
    }

    /// `rank` is the planted line's row in the first table of the heap.
    fn assert_found(&self, callee: &str, rank: [usize; 2]) {
        let row = |text: &str, rank: usize| {
            let screen = text.lines().take(SCREEN_ROWS);
            let rows = screen
                .skip_while(|line| !line.contains("your function"))
                .skip(1);
            let mut rows = rows.filter(|line| !line.contains("% in "));
            rows.nth(rank)
                .unwrap_or_else(|| panic!("{text}"))
                .to_owned()
        };
        let (slow, said) = (self.planted("slow"), self.run(&[], "slow").stderr);
        assert!(
            row(&said, 0).ends_with(&slow) && said.contains(callee),
            "{said}"
        );
        let owned = said.lines().find_map(|it| it.strip_prefix("your code: "));
        assert!(
            owned.is_some_and(|it| it.ends_with(self.source) && !it.contains(',')),
            "{said}"
        );
        assert_eq!(
            row(&self.sandbox.succeed(&["top"]).stdout, 0),
            row(&said, 0)
        );
        let source = ["--source-dir", &in_repository("guests/planted"), "--remap"];
        let remap = format!("/app={}", source[1]);
        let listing = self
            .sandbox
            .succeed(&[&["annotate"][..], &source, &[&remap]].concat())
            .stdout;
        assert!(
            listing
                .lines()
                .take(SCREEN_ROWS)
                .any(|it| it.ends_with("planted: slow")),
            "{listing}"
        );

        for (mode, rank) in ["leak", "peak"].into_iter().zip(rank) {
            let said = self.run(&["-e", "heap"], mode).stderr;
            assert!(row(&said, rank).ends_with(&self.planted(mode)), "{said}");
        }
    }

    fn json(&self, options: &[&str]) -> BTreeMap<String, [i64; 2]> {
        let text = self
            .sandbox
            .succeed(&[&["top", "--json", "-n", "0"], options].concat())
            .stdout;
        let table: Value = serde_json::from_str(&text).unwrap();
        let rows = table["rows"].as_array().unwrap().iter().map(|row| {
            let name = match row["package"].as_str() {
                Some(package) => package.to_owned(),
                None => format!("{} {}", row["function"], row["line"]),
            };
            (
                name,
                ["self", "total"].map(|key| row[key].as_i64().unwrap()),
            )
        });
        rows.collect()
    }
}

#[test]
#[ignore = "needs guests/build"]
fn in_rust_with_link_time_optimization() {
    Program::rust().assert_found("% in [u32]::sort", [0, 0]);
}

#[test]
#[ignore = "needs guests/build"]
fn in_cpp() {
    Program::cpp().assert_found("% in std::__2::stable_sort", [0, 0]);
}

/// Go's frees cannot be seen, so the line that makes the most garbage comes first.
#[test]
#[ignore = "needs guests/build"]
fn in_go() {
    Program::new("go", "planted.go").assert_found("% in slices.Sort", [1, 1]);
}

#[test]
#[ignore = "needs guests/build"]
fn in_python() {
    Program::new("python", "planted.py").assert_found("% in pstdev", [0, 0]);
}

#[test]
#[ignore = "needs guests/build"]
fn a_trap_has_the_same_names_and_lines_under_every_event() {
    for (program, name) in [
        (Program::rust(), "planted::pick"),
        (Program::cpp(), "game::pick<"),
    ] {
        let backtraces = EVENTS.map(|event| {
            let finished = program.run(&[&["-q"], event].concat(), "trap");
            assert_eq!(finished.status, Some(134), "{}", finished.stderr);
            let lines = finished
                .stderr
                .lines()
                .skip_while(|it| !it.contains("wasm backtrace"));
            // With epoch checks, Wasmtime puts a trap in `abort` at that function's entry.
            let lines = lines.skip_while(|it| !it.contains(" 1: "));
            Vec::from_iter(lines.take_while(|it| !it.contains("wasm trap"))).join("\n")
        });
        let mut from_frame = backtraces[0].lines().skip_while(|it| !it.contains(name));
        let place = format!("{}:", program.planted("trap"));
        assert!(
            from_frame.nth(1).is_some_and(|it| it.contains(&place)),
            "{}",
            backtraces[0]
        );
        for (event, backtrace) in EVENTS.iter().zip(&backtraces) {
            assert_eq!(*backtrace, backtraces[0], "{event:?}");
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn hiding_frames_afterwards_gives_what_hiding_them_while_recording_does() {
    let program = Program::rust();
    for filter in [["--keep", "planted::*"], ["--skip", "*core::*"]] {
        for (event, types) in [
            ("fuel", ["fuel", "calls"]),
            ("heap", ["alloc_space", "inuse_space"]),
        ] {
            let view = |ty, filter: &[&str]| {
                program.json(&[&["--by", "line", "--sample-type", ty], filter].concat())
            };
            program.run(&[&["-e", event], &filter[..]].concat(), "leak");
            let expected = types.map(|ty| view(ty, &[]));
            program.run(&["-e", event], "leak");
            assert_eq!(
                types.map(|ty| view(ty, &filter)),
                expected,
                "{event} {filter:?}"
            );
            assert!(!expected[0].is_empty());
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn a_registry_s_crate_is_a_package_and_can_be_claimed() {
    let program = Program::rust();
    program.run(&["-e", "fuel"], "leak");
    let packages = program.json(&["--by", "package"]);
    for package in ["rust", "itoa", "core", "alloc", "std", "libc"] {
        assert!(packages.contains_key(package), "{packages:?}");
    }
    assert_eq!(
        program.json(&["--keep", "planted::*"]).len(),
        program.json(&["--mine"]).len()
    );
    let claimed = program.json(&["--by", "package", "--my-code", "itoa"]);
    assert_eq!(claimed["itoa"], [packages["itoa"][1]; 2]);
    assert_eq!(
        Vec::from_iter(claimed.keys()),
        ["[not your code]", "itoa", "rust"]
    );
}
