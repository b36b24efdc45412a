//! What `pgo optimize` writes can still be profiled by line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::Value;
use wasmheat::Profile;
use wasmparser::{Operator, Parser, Payload};

use crate::support::{Sandbox, built, finish, in_repository, under};

const TWO_FUNCTIONS: &str = r#"(module (memory 1)
  (func $step (param i32) (result i32)
    (i32.store (i32.const 0) (local.get 0))
    (i32.div_u (i32.const 9) (i32.sub (i32.const 2000) (local.get 0))))
  (func $main (export "_start") (local $i i32)
    (loop $next
      (drop (call $step (local.get $i)))
      (br_if $next (local.tee $i (i32.add (local.get $i) (i32.const 1)))))))"#;

/// Trains on each command line, and writes `fast.wasm`. Returns the report.
fn optimize(sandbox: &Sandbox, module: &str, options: &[&str], runs: &[&[&str]]) -> String {
    let mut merge = vec![
        "pgo".to_owned(),
        "merge".to_owned(),
        "-o=all.json".to_owned(),
    ];
    for (number, arguments) in runs.iter().enumerate() {
        let profile = format!("{number}.json");
        // The same counts give the same module, which Wasmtime's cache then knows.
        let start = [
            "pgo",
            "profile",
            "--fixed-clock",
            "--seed=1",
            "-o",
            &profile,
        ];
        sandbox.run(&[&start, options, &[module, "--"], arguments].concat());
        merge.push(profile);
    }
    sandbox.succeed(&Vec::from_iter(merge.iter().map(String::as_str)));
    sandbox
        .succeed(&[
            "pgo",
            "optimize",
            "-p",
            "all.json",
            module,
            "-o",
            "fast.wasm",
        ])
        .stderr
}

/// The path of `go-1.26.wasm` once it is optimized. The tests of Go's stacks also run on that.
pub fn go() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let (sandbox, path) = (
            Sandbox::new(),
            format!("{}/go-optimized.wasm", env!("CARGO_TARGET_TMPDIR")),
        );
        let runs: [&[&str]; 4] = [
            &["split", "100"],
            &["stacks", "2000"],
            &["runtime", "30"],
            &["heap", "3000"],
        ];
        let report = optimize(&sandbox, &built("go-1.26.wasm"), &[], &runs);
        assert!(
            report.contains("threaded") && report.contains("inlined"),
            "{report}"
        );
        std::fs::copy(sandbox.path("fast.wasm"), &path).unwrap();
        path
    });
    &PATH
}

/// Each instruction that the optimizer neither adds nor removes, by its offset in the file, and the
/// start of the code section.
fn landmarks(wasm: &[u8]) -> (BTreeMap<usize, String>, usize) {
    let (mut found, mut code_start) = (BTreeMap::new(), 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.unwrap() {
            Payload::CodeSectionStart { range, .. } => code_start = range.start,
            Payload::CodeSectionEntry(body) => {
                let operators = body
                    .get_operators_reader()
                    .unwrap()
                    .into_iter_with_offsets();
                let is_landmark = |(it, _): &(Operator<'_>, _)| {
                    matches!(
                        it,
                        Operator::I32Load { .. } | Operator::I32Store { .. } | Operator::I32RemU
                    )
                };
                let landmarks = operators.map(Result::unwrap).filter(is_landmark);
                found.extend(landmarks.map(|(operator, offset)| (offset, format!("{operator:?}"))));
            }
            _ => {}
        }
    }
    (found, code_start)
}

