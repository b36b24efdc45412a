//! Heap profiles of programs from real toolchains.

use wasmheat::{HeapSummary, Profile};

use crate::real_programs::command_line;
use crate::support::{Sandbox, as_component, built, case, finish, in_repository, under};

const LEAK: [i64; 3] = [3, 300, 300];
const SPIKE: [i64; 3] = [1, 8_000_000, 0];
const RESIZE: [i64; 3] = [3, 100_066, 50];
const RUST: [(&str, [i64; 3]); 4] = [
    ("heaps::leak", LEAK),
    ("heaps::spike", SPIKE),
    ("heaps::resize", RESIZE),
    ("heaps::align", [2, 768, 512]),
];

/// Objects and bytes allocated, and bytes in use, beneath a function.
fn figures(profile: &Profile, function: &str) -> [i64; 3] {
    ["alloc_objects", "alloc_space", "inuse_space"]
        .map(|name| under(profile, profile.sample_type(name).unwrap(), &[function]))
}

/// The notes, but for that of a program which asks for too much on purpose.
fn doubts(profile: &Profile) -> Vec<&str> {
    let notes = profile.notes.iter().map(String::as_str);
    Vec::from_iter(notes.filter(|note| !note.starts_with("memory.grow failed")))
}

fn heap_of(program: &str, options: &[&str]) -> Profile {
    let sandbox = Sandbox::new();
    sandbox.succeed(&[&["run", "-e", "heap"], options, &[&built(program)]].concat());
    sandbox.profile()
}

#[test]
fn the_summary_sets_live_bytes_against_linear_memory() {
    let sandbox = Sandbox::with(
        "leak.wat",
        r#"(module (memory 1) (func $malloc (param i32) (result i32) (i32.const 16))
             (func $hog (export "_start") (drop (call $malloc (i32.const 16384)))))"#,
    );
    let said = sandbox.succeed(&["run", "-e", "heap", "leak.wat"]).stderr;
    assert!(
        said.contains("16.0 KiB in 1 object, 25.0% of linear memory"),
        "{said}"
    );
    assert!(said.contains("inuse_space") && said.contains("hog") && said.contains("size up to"));

    sandbox.succeed(&["run", "-e", "wall,heap", "--heap-rate", "1KiB", "leak.wat"]);
    let both = sandbox.profile();
    assert_eq!(both.sample_types()[both.default_sample_type()].name, "wall");
    assert_eq!(HeapSummary::of(&both).unwrap().rate, Some(1024));

    sandbox.fail(
        &["run", "-e", "heap,fuel", "leak.wat"],
        1,
        "not beside fuel",
    );
    sandbox.fail(&["run", "-e", "cpu,wall", "leak.wat"], 1, "one event");
    sandbox.fail(
        &["run", "--heap-rate", "5", "leak.wat"],
        1,
        "only for the heap",
    );
    sandbox.fail(
        &["run", "--heap-rate", "1.5x", "leak.wat"],
        2,
        "whole number",
    );
}

#[test]
fn growth_is_not_given_as_a_part_of_the_memory() {
    let text = r#"(module (memory 1) (func (export "_start") (drop (memory.grow (i32.const 3)))))"#;
    let sandbox = Sandbox::with("grows.wat", text);
    let said = sandbox.succeed(&["run", "-e", "heap", "grows.wat"]).stderr;
    let rows = "linear memory   256 KiB at its largest\ngrown           192 KiB in all\n";
    assert!(said.contains(rows), "{said}");
}

#[test]
fn tinygo_s_allocator_is_known_with_one_parameter() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-e", "heap", &case("tinygo-alloc.wat")]);
    assert_eq!(under(&sandbox.profile(), 1, &["main.main"]), 4000);
}

#[test]
#[ignore = "needs guests/build"]
fn each_language_s_known_allocations_are_exact() {
    let c = [
        ("leak", LEAK),
        ("spike", SPIKE),
        ("resize", RESIZE),
        ("align", [2, 1536, 512]),
        ("fail", [0; 3]),
    ];
    let cpp = [
        ("objects()", [10, 480, 48]),
        ("arrays()", [2, 1256, 0]),
        ("vector()", [11, 8188, 0]),
        ("placement()", [0; 3]),
    ];
    let zig = [
        ("known.leak", LEAK),
        ("known.spike", SPIKE),
        ("known.resize", [4, 5120, 5000]),
    ];
    let assemblyscript = [
        ("known/churn", [1000, 1_000_000, 0]),
        ("known/leak", [1, 300, 300]),
        ("known/unmanaged", [3, 5164, 64]),
    ];
    for (program, functions) in [
        ("c", &c[..]),
        ("c-dwarf", &c),
        ("cpp", &cpp),
        ("rust-custom-release", &RUST),
        ("zig", &zig),
        ("zig-brk", &[("brk.main", [1000, 1_000_000, 500_000])]),
        (
            "zig-debug",
            &[
                ("debug.small", [2000, 1_100_000, 100_000]),
                ("debug.large", [3, 1_300_000, 700_000]),
            ],
        ),
        ("as", &assemblyscript),
    ] {
        let profile = heap_of(&format!("heap-{program}.wasm"), &[]);
        for (function, expected) in functions {
            assert_eq!(
                figures(&profile, function),
                *expected,
                "{function} in {program}"
            );
        }
        assert_eq!(doubts(&profile), [""; 0], "{program}");
    }
}

