//! Heap profiles of programs from real toolchains.

use wasmheat::{HeapSummary, Profile};

use crate::real_programs::command_line;
use crate::support::{Sandbox, as_component, built, finish, in_repository, under};

/// Objects and bytes allocated, and bytes in use, beneath a function.
fn figures(profile: &Profile, function: &str) -> [i64; 3] {
    ["alloc_objects", "alloc_space", "inuse_space"]
        .map(|name| under(profile, profile.sample_type(name).unwrap(), &[function]))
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
#[ignore = "needs guests/build"]
fn each_language_s_known_allocations_are_exact() {
    const LEAK: [i64; 3] = [3, 300, 300];
    const SPIKE: [i64; 3] = [1, 8_000_000, 0];
    const RESIZE: [i64; 3] = [3, 100_066, 50];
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
    let rust = [
        ("heaps::leak", LEAK),
        ("heaps::spike", SPIKE),
        ("heaps::resize", RESIZE),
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
        ("rust", &rust),
        ("rust-custom", &rust),
        ("zig", &zig),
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
        let is_about_sizes = |note: &&String| !note.starts_with("memory.grow failed");
        assert_eq!(profile.notes.iter().find(is_about_sizes), None, "{program}");
    }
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
fn an_inlined_free_is_not_taken_for_a_leak() {
    let profile = heap_of("heap-zig-fast.wasm", &[]);
    assert_eq!(under(&profile, 1, &["known.spike"]), 8_000_000);
    assert_eq!(profile.sample_type("inuse_space"), None);
    assert!(
        profile
            .notes
            .iter()
            .any(|note| note.contains("is inlined in places"))
    );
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
        assert_eq!(profile.notes, [""; 0]);
        assert!(
            summary.in_use.unwrap().bytes < 10_000,
            "{name}: {summary:?}"
        );
        assert!((100_000..summary.linear_memory.unwrap()).contains(&summary.peak.unwrap()));
    }
}