/// Each landmark, followed by its frames from the innermost, as LLVM reads them.
fn frames_by_llvm(sandbox: &Sandbox, module: &str) -> Vec<Vec<String>> {
    let (landmarks, code_start) = landmarks(&std::fs::read(sandbox.path(module)).unwrap());
    let addresses = landmarks
        .keys()
        .map(|offset| format!("{}\n", offset - code_start));
    std::fs::write(sandbox.path("addresses"), String::from_iter(addresses)).unwrap();
    let mut llvm = sandbox.program(
        "llvm-symbolizer-19",
        &["--output-style=JSON", "--no-demangle", "--obj", module],
    );
    let answers =
        finish(llvm.stdin(std::fs::File::open(sandbox.path("addresses")).unwrap())).stdout;
    let frames = answers
        .lines()
        .zip(landmarks.into_values())
        .filter_map(|(answer, operator)| {
            let answer: Value = serde_json::from_str(answer).unwrap();
            let frames = answer["Symbol"].as_array().unwrap().iter();
            // A function's own name may come from the name section, which spells some in another way.
            let describe = |frame: &Value| {
                let file = frame["FileName"]
                    .as_str()
                    .unwrap()
                    .rsplit('/')
                    .next()
                    .unwrap();
                format!(
                    "{file}:{}:{} from {}",
                    frame["Line"], frame["Column"], frame["StartLine"]
                )
            };
            let has_line = answer["Symbol"][0]["Line"] != 0;
            has_line.then(|| [operator].into_iter().chain(frames.map(describe)).collect())
        });
    frames.collect()
}

fn fuel_under_each_function(profile: &Profile) -> BTreeMap<&str, i64> {
    let mut fuel = BTreeMap::new();
    for sample in profile.samples() {
        for name in BTreeSet::from_iter(profile.stack_names(sample.stack)) {
            *fuel.entry(name).or_default() += sample.values[1];
        }
    }
    fuel
}

#[test]
fn a_trap_in_an_inlined_callee_has_both_its_lines() {
    let sandbox = Sandbox::with("app.wat", TWO_FUNCTIONS);
    assert!(optimize(&sandbox, "app.wat", &[], &[&[]]).contains("inlined step"));
    let [old, new] = ["app.wat", "fast.wasm"].map(|module| {
        let said = sandbox.run(&["run", "-q", "-e", "fuel", module]).stderr;
        let lines = said.lines().filter_map(|line| line.split_once("app.wat:"));
        (
            Vec::from_iter(lines.map(|(_, place)| place[..1].to_owned())),
            sandbox.profile(),
        )
    });
    assert_eq!(
        (&old.0, &new.0),
        (&vec!["4".to_owned(), "7".to_owned()], &old.0)
    );
    // The call and the callee's entry are gone, and the rest of the callee is as it was.
    assert_eq!(
        [&old.1, &new.1].map(|it| under(it, 1, &["main", "step"]) / 2001),
        [9, 8]
    );
}

#[test]
fn a_module_with_only_names_shows_what_was_inlined() {
    let sandbox = Sandbox::with("app.wasm", wat::parse_str(TWO_FUNCTIONS).unwrap());
    optimize(&sandbox, "app.wasm", &[], &[&[]]);
    sandbox.run(&["run", "-e", "fuel", "fast.wasm"]);
    let profile = sandbox.profile();
    assert_eq!(under(&profile, 1, &["main", "step"]) / 2001, 8);
    assert!(
        profile
            .functions()
            .all(|(_, function)| function.file.is_empty())
    );
}

