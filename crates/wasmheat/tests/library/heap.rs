//! Heap profiles of guests whose every allocation is known.

use std::collections::BTreeMap;
use std::sync::mpsc;

use wasmheat::{Builder, Event, HeapSummary, Profile, Profiler, Wasm};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

use crate::support::{Guest, by_stack, summary};

/// It never reuses a block, grows the memory as it must, and fails beyond 1 GiB.
const ALLOCATOR: &str = r#"
  (memory (export "memory") 1)
  (global $next (mut i32) (i32.const 64))
  (func $sbrk (param $size i32) (result i32) (local $block i32) (local $pages i32)
    (if (i32.gt_u (local.get $size) (i32.const 0x40000000)) (then (return (i32.const 0))))
    (local.set $block (global.get $next))
    (local.set $size (i32.add (local.get $block) (i32.and (i32.add (local.get $size) (i32.const 16)) (i32.const -16))))
    (local.set $pages (i32.sub (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 1)) (memory.size)))
    (if (i32.lt_s (memory.grow (local.get $pages)) (i32.const 0)) (then unreachable))
    (global.set $next (local.get $size))
    (local.get $block))
  (func $dlmalloc (param i32) (result i32) (call $sbrk (local.get 0)))
  (func $malloc (export "inner_malloc") (param i32) (result i32) (return_call $dlmalloc (local.get 0)))
  (func $free (param i32))
  (func $realloc (param $old i32) (param $size i32) (result i32) (local $new i32)
    (if (i32.eqz (local.get $size)) (then (return (i32.const 0))))
    (if (i32.eq (local.get $size) (i32.const 1)) (then (return (local.get $old))))
    (if (local.tee $new (call $malloc (local.get $size))) (then (call $free (local.get $old))))
    (local.get $new))"#;

fn heap() -> Builder {
    Profiler::builder().event(Event::Heap)
}

fn guest(builder: Builder, functions: &str) -> Guest {
    let imports = r#"(import "host" "call_back" (func $call_back (param i32)))"#;
    Guest::new(
        builder,
        &format!("(module {imports} {ALLOCATOR} {functions})"),
    )
}

fn profile(builder: Builder, functions: &str, argument: i32) -> Profile {
    let (result, profile) = guest(builder, functions).profile_once(argument);
    result.unwrap();
    profile
}

#[track_caller]
fn column(profile: &Profile, name: &str) -> String {
    summary(profile, profile.sample_type(name).unwrap())
}

#[track_caller]
fn total(profile: &Profile, name: &str) -> i64 {
    profile.total(profile.sample_type(name).unwrap())
}

#[track_caller]
fn assert_note(profile: &Profile, text: &str) {
    assert!(
        profile.notes.iter().any(|note| note.contains(text)),
        "{:#?}",
        profile.notes
    );
}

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
    assert_eq!(summary.sizes, BTreeMap::from(sizes));
}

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

const KEEP_OR_FREE: &str = r#"
  (global $kept (mut i32) (i32.const 0))
  (func $run (export "run") (param $size i32)
    (call $free (global.get $kept))
    (global.set $kept (call $malloc (local.get $size))))"#;

#[test]
fn blocks_from_before_the_start_are_not_taken_off() {
    let guest = guest(heap(), KEEP_OR_FREE);
    let (mut store, run) = guest.instantiate();
    run.call(&mut store, 1000).unwrap();
    for size in [30, 20] {
        let (_, profile) = (guest
            .profiler
            .profile(&mut store, |store| run.call(store, size)))
        .unwrap();
        assert_eq!(column(&profile, "inuse_space"), format!("run {size}"));
    }
}

