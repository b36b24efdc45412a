//! Which functions count as allocators, and what their calls mean.

use super::*;

#[test]
fn resizing_moves_shrinks_fails_and_frees() {
    let profile = profile(
        heap(),
        r#"(func $make (result i32) (call $malloc (i32.const 100)))
           (func $move (drop (call $realloc (call $make) (i32.const 300))))
           (func $shrink (drop (call $realloc (call $make) (i32.const 1))))
           (func $fail (drop (call $realloc (call $make) (i32.const -1))) (drop (call $malloc (i32.const -1))))
           (func $empty (drop (call $realloc (call $make) (i32.const 0))) (call $free (i32.const 0)))
           (func $run (export "run") (param i32) (call $move) (call $shrink) (call $fail) (call $empty))"#,
        0,
    );
    assert_eq!(total(&profile, "alloc_objects"), 6);
    assert_eq!(
        column(&profile, "inuse_space"),
        "run;fail;make 100, run;move 300, run;shrink 1"
    );
}

/// No rewriting can see that one allocator leads to the other.
const INDIRECT: &str = r#"
  (table funcref (elem $malloc))
  (func $PyMem_Malloc (param i32) (result i32)
    (if (i32.eq (local.get 0) (i32.const 13)) (then unreachable))
    (call_indirect (param i32) (result i32) (i32.add (local.get 0) (i32.const 8)) (i32.const 0)))
  (func $run (export "run") (param $size i32) (local $left i32)
    (local.set $left (i32.const 20000))
    (loop $next
      (drop (call $PyMem_Malloc (local.get $size)))
      (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))"#;

#[test]
fn an_allocator_that_calls_another_counts_once_even_after_a_trap_in_it() {
    for (rate, margin) in [(0, 0.0), (200, 0.06)] {
        let guest = guest(heap().heap_rate(rate), INDIRECT);
        let (mut store, run) = guest.instantiate();
        let work = |store: &mut Store<()>| {
            run.call(&mut *store, 13).unwrap_err();
            run.call(store, 100).unwrap();
        };
        let profile = guest.profiler.profile(&mut store, work).unwrap().1;
        let stacks = by_stack(&profile, 1);
        assert_eq!(stacks["run"], total(&profile, "alloc_space"));
        assert!(
            (stacks["run"] as f64 / 2e6 - 1.0).abs() <= margin,
            "{stacks:?}"
        );
    }
}

#[test]
fn another_allocator_can_be_described() {
    let text = r#"(module (memory i64 1)
      (func $get (param $pool i32) (param $out i64) (param $count i32) (param $size i64) (result i32)
        (i64.store (local.get $out) (i64.mul (local.get $size) (i64.const 64)))
        (i64.eq (local.get $size) (i64.const 9)))
      (func $put (param f32 i64))
      (func $run (export "run") (param i32)
        (drop (call $get (i32.const 0) (i64.const 8) (i32.const 3) (i64.const 5)))
        (drop (call $get (i32.const 0) (i64.const 8) (i32.const 2) (i64.const 9)))
        (drop (call $get (i32.const 0) (i64.const 8) (i32.const 2) (i64.const 2)))
        (call $put (f32.const 0) (i64.const 128))
        (drop (memory.grow (i64.const 2)))))"#;
    let run = |descriptions: &[&str]| {
        let builder = descriptions
            .iter()
            .copied()
            .fold(heap(), Builder::allocator);
        Guest::new(builder, text).profile_once(0).1
    };
    let both = run(&["get(_, out, count, size)", "p*t(_, ptr)"]);
    assert_eq!(
        (total(&both, "alloc_space"), total(&both, "inuse_space")),
        (19, 15)
    );
    assert_note(&both, "131072 of 131072 bytes of growth came from outside");

    let no_free = run(&["get(_, out, count, size)", "put(ptr)"]);
    let types = Vec::from_iter(no_free.sample_types().iter().map(|ty| ty.name.as_str()));
    assert_eq!(types, ["alloc_objects", "alloc_space", "grown_space"]);
    assert_note(&no_free, "what is in use is left out");
    assert_note(&no_free, "the allocator put was not used");

    let neither = run(&[]);
    assert_eq!(
        (
            neither.sample_types().len(),
            column(&neither, "grown_space")
        ),
        (1, "run 131072".into())
    );
    assert_note(&neither, "no function has the name of a known one");

    for (description, cause) in [
        ("get", "a name and its parameters"),
        ("get(bytes)", "`bytes`"),
        ("get(_)", "neither"),
    ] {
        let error = heap()
            .allocator(description)
            .build()
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_described_free_may_free_other_blocks_too() {
    let profile = profile(
        heap().allocator("drop_owner(ptr)"),
        r#"(func $drop_owner (param i32) (call $free (i32.load (local.get 0))) (call $free (local.get 0)))
           (func $run (export "run") (param $owner i32)
             (i32.store (local.tee $owner (call $malloc (i32.const 4))) (call $malloc (i32.const 90)))
             (call $drop_owner (local.get $owner)))"#,
        0,
    );
    assert_eq!(
        (
            total(&profile, "alloc_space"),
            total(&profile, "inuse_space")
        ),
        (94, 0)
    );
}

#[test]
fn a_function_that_only_has_an_allocator_s_name_does_no_harm() {
    let text = r#"(module (memory 1) (func $free (param i32))
      (func $posix_memalign (param i32 i32 i32) (result i32) (i32.const 0))
      (func $malloc (param i32) (result i32) (local.get 0))
      (func $calloc (param f64) (result f64) (local.get 0))
      (func $run (export "run") (param i32)
        (drop (call $posix_memalign (i32.const 65534) (i32.const 1) (i32.const 1)))
        (drop (call $posix_memalign (i32.const -4) (i32.const 1) (i32.const 1)))
        (drop (call $malloc (i32.const -16)))
        (drop (call $malloc (i32.const 8)))
        (drop (call $malloc (i32.const 8)))))"#;
    let (result, profile) = Guest::new(heap(), text).profile_once(0);
    result.unwrap();
    assert_eq!(
        (
            total(&profile, "alloc_space"),
            total(&profile, "inuse_space")
        ),
        (16, 8)
    );
    assert_note(&profile, "handed out again with no free seen (1)");
}

#[test]
fn parameters_that_an_optimizer_has_left_are_told_apart_by_their_constants() {
    const SELF: &str = "(i32.const 5000)";
    const ALIGN: &str = "(i32.const 8)";
    const SIZE: &str = "(i32.const 24)";
    const BLOCK: &str = "(local.get 0)";
    const PLACE: &str = "(i32.const 7001)";
    for (to_allocate, to_free) in [
        (
            &[SELF, ALIGN, SIZE, PLACE][..],
            &[SELF, BLOCK, ALIGN, SIZE, PLACE][..],
        ),
        (&[SELF, ALIGN, SIZE], &[SELF, BLOCK, ALIGN, SIZE]),
        (&[SELF, SIZE, ALIGN], &[SELF, BLOCK, SIZE]),
        (&[ALIGN, SIZE, PLACE], &[BLOCK, ALIGN, SIZE]),
        (&[ALIGN, SIZE], &[BLOCK, SIZE]),
        (&[SIZE, ALIGN], &[SELF, BLOCK]),
        (&[SIZE], &[BLOCK]),
    ] {
        let types = |arguments: &[&str]| "i32 ".repeat(arguments.len());
        let functions = format!(
            r#"(func $"<app::Heap<8> as core::alloc::global::GlobalAlloc>::alloc" (param {}) (result i32) (call $sbrk {SIZE}))
               (func $"talc::base::Talc<S,B>::deallocate" (param {}))
               (func $make (result i32) (call $"<app::Heap<8> as core::alloc::global::GlobalAlloc>::alloc" {}))
               (func $run (export "run") (param i32)
                 (drop (call $make)) (local.set 0 (call $make))
                 (call $"talc::base::Talc<S,B>::deallocate" {}))"#,
            types(to_allocate),
            types(to_free),
            to_allocate.concat(),
            to_free.concat(),
        );
        let profile = profile(heap(), &functions, 0);
        let figures = ["alloc_space", "inuse_space"].map(|name| total(&profile, name));
        assert_eq!(figures, [48, 24], "{to_allocate:?}, {to_free:?}");
    }
}

#[test]
fn a_constant_block_on_a_dead_path_does_not_move_the_parameter() {
    let functions = r#"(func $"talc::base::Talc<S,B>::deallocate" (param i32 i32))
      (func $run (export "run") (param i32)
        (if (local.get 0) (then (call $"talc::base::Talc<S,B>::deallocate" (i32.const 1) (local.get 0))))
        (call $"talc::base::Talc<S,B>::deallocate" (call $malloc (i32.const 9)) (local.get 0)))"#;
    let profile = profile(heap(), functions, 0);
    assert_eq!((total(&profile, "inuse_space"), profile.notes), (0, vec![]));
}

#[test]
fn a_block_with_a_header_is_freed_whether_or_not_its_allocation_was_inlined() {
    let functions = r#"
      (func $__rust_alloc (param i32 i32) (result i32)
        (i32.add (call $malloc (i32.add (local.get 0) (i32.const 8))) (i32.const 8)))
      (func $__rust_dealloc (param i32 i32 i32) (call $free (i32.sub (local.get 0) (i32.const 8))))
      (func $release (param i32) (call $__rust_dealloc (local.get 0) (i32.const 0) (i32.const 1)))
      (func $run (export "run") (param i32)
        (call $release (call $__rust_alloc (i32.const 100) (i32.const 1)))
        (call $release (i32.add (call $malloc (i32.const 28)) (i32.const 8))))"#;
    let profile = profile(heap(), functions, 0);
    assert_eq!(
        ["alloc_space", "inuse_space"].map(|it| total(&profile, it)),
        [128, 0]
    );
}

#[test]
fn a_collected_heap_has_no_figures_in_use() {
    let profile = profile(
        heap(),
        r#"(func $runtime.alloc (param i32 i32 i32) (result i32) (call $sbrk (local.get 0)))
           (func $main.run (export "run") (param i32)
             (drop (call $runtime.alloc (i32.const 24) (i32.const 0) (i32.const 0))))"#,
        0,
    );
    assert_eq!(column(&profile, "alloc_space"), "main.run 24");
    assert_eq!(profile.sample_type("inuse_space"), None);
    assert_note(
        &profile,
        "a garbage collector frees the blocks of runtime.alloc",
    );
}