#[test]
#[ignore = "needs guests/build"]
fn llvm_finds_each_instruction_s_old_lines_beneath_the_calls_that_were_inlined() {
    let guests = format!("--dir={}::/", in_repository("guests"));
    for (name, training) in [
        ("lua.wasm", &["/scripts/workload.lua", "30"][..]),
        ("json.wasm", &["20"]),
    ] {
        let sandbox = Sandbox::new();
        optimize(&sandbox, &built(name), &[&guests], &[training]);
        let verified =
            finish(&mut sandbox.program("llvm-dwarfdump-19", &["--verify", "fast.wasm"]));
        assert!(
            verified.status == Some(0) && !verified.stdout.contains("warning"),
            "{}",
            verified.stdout
        );

        let old = BTreeSet::from_iter(frames_by_llvm(&sandbox, &built(name)));
        let (new, mut seen, mut inlined) =
            (frames_by_llvm(&sandbox, "fast.wasm"), BTreeSet::new(), 0);
        for frames in &new {
            let own = (2..=frames.len()).rfind(|&length| old.contains(&frames[..length]));
            let own = own.unwrap_or_else(|| panic!("{name}: {frames:#?}"));
            seen.insert(&frames[..own]);
            inlined += usize::from(own < frames.len());
        }
        assert!(
            inlined > 50 && seen.len() * 100 > old.len() * 98,
            "{inlined}, {} of {}",
            seen.len(),
            old.len()
        );

        for (module, profile) in [
            (built(name).as_str(), "old.pb.gz"),
            ("fast.wasm", "new.pb.gz"),
        ] {
            sandbox.succeed(
                &[
                    &["run", "-e", "fuel", "-o", profile, &guests, module],
                    training,
                ]
                .concat(),
            );
        }
        let [old, new] =
            ["old.pb.gz", "new.pb.gz"].map(|it| Profile::open(sandbox.path(it)).unwrap());
        let (mut costly, new_fuel) = (
            fuel_under_each_function(&old),
            fuel_under_each_function(&new),
        );
        let threshold = old.total(1) / 10;
        costly.retain(|_, fuel| *fuel > threshold);
        assert!(costly.len() > 3, "{costly:?}");
        for (name, old_fuel) in costly {
            let ratio = *new_fuel.get(name).unwrap_or(&0) as f64 / old_fuel as f64;
            // Optimizing for speed can add fuel: json's serializer burns a third more.
            assert!((0.7..1.4).contains(&ratio), "{name}: {ratio}");
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn a_source_map_is_written_anew_beside_the_module() {
    let (sandbox, module) = (Sandbox::new(), built("primes-as.wasm"));
    sandbox.succeed(&["pgo", "profile", "-o", "p.json", &module]);
    let optimize = [
        "pgo",
        "optimize",
        "--for",
        "fuel",
        "--min-total-calls=1",
        "-p",
        "p.json",
        &module,
    ];
    let report = sandbox
        .succeed(&[&optimize[..], &["-o", "fast.wasm"]].concat())
        .stderr;
    assert!(
        report.contains("wrote fast.wasm.map") && !report.contains("warning"),
        "{report}"
    );
    let [old, new] = [module.as_str(), "fast.wasm"].map(|module| {
        let read = |name: &str| std::fs::read(sandbox.path(name)).unwrap();
        let map = sourcemap::SourceMap::from_slice(&read(&format!("{module}.map"))).unwrap();
        let place = |(offset, operator): (usize, String)| {
            let token = map
                .lookup_token(0, offset as u32)
                .filter(|it| it.get_dst_col() == offset as u32)?;
            Some((operator, token.get_source()?.to_owned(), token.get_src()))
        };
        let contents = Vec::from_iter(map.source_contents().map(|it| it.map(str::to_owned)));
        (
            BTreeSet::from_iter(landmarks(&read(module)).0.into_iter().filter_map(place)),
            contents,
        )
    });
    assert!(
        new.0.is_subset(&old.0) && new.0.len() * 10 > old.0.len() * 8,
        "{new:?}"
    );
    assert_eq!(new.1, old.1);

    // With nowhere to put a file, the module holds the map.
    std::fs::write(
        sandbox.path("piped.wasm"),
        sandbox.command(&optimize).output().unwrap().stdout,
    )
    .unwrap();
    let [beside, within] = ["fast.wasm", "piped.wasm"].map(|module| {
        sandbox.succeed(&["run", "-e", "fuel", module]);
        let table = sandbox.succeed(&["top", "--by", "line"]).stdout;
        table.split_once('\n').unwrap().1.to_owned()
    });
    assert!(
        beside == within && beside.contains("primes.ts:"),
        "{beside}{within}"
    );
}

#[test]
#[ignore = "needs guests/build"]
fn optimized_go_without_its_section_has_no_lines_until_it_is_given_symbols() {
    let mut module = std::fs::read(go()).unwrap();
    let name = module.windows(16).rposition(|it| it == b"wasmheat.code.go");
    module[name.unwrap()] = b'x';
    let sandbox = Sandbox::with("stripped.wasm", module);
    let said = sandbox
        .succeed(&["run", "stripped.wasm", "split", "100"])
        .stderr;
    assert!(said.contains("a tool has changed the code since"), "{said}");
    assert!(
        sandbox
            .profile()
            .functions()
            .all(|(_, function)| !function.file.ends_with(".go"))
    );
    sandbox.succeed(&["run", "--symbols", go(), "stripped.wasm", "split", "300"]);
    assert!(under(&sandbox.profile(), 0, &["main.heavy", "main.work"]) > 0);
}

#[test]
#[ignore = "needs guests/build"]
fn optimized_go_panics_with_the_same_traceback() {
    let sandbox = Sandbox::new();
    let [old, new] = [built("go-1.26.wasm").as_str(), go()].map(|module| {
        let run = [
            "run",
            "-q",
            "-e",
            "none",
            "--argv0=go",
            "--fixed-clock",
            "--seed=1",
        ];
        let finished = sandbox.run(&[&run[..], &[module, "missing", "1"]].concat());
        (finished.status, finished.stderr)
    });
    assert!(
        old.1.contains("nil pointer dereference") && old.1.contains("main.go:"),
        "{old:?}"
    );
    assert_eq!(new, old);
}

#[test]
#[ignore = "needs guests/build"]
fn optimized_python_keeps_its_own_stacks() {
    let sandbox = Sandbox::new();
    let folders = [
        (in_repository("guests/scripts"), "scripts"),
        (built("cpython"), "python"),
    ];
    let [scripts, library] =
        folders.map(|(host, guest)| format!("--read-only-dir={host}::/{guest}"));
    let options = [scripts.as_str(), &library, "--env=PYTHONHOME=/python"];
    optimize(
        &sandbox,
        &built("cpython.wasm"),
        &options,
        &[&["/scripts/known.py", "split", "100"]],
    );
    sandbox.succeed(
        &[
            &["run"],
            &options[..],
            &["fast.wasm", "/scripts/known.py", "split", "1000"],
        ]
        .concat(),
    );
    let profile = sandbox.profile();
    assert!(under(&profile, 0, &["split", "heavy"]) > under(&profile, 0, &["split", "light"]));
    assert_eq!(
        under(&profile, 0, &["[failed walk]"]) * 50 / profile.total(0),
        0
    );
}

#[test]
fn the_names_of_a_source_map_stay_with_their_instructions() {
    let module = TWO_FUNCTIONS
        .replace("$step (param", "(param")
        .replace("$main ", "");
    let module = module.replace("$step", "0").replace(
        "(memory 1)",
        r#"(memory 1) (@custom "sourceMappingURL" "\05a.map")"#,
    );
    let module = wat::parse_str(module).unwrap();
    let (mut map, mut names) = (
        sourcemap::SourceMapBuilder::new(None),
        ["step", "main", "next"].into_iter(),
    );
    for payload in Parser::new(0).parse_all(&module) {
        if let Payload::CodeSectionEntry(body) = payload.unwrap() {
            let operators = body
                .get_operators_reader()
                .unwrap()
                .into_iter_with_offsets();
            let starts = operators.map(Result::unwrap).enumerate();
            for (_, (_, offset)) in
                starts.filter(|(at, (it, _))| *at == 0 || matches!(it, Operator::I32Add))
            {
                map.add(
                    0,
                    offset as u32,
                    offset as u32,
                    0,
                    Some("a.dart"),
                    names.next(),
                    false,
                );
            }
        }
    }
    let mut json = Vec::new();
    map.into_sourcemap().to_writer(&mut json).unwrap();
    let sandbox = Sandbox::with("a.wasm", module).and("a.map", json);
    assert!(optimize(&sandbox, "a.wasm", &[], &[&[]]).contains("inlined step"));
    let [old, new] = ["a.wasm", "fast.wasm"].map(|module| {
        sandbox.run(&["run", "-e", "fuel", module]);
        under(&sandbox.profile(), 1, &["next"]) / 2000
    });
    assert_eq!([old, new], [3, 3]);
}
