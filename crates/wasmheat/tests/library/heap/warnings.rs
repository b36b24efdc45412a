//! What a heap profile says of the heaps that it cannot see, and of which guests.

use super::*;

const LEAK: &str = r#"(func $run (export "run") (param i32) (if (local.get 0) (then (drop (call $malloc (local.get 0))))))"#;
const RUN: &str = r#"(func (export "run") (param i32))"#;
const GROWS: &str = "(memory 1) (func (drop (memory.grow (i32.const 1))))";

/// Another module of the same profiler.
fn beside(first: &Guest, name: &str, fields: &str) -> Guest {
    let wasm = Wasm::from_bytes(name, format!("(module {fields} {RUN})")).unwrap();
    let module = first.profiler.compile_module(first.module.engine(), &wasm);
    Guest {
        module: module.unwrap(),
        ..first.clone()
    }
}

#[test]
fn a_known_name_with_other_parameters_always_warns() {
    let with = |function: &str| profile(heap(), &format!("{function} {LEAK}"), 5);
    let calloc = with("(func $calloc (param i32) (result i32) (i32.const 0))");
    assert_note(&calloc, "calloc does not have the parameters");
    assert_eq!(column(&calloc, "inuse_space"), "run 5");

    let frees_unseen = with("(func $dlfree (param i32 i32))");
    assert_note(&frees_unseen, "dlfree does not have the parameters");
    assert_eq!(frees_unseen.sample_type("inuse_space"), None);
    let passes_on = with("(func $dlfree (param i32 i32) (call $free (local.get 1)))");
    assert_note(&passes_on, "dlfree does not have the parameters");
    assert_eq!(column(&passes_on, "inuse_space"), "run 5");

    let functions = format!("(func $dlfree (param i32 i32)) {LEAK}");
    let described = profile(heap().allocator("dlfree(_, ptr)"), &functions, 5);
    assert_eq!(described.notes, [""; 0]);
}

#[test]
fn an_interpreter_that_is_not_followed_is_named() {
    for (text, note) in [
        (
            "<class_fields_init>",
            "the loop of its QuickJS was not found",
        ),
        ("JSMSG_OVER_RECURSED", "it holds SpiderMonkey"),
        ("RUBY_GC_HEAP_FREE_SLOTS", "only version 3.4 is known"),
        ("MONO_LOG_LEVEL", "it holds .NET"),
    ] {
        assert_note(
            &profile(heap(), &format!(r#"(data "{text}") {LEAK}"#), 5),
            note,
        );
    }
}

#[test]
fn a_helper_module_needs_no_allocator_but_one_that_grows_its_memory_does() {
    let main = guest(heap(), LEAK);
    let notes = || {
        main.profiler.start().unwrap();
        main.profiler.observe(&mut main.store(), |_| {}).unwrap();
        main.profiler.stop().unwrap().notes
    };
    beside(&main, "no-memory.wat", "");
    beside(
        &main,
        "helper.wat",
        r#"(import "main" "memory" (memory 1))"#,
    );
    assert_eq!(notes(), [""; 0]);
    beside(&main, "grows.wat", GROWS);
    assert!(matches!(&notes()[..], [note] if note.contains("no allocator was found in grows.wat")));
}

#[test]
fn a_closure_s_profile_is_about_the_guests_that_it_ran() {
    let main = guest(heap(), LEAK);
    let unknown = beside(&main, "unknown.wat", GROWS);
    let collected = "(memory 1) (func $runtime.alloc (param i32) (result i32) (i32.const 8))";
    beside(&main, "collected.wat", collected);
    for size in [5, 0] {
        let (_, profile) = main.profile_once(size);
        assert_eq!(profile.notes, [""; 0]);
        assert_eq!(total(&profile, "inuse_space"), i64::from(size));
    }
    let (_, profile) = unknown.profile_once(0);
    assert_note(&profile, "no allocator was found in unknown.wat");
    assert_eq!((profile.notes.len(), profile.sample_types().len()), (1, 1));
}

/// It frees what it is given by itself, through the function that its export `drop` calls.
const STRIPPED: &str = r#"(module (memory 1)
  (func (param i32) (result i32) (i32.const 64))
  (func (param i32))
  (func (export "make") (param i32) (result i32) (call 0 (local.get 0)))
  (func (export "drop") (param i32) (call 1 (local.get 0)))
  (func (export "run") (param i32) (call 1 (call 2 (local.get 0)))))"#;

#[test]
fn a_free_that_passes_its_export_by_is_no_leak() {
    let run = |allocators: [&str; 2]| {
        let builder = allocators.into_iter().fold(heap(), Builder::allocator);
        let mut guest = Guest::new(builder, "(module)");
        // Text would get names in its DWARF.
        let wasm = Wasm::from_bytes("stripped.wasm", wat::parse_str(STRIPPED).unwrap()).unwrap();
        guest.module = guest
            .profiler
            .compile_module(guest.module.engine(), &wasm)
            .unwrap();
        guest.profile_once(40).1
    };
    let by_exports = run(["make(size)", "drop(ptr)"]);
    assert_eq!(by_exports.sample_type("inuse_space"), None);
    assert_note(&by_exports, "without calling its export drop");

    let by_numbers = run(["func[0](size)", "func[1](ptr)"]);
    let total = |name| by_numbers.total(by_numbers.sample_type(name).unwrap());
    assert_eq!((total("alloc_space"), total("inuse_space")), (40, 0));
}
