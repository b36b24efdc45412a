//! Heaps whose every allocation is known.

use wasmheat::standalone::{Instrumenter, Resolver};
use wasmheat::{Event, HeapSummary, Profile};

use super::{dump_on_wasmtime, module, resolve, same_everywhere};
use crate::heap::ALLOCATOR;
use crate::support::summary;

/// Each round leaks 100 bytes, and passes a block through two sizes. The host calls back for 7 more.
const PROGRAM: &str = r#"
  (func $leak (drop (call $malloc (i32.const 100))))
  (func $inner (export "inner") (param i32) (drop (call $malloc (local.get 0))))
  (func $churn (local $block i32)
    (local.set $block (call $malloc (i32.const 40000)))
    (call $free (call $realloc (local.get $block) (i32.const 90000))))
  (func $run (export "run") (param $rounds i32)
    (call $call_back (i32.const 7))
    (loop $next
      (call $leak)
      (call $churn)
      (br_if $next (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1)))))
    (drop (memory.grow (i32.const 2))))"#;

fn text(functions: &str) -> String {
    let import = r#"(import "host" "call_back" (func $call_back (param i32)))"#;
    format!("(module {import} {ALLOCATOR} {functions})")
}

fn column(profile: &Profile, name: &str) -> String {
    summary(profile, profile.sample_type(name).unwrap())
}

#[test]
fn every_column_is_that_of_a_store() {
    let profile = same_everywhere(Event::Heap, &text(PROGRAM), &[15]);
    assert_eq!(
        column(&profile, "inuse_space"),
        "run;call_back;inner 7, run;leak 1500"
    );
    assert_eq!(
        profile.total(profile.sample_type("peak_space").unwrap()),
        91_507
    );
    let truth = super::truth(Event::Heap, &text(PROGRAM), &[15]);
    assert_eq!(
        format!("{:?}", HeapSummary::of(&profile)),
        format!("{:?}", HeapSummary::of(&truth))
    );
}

#[test]
fn many_blocks_are_all_kept_and_leave_the_dump_small() {
    let functions = r#"(func $run (export "run") (param $left i32) (local $block i32)
      (loop $next
        (local.set $block (call $malloc (i32.const 200)))
        (if (i32.and (local.get $left) (i32.const 1)) (then (call $free (local.get $block))))
        (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))"#;
    let wasm = module(&text(functions));
    let dump = dump_on_wasmtime(&Instrumenter::new(Event::Heap), &wasm, &[400_000]);
    assert!(dump.len() < 5000, "{}", dump.len());
    assert_eq!(
        column(&resolve(&wasm, &dump), "inuse_objects"),
        "run 200000"
    );
}

#[test]
fn an_allocator_can_be_described() {
    let functions = r#"(func $take (param i32 i32) (result i32) (call $sbrk (local.get 1)))
      (func $run (export "run") (param i32) (drop (call $take (i32.const 1) (local.get 0))))"#;
    let wasm = module(&text(functions));
    let instrumenter = Instrumenter::new(Event::Heap).allocator("take(_, size)");
    let profile = resolve(&wasm, &dump_on_wasmtime(&instrumenter, &wasm, &[33]));
    assert_eq!(column(&profile, "alloc_space"), "run 33");
}

#[test]
fn instances_add_up_and_a_note_says_so_of_their_peaks() {
    let wasm = module(&text(PROGRAM));
    let mut resolver = Resolver::new([wasm.clone()]);
    for rounds in [1, 2] {
        let dump = dump_on_wasmtime(&Instrumenter::new(Event::Heap), &wasm, &[rounds]);
        resolver.add(&dump).unwrap();
    }
    let profile = resolver.profile().unwrap();
    assert_eq!(
        column(&profile, "inuse_objects"),
        "run;call_back;inner 2, run;leak 3"
    );
    assert!(
        profile
            .notes
            .iter()
            .any(|it| it.contains("the peaks of 2 instances"))
    );
}
