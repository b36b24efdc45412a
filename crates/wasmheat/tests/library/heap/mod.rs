//! Heap profiles of guests whose every allocation is known.

mod allocators;
mod figures;
mod hosts;
mod inlining;
mod sampling;
mod warnings;

use std::collections::BTreeMap;
use std::sync::mpsc;

use wasmheat::{Builder, Event, HeapSummary, Profile, Profiler, Wasm};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

use crate::support::{Guest, by_stack, summary};

/// It never reuses a block, grows the memory as it must, and fails beyond 1 GiB.
pub const ALLOCATOR: &str = r#"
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
