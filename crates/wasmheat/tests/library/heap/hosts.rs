//! Stores, threads, components and engines around a heap profile.

use super::*;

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
