//! Names and lines: from a stale or partial source, and for a profile that is stored already.

use std::collections::BTreeMap;

use wasmheat::Profile;
use wasmheat_report::{Grouping, Top};

use crate::support::{Sandbox, built, case, in_repository};

/// The values of each stack, spelled out with all that is known of its frames.
fn stacks(profile: &Profile) -> BTreeMap<String, Vec<i64>> {
    let samples = profile
        .samples()
        .filter(|sample| sample.values.iter().any(|value| *value != 0));
    let stacks = samples.map(|sample| {
        let locations = profile
            .stack_locations(sample.stack)
            .map(|at| profile.location(at));
        let frames = locations.flat_map(|at| profile.frames(at));
        let frames = frames.map(|it| {
            format!(
                "{} {:?}:{}:{}\n",
                it.location.address, it.function, it.line.line, it.line.column
            )
        });
        (frames.collect(), sample.values.to_vec())
    });
    stacks.collect()
}

fn calls(profile: &Profile, name: &str) -> i64 {
    let rows = Top::new(profile, 0, Grouping::Function).rows.into_iter();
    rows.filter(|row| row.name == name).map(|row| row.own).sum()
}

fn open(sandbox: &Sandbox, name: &str) -> Profile {
    Profile::open(sandbox.path(name)).unwrap()
}

/// The example as `whole.wasm`, and as `app.wasm` without the custom sections at its end.
fn stripped_example() -> Sandbox {
    let whole = std::fs::read(in_repository("examples/leak.wasm")).unwrap();
    let mut end = 8;
    while whole[end] != 0 {
        let digits = 1 + whole[end + 1..]
            .iter()
            .position(|byte| *byte < 0x80)
            .unwrap();
        let size = whole[end + 1..][..digits].iter().rev();
        end += 1 + digits + size.fold(0, |size, digit| size << 7 | usize::from(digit & 0x7f));
    }
    Sandbox::with("app.wasm", &whole[..end]).and("whole.wasm", whole)
}