#[test]
fn another_thread_takes_snapshots_of_several_stores() {
    let guest = guest(heap(), KEEP_OR_FREE);
    guest.profiler.start().unwrap();
    let (mut own_store, run) = guest.instantiate();
    (guest
        .profiler
        .observe(&mut own_store, |store| run.call(store, 5).unwrap()))
    .unwrap();
    let ((tell, told), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    let other = guest.clone();
    let thread = std::thread::spawn(move || {
        let (mut store, run) = other.instantiate();
        let work = |store: &mut Store<()>| {
            for size in [100, 40] {
                run.call(&mut *store, size).unwrap();
                tell.send(()).unwrap();
                resumed.recv().unwrap()
            }
        };
        other.profiler.observe(&mut store, work).unwrap();
    });
    let [first, second] = [(); 2].map(|()| {
        told.recv().unwrap();
        let snapshot = guest.profiler.snapshot().unwrap();
        resume.send(()).unwrap();
        snapshot
    });
    thread.join().unwrap();
    let figures = |profile: &Profile| {
        ["alloc_space", "inuse_space", "peak_space"].map(|name| total(profile, name))
    };
    assert_eq!(figures(&first), [105, 105, 105]);
    assert_eq!(figures(&second), [145, 45, 105]);
    assert_eq!(figures(&second.since(&first).unwrap()), [40, -60, 0]);
    let last = guest.profiler.stop().unwrap();
    assert_eq!(figures(&last), [145, 5, 105]);
    assert_eq!(HeapSummary::of(&last).unwrap().linear_memory, Some(2 << 16));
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
#[cfg(target_os = "linux")]
fn stacks_go_on_through_the_host() {
    let profile = profile(
        heap(),
        r#"(func $inner (export "inner") (param i32) (drop (call $malloc (local.get 0))))
           (func $run (export "run") (param i32)
             (call $inner (i32.const 1)) (call $call_back (i32.const 20)) (call $inner (i32.const 300)))"#,
        0,
    );
    assert_eq!(
        column(&profile, "alloc_space"),
        "run;call_back;inner 20, run;inner 301"
    );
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
    assert_note(
        &no_free,
        "no function is called put and has the 1 parameters",
    );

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
    assert_note(&profile, "1 blocks were handed out again");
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

#[test]
#[cfg(target_os = "linux")]
fn cpu_is_recorded_beside_the_heap_with_the_probes_apart() {
    let guest = guest(
        Profiler::builder().with_heap(),
        r#"(func $spin (param i32) SPIN)
           (func $churn (param $left i32)
             (loop $next
               (call $free (call $malloc (i32.const 1)))
               (global.set $next (i32.const 64))
               (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
           (func $run (export "run") (param i32) (call $spin (i32.const 1000000)) (call $churn (i32.const 2000)))"#,
    );
    let profile = guest.profile(0, 400);
    assert_eq!(profile.sample_types().len(), 8);
    assert_eq!(
        column(&profile, "alloc_objects"),
        format!("run;churn {}", total(&profile, "alloc_space"))
    );
    let weight = |stack| crate::support::weight(&profile, stack) as f64;
    assert!(
        weight("run;spin") > 0.0 && weight("[heap probes]") > weight("run;churn"),
        "{}",
        summary(&profile, 1)
    );
    let stacks = by_stack(&profile, 0);
    assert!(
        !stacks
            .keys()
            .any(|stack| stack.contains("func[") || stack.contains("malloc;malloc")),
        "{stacks:?}"
    );
}

#[test]
fn the_host_s_allocations_in_a_component_are_seen() {
    let text = format!(
        r#"(component
          (import "name" (func $name (result string)))
          (core module $libc {ALLOCATOR} (export "free" (func $free)))
          (core instance $libc (instantiate $libc))
          (core module $glue
            (import "libc" "memory" (memory 1))
            (import "libc" "inner_malloc" (func $inner (param i32) (result i32)))
            (func $cabi_realloc (export "realloc") (param i32 i32 i32 i32) (result i32)
              (if (i32.eqz (local.get 3)) (then (return (local.get 2))))
              (call $inner (local.get 3))))
          (core instance $glue (instantiate $glue (with "libc" (instance $libc))))
          (core func $name (canon lower (func $name) (memory (core memory $libc "memory")) (realloc (core func $glue "realloc"))))
          (core module $main
            (import "libc" "free" (func $release (param i32)))
            (import "host" "name" (func $name (param i32)))
            (func $greet (export "greet") (param i32 i32) (call $release (local.get 0)) (call $name (i32.const 8))))
          (core instance $main (instantiate $main (with "libc" (instance $libc)) (with "host" (instance (export "name" (func $name))))))
          (func (export "greet") (param "text" string)
            (canon lift (core func $main "greet") (memory (core memory $libc "memory")) (realloc (core func $glue "realloc")))))"#
    );
    let mut config = Config::new();
    let mut pool = wasmtime::PoolingAllocationConfig::new();
    pool.total_memories(2)
        .total_tables(2)
        .total_stacks(2)
        .total_gc_heaps(2);
    config.allocation_strategy(pool);
    let engine = Engine::new(&config).unwrap();
    let profiler = heap().build().unwrap();
    let component: Component =
        (profiler.compile_component(&engine, &Wasm::from_bytes("greeter", text).unwrap())).unwrap();
    let mut linker = Linker::new(&engine);
    linker
        .root()
        .func_wrap("name", |_, ()| Ok(("world".to_owned(),)))
        .unwrap();
    let mut store = Store::new(&engine, ());
    let work = async |store: &mut Store<()>| {
        let instance = linker
            .instantiate_async(&mut *store, &component)
            .await
            .unwrap();
        let greet = instance
            .get_typed_func::<(&str,), ()>(&mut *store, "greet")
            .unwrap();
        greet
            .call_async(&mut *store, ("good morning",))
            .await
            .unwrap();
        greet.call_async(store, ("",)).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let ((), profile) = runtime
        .block_on(profiler.profile_async(&mut store, work))
        .unwrap();
    assert_eq!(
        (
            total(&profile, "alloc_objects"),
            total(&profile, "inuse_space")
        ),
        (3, 10)
    );
    if cfg!(target_os = "linux") {
        assert_eq!(
            column(&profile, "alloc_space"),
            "cabi_realloc 12, greet;name;cabi_realloc 10"
        );
    }
}

#[test]
fn an_engine_that_cannot_run_the_probes_is_refused() {
    let wasm = Wasm::from_bytes("empty", "(module (memory 1))").unwrap();
    let refusal = |configure: fn(&mut Config)| {
        let mut config = Config::new();
        configure(&mut config);
        let engine = Engine::new(&config).unwrap();
        heap()
            .build()
            .unwrap()
            .compile_module(&engine, &wasm)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(|config| _ = config.target("pulley64").unwrap()).contains("compiled code"));
    assert!(
        refusal(|config| _ = config.compiler_inlining(wasmtime::Inlining::Yes)).contains("inline")
    );
    assert!(refusal(|config| _ = config.wasm_tail_call(false)).contains("tail call"));
}
