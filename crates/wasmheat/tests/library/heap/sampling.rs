//! Sampled heaps are unbiased.

use super::*;

#[test]
fn sampling_is_unbiased_for_a_periodic_guest_and_invents_no_leak() {
    let profile = profile(
        heap().heap_rate(4096),
        r#"(func $large (result i32) (call $malloc (i32.const 2000)))
           (func $small (result i32) (call $malloc (i32.const 48)))
           (func $run (export "run") (param $left i32)
             (loop $next
               (call $free (call $large))
               (drop (call $realloc (call $small) (i32.const 0)))
               (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))"#,
        400_000,
    );
    // The small blocks get 4,700 samples, so chance moves their figures by 1.5%.
    let (objects, bytes) = (by_stack(&profile, 0), by_stack(&profile, 1));
    for (stack, size) in [("run;large", 2000.0), ("run;small", 48.0)] {
        assert!(
            (objects[stack] as f64 / 400_000.0 - 1.0).abs() < 0.08,
            "{objects:?}"
        );
        assert!(
            (bytes[stack] as f64 / 400_000.0 / size - 1.0).abs() < 0.08,
            "{bytes:?}"
        );
    }
    assert_eq!(
        (
            total(&profile, "inuse_objects"),
            total(&profile, "inuse_space")
        ),
        (0, 0)
    );
}

#[test]
fn an_instance_s_first_allocation_is_no_likelier_to_be_sampled() {
    let guest = guest(
        heap().heap_rate(1000),
        r#"(func $run (export "run") (param i32) (drop (call $malloc (i32.const 500))))"#,
    );
    guest.profiler.start().unwrap();
    for _ in 0..2000 {
        let (mut store, run) = guest.instantiate();
        (guest
            .profiler
            .observe(&mut store, |store| run.call(store, 0).unwrap()))
        .unwrap();
    }
    let profile = guest.profiler.stop().unwrap();
    assert!((1700..2300).contains(&total(&profile, "alloc_objects")));
    assert_eq!(total(&profile, "inuse_space"), 0, "the stores are gone");
}
