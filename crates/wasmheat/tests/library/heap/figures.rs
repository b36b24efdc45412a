//! The figures of a heap profile, and their bounds.

use super::*;

#[test]
fn a_leak_a_spike_and_growth_are_told_apart() {
    let profile = profile(
        heap(),
        r#"(func $early (drop (call $malloc (i32.const 100))))
           (func $spike (call $free (call $malloc (i32.const 200000))))
           (func $late (drop (call $malloc (i32.const 7))) (drop (call $malloc (i32.const 0))))
           (func $run (export "run") (param i32) (call $early) (call $spike) (call $late))"#,
        0,
    );
    assert_eq!(
        column(&profile, "alloc_objects"),
        "run;early 1, run;late 2, run;spike 1"
    );
    assert_eq!(
        column(&profile, "alloc_space"),
        "run;early 100, run;late 7, run;spike 200000"
    );
    assert_eq!(column(&profile, "inuse_objects"), "run;early 1, run;late 2");
    assert_eq!(column(&profile, "inuse_space"), "run;early 100, run;late 7");
    assert_eq!(
        column(&profile, "peak_space"),
        "run;early 100, run;spike 200000"
    );
    assert_eq!(column(&profile, "grown_space"), "run;spike 196608");
    assert_eq!(profile.notes, [""; 0]);

    let mut stored = Vec::new();
    profile
        .write(wasmheat::profile::Format::Pprof, &mut stored)
        .unwrap();
    let summary = HeapSummary::of(&Profile::from_bytes(&stored).unwrap()).unwrap();
    assert_eq!(
        (summary.linear_memory, summary.peak, summary.rate),
        (Some(4 << 16), Some(200_100), None)
    );
    let sizes = [
        (1, (1, 0)),
        (8, (1, 7)),
        (128, (1, 100)),
        (1 << 18, (1, 200_000)),
    ];
    let sizes =
        sizes.map(|(limit, (objects, bytes))| (limit, wasmheat::Allocations { objects, bytes }));
    assert_eq!(summary.sizes, BTreeMap::from(sizes));
}

#[test]
fn the_profile_survives_running_out_of_memory() {
    let text = format!(
        r#"(module {} (func $run (export "run") (param i32) (loop $more (drop (call $malloc (i32.const 60000))) (br $more))))"#,
        ALLOCATOR.replace(r#""memory") 1"#, r#""memory") 1 10"#)
    );
    let (result, profile) = Guest::new(heap(), &text).profile_once(0);
    assert!(result.unwrap_err().is::<wasmtime::Trap>());
    assert_eq!(column(&profile, "inuse_space"), "run 600000");
    assert_eq!(total(&profile, "grown_space"), 9 << 16);
    assert_note(&profile, "memory.grow failed 1 time, last for 65536 bytes");
}

#[test]
fn deep_and_many_stacks_are_cut_and_folded_with_their_totals_kept() {
    let tree = r#"(func $run (export "run") (param $depth i32)
      (if (i32.eqz (local.get $depth)) (then (drop (call $malloc (i32.const 10))) (return)))
      (call $run (i32.sub (local.get $depth) (i32.const 1)))
      (call $run (i32.sub (local.get $depth) (i32.const 1))))"#;
    let folded = profile(heap().max_stacks(50), tree, 12);
    assert_eq!(total(&folded, "inuse_space"), 40960);
    assert_eq!(by_stack(&folded, 0)["[folded];run"], 4096 - 50);
    assert_note(&folded, "4046 of 4096 allocations");
    let cut = profile(heap().max_depth(2), tree, 5);
    assert_eq!(column(&cut, "alloc_objects"), "[truncated];run;run 32");
}

#[test]
fn our_memory_is_bounded_by_the_guest_s() {
    let text = r#"(module (memory 1) (func $free (param i32))
      (func $malloc (param i32) (result i32) (local.get 0))
      (func $run (export "run") (param $left i32)
        (loop $next (drop (call $malloc (local.get $left)))
          (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))))"#;
    let profile = Guest::new(heap(), text).profile_once(10_000).1;
    assert_eq!(
        (
            total(&profile, "alloc_objects"),
            total(&profile, "inuse_objects")
        ),
        (10_000, 8192)
    );
    assert_note(&profile, "1808 blocks do not count as in use");
}

#[test]
fn the_shadow_stack_s_deepest_point_needs_no_allocation() {
    let functions = r#"(global $__stack_pointer (mut i32) (i32.const 60000))
      (func $run (export "run") (param $depth i32) (local $frame i32)
        (global.set $__stack_pointer (local.tee $frame (i32.sub (global.get $__stack_pointer) (i32.const 48))))
        (if (i32.eq (local.get $depth) (i32.const 8)) (then (drop (call $malloc (i32.const 5000)))))
        (if (local.get $depth) (then (call $run (i32.sub (local.get $depth) (i32.const 1)))))
        (global.set $__stack_pointer (i32.add (local.get $frame) (i32.const 48))))"#;
    let deepest = |rate| {
        HeapSummary::of(&profile(heap().heap_rate(rate), functions, 9))
            .unwrap()
            .shadow_stack
    };
    assert_eq!((deepest(0), deepest(10)), (Some(480), Some(96)));
}