#[test]
#[ignore = "needs guests/build"]
fn emscripten_s_allocators_are_exact() {
    for allocator in ["dlmalloc", "emmalloc", "mimalloc"] {
        for build in ["", "-no-dwarf"] {
            let profile = heap_of(&format!("emscripten-{allocator}{build}.wasm"), &[]);
            assert_eq!(
                figures(&profile, "_start"),
                [9, 8_101_902, 862],
                "{allocator}{build}"
            );
            assert_eq!(doubts(&profile), [""; 0], "{allocator}{build}");
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn rust_s_allocators_are_exact_unless_their_frees_are_inlined() {
    let churn = figures(&heap_of("heap-rust-release.wasm", &[]), "heaps::churn");
    assert!(churn[0] > 3000 && churn[2] > 1000, "{churn:?}");
    for allocator in ["rust", "talc", "rlsf", "wee", "lol", "dlmalloc"] {
        for build in [
            "release-no-dwarf",
            "lto",
            "lto-no-dwarf",
            "small",
            "small-no-dwarf",
        ] {
            let program = format!("heap-{allocator}-{build}.wasm");
            let profile = heap_of(&program, &[]);
            let hides_frees = matches!(allocator, "wee" | "lol") && build.starts_with("lto");
            assert_eq!(
                profile.sample_type("inuse_space").is_none(),
                hides_frees,
                "{program}"
            );
            let says_why = profile.notes.iter().any(|note| note.contains("inlined"));
            assert!(says_why == hides_frees, "{program}: {:?}", profile.notes);
            assert!(
                hides_frees || profile.notes.is_empty(),
                "{program}: {:?}",
                profile.notes
            );
            for (function, expected) in RUST.into_iter().chain([("heaps::churn", churn)]) {
                let allocated = [0, 1].map(|column| under(&profile, column, &[function]));
                assert_eq!(allocated, expected[..2], "{function} in {program}");
                assert!(
                    hides_frees || figures(&profile, function) == expected,
                    "{function} in {program}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn a_freed_vector_is_not_taken_for_the_leak() {
    for build in ["release", "lto", "small"] {
        let profile = heap_of(&format!("heap-talc-leak-{build}.wasm"), &[]);
        let column = profile.sample_type("inuse_space").unwrap();
        let leaks = profile.samples().filter(|it| it.values[column] >= 1000);
        let leaks = leaks.map(|sample| {
            let stacks = std::iter::successors(Some(sample.stack), |it| profile.stack(*it).caller);
            let mut frames =
                stacks.flat_map(|it| profile.frames(profile.location(profile.stack(it).location)));
            let main = frames.find(|frame| frame.function.name == "heap_talc_leak::main");
            (main.unwrap().line.line, sample.values[column])
        });
        assert_eq!(Vec::from_iter(leaks), [(15, 100_000)], "{build}");
        assert_eq!(profile.notes, [""; 0], "{build}");
    }
}

#[test]
#[ignore = "needs guests/build"]
fn no_stack_has_a_frame_of_an_inlined_allocator() {
    let named_later = Sandbox::new();
    named_later.succeed(&[
        "run",
        "-e",
        "heap",
        "-o",
        "bare.pb.gz",
        &built("heap-rust-lto-no-dwarf.wasm"),
    ]);
    let symbols = built("heap-rust-lto.wasm");
    named_later.succeed(&[
        "convert",
        "bare.pb.gz",
        "--symbols",
        &symbols,
        "-o",
        "wasmheat.pb.gz",
    ]);
    let recorded =
        ["rust", "talc", "wee", "dlmalloc"].map(|it| heap_of(&format!("heap-{it}-lto.wasm"), &[]));
    for profile in recorded.into_iter().chain([named_later.profile()]) {
        assert!(
            profile
                .functions()
                .any(|(_, it)| it.file.ends_with("lib.rs"))
        );
        let mut names = profile
            .samples()
            .flat_map(|it| profile.stack_names(it.stack));
        let parts = [
            "GlobalAlloc",
            "__rust_alloc",
            "__rdl_",
            "talc::base",
            "wee_alloc",
            "dlmalloc::d",
        ];
        let found = names.find(|name| parts.iter().any(|part| name.contains(part)));
        assert_eq!(found, None);
    }
}

#[test]
#[ignore = "needs guests/build"]
fn an_allocator_that_is_inlined_is_noticed_with_and_without_dwarf() {
    for (program, note) in [
        ("inlined", "inlined has changed the state of malloc"),
        (
            "inlined-dwarf",
            "malloc is inlined in places, such as inlined",
        ),
        ("rust-custom-lto", "is inlined wherever it is called"),
        (
            "rust-custom-lto-no-dwarf",
            "is inlined wherever it is called",
        ),
        ("zig-fast", "WasmAllocator.free is inlined in places"),
    ] {
        let profile = heap_of(&format!("heap-{program}.wasm"), &[]);
        assert_eq!(profile.sample_type("inuse_space"), None, "{program}");
        let notes = &profile.notes;
        assert!(
            notes.iter().any(|it| it.contains(note)),
            "{program}: {notes:?}"
        );
    }
    let notes = heap_of("heap-header-lto.wasm", &[]).notes;
    assert!(
        matches!(&notes[..], [note] if note.contains("heap-header.rs is inlined")),
        "{notes:?}"
    );
    let zig = heap_of("heap-zig-fast.wasm", &[]);
    assert_eq!(under(&zig, 1, &["known.spike"]), 8_000_000);

    let sandbox = Sandbox::new();
    let program = built("heap-inlined.wasm");
    sandbox.succeed(&[
        "run",
        "-e",
        "heap",
        "--invoke",
        "through_pointers",
        &program,
    ]);
    assert_eq!(
        figures(&sandbox.profile(), "through_pointers"),
        [10_000, 640_000, 0]
    );
    assert_eq!(sandbox.profile().notes, [""; 0]);
}

#[test]
#[ignore = "needs guests/build"]
fn a_component_has_the_figures_of_its_module() {
    let module = std::fs::read(built("heap-c.wasm")).unwrap();
    let sandbox = Sandbox::with("c.wasm", as_component(&module));
    sandbox.succeed(&["run", "-e", "heap", "c.wasm"]);
    let profile = sandbox.profile();
    assert_eq!(figures(&profile, "main"), [9, 8_101_902, 862]);
    let column = |name| under(&profile, profile.sample_type(name).unwrap(), &["spike"]);
    assert_eq!(column("peak_space"), 8_000_000);
    assert!(column("grown_space") > 7_800_000);
    let stack = HeapSummary::of(&profile).unwrap().shadow_stack.unwrap();
    assert!((20_000..20_200).contains(&stack), "{stack}");
}

#[test]
#[ignore = "needs guests/build"]
fn periodic_allocations_are_right_exact_and_sampled() {
    let exact = heap_of("heap-periodic.wasm", &[]);
    assert_eq!(figures(&exact, "large"), [1000, 100_000_000, 0]);
    assert_eq!(figures(&exact, "small"), [18_000, 144_000, 0]);
    // 174 samples are expected, so chance moves the figures by 7%.
    let sampled = heap_of("heap-periodic.wasm", &["--heap-rate", "512KiB"]);
    let [objects, bytes, _] = figures(&sampled, "large");
    assert!((650..1350).contains(&objects) && (65_000_000..135_000_000).contains(&bytes));
    assert_eq!(figures(&sampled, "main")[2], 0);
}

#[test]
#[ignore = "needs guests/build"]
fn lua_s_totals_are_those_that_it_counts_itself() {
    let sandbox = Sandbox::new();
    let scripts = format!("{}::/scripts", in_repository("guests/scripts"));
    let guest = [
        "--dir",
        &scripts,
        &built("heap-lua.wasm"),
        "/scripts/workload.lua",
        "30",
    ];
    let printed = sandbox
        .succeed(&[&["run", "-e", "heap"], &guest[..]].concat())
        .stdout;
    let counted = printed.lines().last().unwrap().split(' ');
    let counted: Vec<i64> = counted.map(|number| number.parse().unwrap()).collect();
    let profile = sandbox.profile();
    let ours = (0..5).map(|column| under(&profile, column, &["counting_allocator"]));
    assert_eq!(Vec::from_iter(ours), counted);
    assert!(counted[0] > 50_000);
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_compute_the_same_and_free_what_they_allocate() {
    for name in ["sqlite", "lua", "json"] {
        let sandbox = Sandbox::new();
        let run = |options: &[&str]| {
            let finished = finish(sandbox.command(options).args(command_line(name, 1)));
            assert_eq!(finished.status, Some(0), "{}", finished.stderr);
            finished.stdout
        };
        assert_eq!(run(&["run"]), run(&["run", "-e", "heap"]));
        let profile = sandbox.profile();
        let summary = HeapSummary::of(&profile).unwrap();
        let notes = profile
            .notes
            .iter()
            .filter(|it| !it.contains("it holds Lua"));
        assert_eq!(notes.count(), 0, "{:?}", profile.notes);
        assert!(
            summary.in_use.unwrap().bytes < 10_000,
            "{name}: {summary:?}"
        );
        assert!((100_000..summary.linear_memory.unwrap()).contains(&summary.peak.unwrap()));
    }
}
