//! Copies of an allocator that have no function of their own, in modules without DWARF.

use super::*;

/// The top of the heap is in a global, at an address, or in an array that has one for each size.
const PLACES: [(&str, &str); 3] = [
    ("(global.get $top)", "(global.set $top"),
    (
        "(i32.load (i32.const 2000))",
        "(i32.store offset=2000 (i32.const 0)",
    ),
    (
        "(i32.load offset=2000 (i32.and (local.get 0) (i32.const 4)))",
        "(i32.store (i32.add (i32.and (local.get 0) (i32.const 4)) (i32.const 2000))",
    ),
];

/// `run` calls `malloc(16)`, and then `other` unless its argument is 0. In `functions`, `BUMP` is
/// the allocator's own code, and `STORE` opens a store to its state.
fn each_allocator(functions: &str) -> impl Iterator<Item = Guest> {
    PLACES.into_iter().map(move |(load, store)| {
        let text = format!(
            r#"(module (memory 1) (global $top (mut i32) (i32.const 0))
              (global $sp (mut i32) (i32.const 60000))
              {functions}
              (func $malloc (param i32) (result i32)
                FRAME (i32.store (i32.const 1500) (i32.const 12)) BUMP (i32.add {load} (i32.const 4096)))
              (func $free (param i32))
              (func $run (export "run") (param i32)
                (drop (call $malloc (i32.const 16)))
                (if (local.get 0) (then (call $other (i32.const 16))))))"#
        );
        let text = (text.replace("BUMP", "STORE (i32.add LOAD (local.get 0)))"))
            .replace("FRAME", "(global.set $sp (i32.sub (global.get $sp) (i32.const 16)))")
            .replace("STORE", store)
            .replace("LOAD", load);
        Guest::new(heap(), &text)
    })
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    assert_eq!(profile.notes, [""; 0]);
    assert_eq!(column(profile, "inuse_space"), "run 16");
}

#[test]
fn a_copy_that_runs_takes_the_figures_in_use_away_and_one_that_does_not_is_harmless() {
    for guest in each_allocator("(func $other (param i32) BUMP)") {
        assert_whole(&guest.profile_once(0).1);
        let (result, profile) = guest.profile_once(1);
        result.unwrap();
        assert_note(&profile, "other has changed the state of malloc");
        assert_eq!(column(&profile, "alloc_space"), "run 16");
        let types = ["inuse_space", "peak_space"].map(|name| profile.sample_type(name));
        assert_eq!(types, [None; 2]);
    }
}

#[test]
fn snapshots_from_before_and_after_a_copy_has_run_still_have_a_difference() {
    let guest = each_allocator("(func $other (param i32) BUMP)")
        .next()
        .unwrap();
    let (mut store, run) = guest.instantiate();
    guest.profiler.start().unwrap();
    let [before, after] = [0, 1].map(|argument| {
        let call = |store: &mut Store<()>| run.call(store, argument).unwrap();
        guest.profiler.observe(&mut store, call).unwrap();
        guest.profiler.snapshot().unwrap()
    });
    assert_eq!([&before, &after].map(|it| it.sample_types().len()), [6, 3]);
    assert_eq!(
        column(&after.since(&before).unwrap(), "alloc_space"),
        "run 16"
    );
    assert!(before.since(&after).is_err());
}

#[test]
fn a_copy_shows_by_calling_the_allocator_s_helper() {
    let functions =
        "(func $refill (param i32) BUMP) (func $other (param i32) (call $refill (local.get 0)))
        (func $calloc (param i32 i32) (result i32) (call $refill (local.get 0)) (i32.const 0))";
    for guest in each_allocator(functions) {
        assert_note(&guest.profile_once(1).1, "other has changed the state");
    }
}

#[test]
fn sharing_a_stack_pointer_or_errno_and_reading_or_setting_up_the_state_are_no_copies() {
    for other in [
        "FRAME",
        "(i32.store (i32.const 1500) (i32.add (i32.load (i32.const 1500)) (local.get 0)))",
        "(drop LOAD)",
        "STORE (local.get 0))",
        "(call $__wasm_call_ctors (local.get 0))",
    ] {
        let functions =
            format!("(func $__wasm_call_ctors (param i32) BUMP) (func $other (param i32) {other})");
        each_allocator(&functions).for_each(|guest| assert_whole(&guest.profile_once(1).1));
    }
}

#[test]
fn what_an_allocator_calls_through_a_pointer_is_its_own() {
    let functions = "(table funcref (elem $refill)) (func $refill (param i32) BUMP)
        (func $zalloc (param i32) (result i32) (call_indirect (param i32) (local.get 0) (i32.const 0)) (i32.const 0))
        (func $other (param i32) (drop (call $zalloc (local.get 0))))";
    each_allocator(functions).for_each(|guest| assert_whole(&guest.profile_once(1).1));
}

#[test]
fn a_linked_malloc_is_no_proof_that_rust_uses_it() {
    let with_grower = |body: &str| {
        let functions = format!(
            r#"(func $"alloc::raw_vec::finish_grow" (param i32) {body})
               (func $run (export "run") (param i32) (call $"alloc::raw_vec::finish_grow" (i32.const 9)))"#
        );
        profile(heap(), &functions, 0)
    };
    let through_malloc = with_grower("(drop (call $malloc (local.get 0)))");
    assert_eq!(column(&through_malloc, "inuse_space"), "run 9");
    assert_eq!(through_malloc.notes, [""; 0]);
    let by_itself = with_grower("");
    assert_note(&by_itself, "the global allocator of test.wat is inlined");
    assert_eq!(by_itself.sample_type("inuse_space"), None);
}
