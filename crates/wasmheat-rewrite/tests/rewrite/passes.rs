//! Corners of the passes.

use wasmheat_rewrite::heap::{self, Allocator, Convention, Plan};
use wasmheat_rewrite::pgo::{Action, Optimizer, ProfileBuilder, Reason};
use wasmparser::{Parser, Payload};

use crate::support::{assemble, valid, with_fuel, with_timing};

#[test]
fn an_exit_probe_passes_on_results_of_any_type() {
    let wasm = assemble(
        r#"(module (type $pair (struct))
          (func (export "one") (param i64) (result (ref $pair)) (struct.new $pair))
          (func (export "two") (param (ref $pair)) (result (ref $pair) i32)
            (br 0 (local.get 0) (i32.const 1))))"#,
    );
    with_fuel(&wasm).unwrap();
    with_timing(&wasm).unwrap();
}

#[test]
fn only_a_function_with_gos_stack_pointer_gets_gos_probe() {
    let probed = |pointer: &str| {
        let wasm = assemble(&format!(
            "(module (memory 1) (global (mut {pointer}) ({pointer}.const 0))
              (func (param i32) (result i32) (i32.const -1) (global.set 0 (global.get 0))))"
        ));
        let allocator = Allocator {
            parameters: Vec::new(),
            convention: Convention::MemoryStack,
            unit: 1,
            offset: 0,
            passes_its_block_on: false,
        };
        let plan = Plan {
            allocators: [(0, allocator)].into(),
            ..Plan::default()
        };
        let (rewritten, modules) = heap::instrument(&wasm, &[plan]).unwrap();
        valid(rewritten.bytes);
        modules[0].allocators.len()
    };
    assert_eq!([probed("i32"), probed("f64")], [1, 0]);
}

#[test]
fn a_function_that_the_heap_pass_leaves_alone_keeps_its_hints_and_offsets() {
    let wasm = assemble(
        r#"(module (memory 1)
          (func (param i32) (local.get 0) (@metadata.code.branch_hint "\00") br_if 0))"#,
    );
    let (rewritten, _) = heap::instrument(&wasm, &[]).unwrap();
    let hints_and_first_body = |wasm| {
        let (mut hints, mut bodies) = (None, Vec::new());
        for payload in Parser::new(0).parse_all(wasm) {
            match payload.unwrap() {
                Payload::CustomSection(section) => hints = Some(section.data()),
                Payload::CodeSectionEntry(body) => bodies.push(body.range().start),
                _ => {}
            }
        }
        (hints.unwrap(), bodies[0])
    };
    let (old, new) = (
        hints_and_first_body(&wasm),
        hints_and_first_body(&rewritten.bytes),
    );
    assert_eq!(
        (new.0, rewritten.offsets.original(new.1)),
        (old.0, Some(old.1))
    );
}

/// If the second segment does not fit, `$caller` stays in the imported table, and `$own` is empty.
#[test]
fn no_guard_relies_on_a_segment_that_may_never_be_written() {
    let first_action = |offset: u32| {
        let wasm = assemble(&format!(
            r#"(module (import "env" "table" (table $shared 1 funcref)) (table $own 1 funcref)
              (elem (table $shared) (i32.const 0) func $caller)
              (elem (table $shared) (i32.const {offset}) func $caller)
              (elem (table $own) (i32.const 0) func $callee)
              (func $callee) (func $caller (call_indirect $own (i32.const 0))))"#
        ));
        let mut profile = ProfileBuilder::new();
        (0..5000).for_each(|_| profile.add_indirect_call(0, 0));
        let optimized = Optimizer::new().optimize_with_report(&profile.build(), &wasm);
        optimized.unwrap().decisions[0].action
    };
    assert_eq!(first_action(0), Action::Devirtualized);
    assert_eq!(first_action(1), Action::PassedOver(Reason::CalleeUnknown));
}