#[test]
fn a_stored_profile_gets_what_recording_with_the_symbols_gives() {
    let sandbox = stripped_example();
    let run = ["run", "-e", "fuel", "-o"];
    sandbox.succeed(
        &[
            &run[..],
            &["named.pb.gz", "--symbols", "whole.wasm", "app.wasm"],
        ]
        .concat(),
    );
    sandbox.succeed(&[&run[..], &["bare.pb.gz", "app.wasm"]].concat());
    let expected = stacks(&open(&sandbox, "named.pb.gz"));
    assert!(
        expected.len() > stacks(&open(&sandbox, "bare.pb.gz")).len()
            && expected.keys().any(|it| it.contains("leak.c"))
    );

    // Then without the stripped module, and from a profile that has its names already.
    for (step, input) in ["bare.pb.gz", "bare.pb.gz", "named.pb.gz"]
        .into_iter()
        .enumerate()
    {
        for command in ["convert", "merge"] {
            let finished =
                sandbox.succeed(&[command, input, "--symbols", "whole.wasm", "-o", "out.pb.gz"]);
            assert_eq!(finished.stderr, "");
            assert!(
                stacks(&open(&sandbox, "out.pb.gz")) == expected,
                "{command}, step {step}"
            );
        }
        if step == 0 {
            std::fs::remove_file(sandbox.path("app.wasm")).unwrap();
        }
    }
    let printed = |command: &str, profile: &str| {
        let text = sandbox
            .succeed(&[command, profile, "--symbols", "whole.wasm"])
            .stdout;
        // The heading has the duration.
        String::from_iter(text.lines().filter(|line| !line.contains(", over ")))
    };
    for command in ["top", "annotate"] {
        let text = printed(command, "bare.pb.gz");
        assert!(
            text == printed(command, "named.pb.gz") && !text.contains("func["),
            "{text}"
        );
    }
    for option in ["--symbols", "--base-symbols"] {
        let diff = sandbox.succeed(&[
            "diff",
            "bare.pb.gz",
            "named.pb.gz",
            "--by",
            "line",
            option,
            "whole.wasm",
        ]);
        assert!(
            diff.stdout.ends_with("Nothing has changed.\n"),
            "{}",
            diff.stdout
        );
    }
    sandbox.succeed(&[
        "view",
        "bare.pb.gz",
        "--symbols",
        "whole.wasm",
        "--focus",
        "^main$",
        "--no-open",
        "-o",
        "a.html",
    ]);
    let report = std::fs::read_to_string(sandbox.path("a.html")).unwrap();
    assert!(report.contains(r#"["main","#) && !report.contains(r#"["func["#));
}

/// `wasmheat run -e fuel` of release 0.1.0 wrote the file, from the same `app.wasm`. Its path was
/// then cut to that name.
#[test]
fn a_profile_of_the_first_release_gets_its_names_too() {
    let sandbox = stripped_example();
    sandbox.succeed(&["run", "-e", "fuel", "--symbols", "whole.wasm", "app.wasm"]);
    let stored = case("stripped-leak.pb.gz");
    sandbox.succeed(&[
        "convert",
        &stored,
        "--symbols",
        "whole.wasm",
        "-o",
        "out.pb.gz",
    ]);
    assert!(stacks(&open(&sandbox, "out.pb.gz")) == stacks(&sandbox.profile()));
}

#[test]
fn symbols_of_another_module_are_refused_by_every_command() {
    let sandbox = stripped_example().and("a.folded", "main 1");
    sandbox.succeed(&["run", "-e", "calls", "-o", "a.pb.gz", "app.wasm"]);
    let other = in_repository("examples/raytrace.wasm");
    for (command, status) in [
        (&["top"][..], 1),
        (&["annotate"], 1),
        (&["view", "--no-open"], 1),
        (&["convert", "-o", "b.folded"], 1),
        (&["merge", "-o", "b.folded"], 1),
        (&["diff", "a.pb.gz"], 2),
    ] {
        sandbox.fail(
            &[command, &["a.pb.gz", "--symbols", &other]].concat(),
            status,
            "its code differs",
        );
    }
    assert!(!sandbox.path("b.folded").exists());
    sandbox.fail(&["top", "a.folded", "--symbols", &other], 1, "no addresses");
    std::fs::remove_file(sandbox.path("app.wasm")).unwrap();
    sandbox.fail(
        &["top", "a.pb.gz", "--symbols", &other],
        1,
        "with --module FILE",
    );
}

#[test]
fn a_symbol_map_that_fits_two_builds_is_not_guessed_at() {
    let module = |body: &str| {
        wat::parse_str(format!(r#"(module (func (export "_start") {body}))"#)).unwrap()
    };
    let sandbox = Sandbox::with("a.wasm", module(""))
        .and("b.wasm", module("i32.const 1 drop"))
        .and("app.map", "0:main");
    for name in ["a", "b"] {
        sandbox.succeed(&[
            "run",
            "-e",
            "fuel",
            "-o",
            &format!("{name}.pb.gz"),
            &format!("{name}.wasm"),
        ]);
    }
    let diff = ["diff", "a.pb.gz", "b.pb.gz", "--symbols", "app.map"];
    sandbox.fail(&diff, 2, "or of another build");
    let changes = sandbox.succeed(&[&diff[..], &["--base-symbols", "app.map"]].concat());
    assert!(changes.stdout.ends_with("+1  main\n"), "{}", changes.stdout);
}

#[test]
fn a_listing_shows_the_source_that_its_map_holds() {
    let map = r#"{"sources":["gone.ts"],"sourcesContent":["// first\nspin(\u001b[2J)\n"],"mappings":"oCACA"}"#;
    let module = wat::parse_str(r#"(module (func (export "_start") i32.const 1 drop))"#).unwrap();
    let sandbox = Sandbox::with("app.wasm", module).and("app.map", map);
    sandbox.succeed(&["run", "-e", "fuel", "app.wasm"]);
    let listing = sandbox
        .succeed(&["annotate", "--symbols", "app.map", "--show", "source"])
        .stdout;
    assert!(listing.contains(r"spin(\u{1b}[2J)"), "{listing}");
}

#[test]
fn calls_belong_to_the_function_and_not_to_one_inlined_at_its_entry() {
    // A unit, a function `real` and an inlined call `getter`, each over all of the first body.
    let abbreviations = [(1, 0x11), (2, 0x2e), (3, 0x1d)]
        .map(|(code, tag)| [code, tag, 1, 0x03, 0x08, 0x11, 0x01, 0x12, 0x0b, 0, 0]);
    let entries = [(1, "a.c"), (2, "real"), (3, "getter")]
        .map(|(code, name)| [&[code], name.as_bytes(), &[0, 2, 0, 0, 0, 5]].concat());
    let unit = [&[4, 0, 0, 0, 0, 0, 4][..], &entries.concat(), &[0; 3]].concat();
    let info = [&(unit.len() as u32).to_le_bytes()[..], &unit].concat();
    let [abbreviations, info] = [abbreviations.concat(), info]
        .map(|bytes| String::from_iter(bytes.iter().map(|byte| format!("\\{byte:02x}"))));
    let module = wat::parse_str(format!(
        r#"(module (func i32.const 1 drop) (func (export "_start") call 0 call 0 call 0)
             (@custom ".debug_abbrev" "{abbreviations}") (@custom ".debug_info" "{info}"))"#
    ));
    let sandbox = Sandbox::with("app.wasm", module.unwrap());
    for event in ["calls", "fuel"] {
        sandbox.succeed(&["run", "-e", event, "app.wasm"]);
        let profile = sandbox.profile();
        assert_eq!((calls(&profile, "real"), calls(&profile, "getter")), (3, 0));
    }
    let fuel = sandbox.succeed(&["convert", "-o", "a.folded"]);
    let folded = std::fs::read_to_string(sandbox.path("a.folded")).unwrap();
    assert_eq!(
        (folded.as_str(), fuel.stderr.as_str()),
        ("_start 4\n_start;real 3\n_start;real;getter 3\n", "")
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn inlined_frames_come_back_to_a_profile_of_what_llvm_has_stripped() {
    let (sandbox, whole) = (Sandbox::new(), built("symbols/plain/app.wasm"));
    let stripped = built("symbols/plain/stripped.wasm");
    sandbox.succeed(&["run", "-e", "fuel", "--symbols", &whole, &stripped, "1000"]);
    sandbox.succeed(&["run", "-e", "fuel", "-o", "bare.pb.gz", &stripped, "1000"]);
    sandbox.succeed(&[
        "convert",
        "bare.pb.gz",
        "--symbols",
        &whole,
        "-o",
        "out.pb.gz",
    ]);
    let named = open(&sandbox, "out.pb.gz");
    assert!(stacks(&named) == stacks(&sandbox.profile()));
    assert_eq!(calls(&named, "dlmalloc"), 1002);
    assert!(crate::support::under(&named, 1, &["phaseA", "mixA", "rot"]) > 0);
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn stale_dwarf_names_nothing() {
    let sandbox = Sandbox::new();
    let finished = sandbox.succeed(&["run", "-e", "fuel", &built("symbols/stale/app.wasm"), "10"]);
    assert!(
        finished.stderr.contains("do not line up"),
        "{}",
        finished.stderr
    );
    let profile = sandbox.profile();
    assert_eq!(calls(&profile, "dlmalloc"), 1002);
    assert!(
        profile
            .locations()
            .all(|(_, at)| matches!(at.lines[..], [line] if line.line == 0))
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn symbol_maps_give_the_names_of_the_name_section() {
    let folded = |options: &[&str]| {
        let sandbox = Sandbox::new();
        sandbox.succeed(&[&["run", "-e", "fuel", "-o", "a.folded"], options, &["10"]].concat());
        std::fs::read_to_string(sandbox.path("a.folded")).unwrap()
    };
    for folder in ["stale", "escaped"] {
        let [named, map, stripped] = ["app.wasm", "app.map", "stripped.wasm"]
            .map(|name| built(&format!("symbols/{folder}/{name}")));
        // A guest's work depends on the length of its own name.
        let names = |text: String| {
            Vec::from_iter(
                text.lines()
                    .map(|it| it.rsplit_once(' ').unwrap().0.to_owned()),
            )
        };
        assert_eq!(
            names(folded(&["--symbols", &map, &stripped])),
            names(folded(&[&named]))
        );
    }
    let [module, map] =
        ["", ".symbols"].map(|end| built(&format!("symbols/emscripten/mapped.wasm{end}")));
    let text = folded(&["--symbols", &map, &module]);
    assert!(
        text.contains("_start;printf_core;pop_arg ") && !text.contains("func["),
        "{text}"
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn the_assembly_files_of_emscripten_cost_no_dwarf() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&[
        "run",
        "-e",
        "fuel",
        &built("symbols/emscripten/copies.wasm"),
    ]);
    let profile = sandbox.profile();
    assert_eq!(profile.notes, [""; 0]);
    let rows = Top::new(&profile, 1, Grouping::Function).rows;
    let files = Vec::from_iter(
        rows[..2]
            .iter()
            .map(|row| row.file.rsplit('/').next().unwrap()),
    );
    assert_eq!(files, ["emscripten_memcpy_bulkmem.S", "memset.c"]);
    assert!(
        profile
            .locations()
            .flat_map(|(_, at)| profile.frames(at))
            .all(|it| it.line.line == 0 || !it.function.file.is_empty())
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn fuel_that_was_recorded_without_its_split_units_is_said_to_be_doubtful() {
    let sandbox = Sandbox::with(
        "app.wasm",
        std::fs::read(built("symbols/split/dwp-5/app.wasm")).unwrap(),
    );
    sandbox.succeed(&["run", "-e", "fuel", "app.wasm", "10"]);
    let package = built("symbols/split/dwp-5/app.wasm.dwp");
    let said = sandbox.succeed(&["top", "--symbols", &package]).stderr;
    assert!(
        said.contains("some fuel may lie in the wrong inlined function"),
        "{said}"
    );
}
