//! Each optimization happens, and keeps what is easiest to break.

use wasmheat::pgo::{Action, Optimized, Optimizer, Reason, Strategy};
use wasmtime::Trap;

use super::support::{Guest, always, assemble, calls_made, count, optimize, train};

/// Trains on the first input, and compares results and state on all.
#[track_caller]
fn check(text: &str, inputs: &[&[i32]]) -> Optimized {
    let wasm = assemble(text);
    let optimized = optimize(&wasm, &train(&wasm, Strategy::Counters, inputs[0]));
    let (mut old, mut new) = (Guest::new(&wasm), Guest::new(&optimized.wasm));
    for input in inputs {
        assert_eq!(new.call("run", input), old.call("run", input), "{input:?}");
        assert!(new.state() == old.state(), "{input:?}");
    }
    optimized
}

/// `run(rounds, x)` sums `step` over `$i` from `rounds` down to 1.
fn summing(items: &str, step: &str) -> String {
    format!(
        r#"(module {items}
          (func (export "run") (param $i i32) (param $x i32) (result i32) (local $sum i32)
            (loop $next
              (local.set $sum (i32.add (local.get $sum) {step}))
              (br_if $next (local.tee $i (i32.sub (local.get $i) (i32.const 1)))))
            (local.get $sum)))"#
    )
}

#[test]
fn an_inlined_callee_s_locals_start_at_zero_on_every_call() {
    let wasm = assemble(include_str!("../../../../../tests/cases/fresh-locals.wat"));
    for strategy in [
        Strategy::ThreeGlobals,
        Strategy::HostCalls,
        Strategy::Counters,
    ] {
        let optimized = optimize(&wasm, &train(&wasm, strategy, &[]));
        assert_eq!(calls_made(&optimized.wasm, &[]), 0);
        assert_eq!(
            Guest::new(&optimized.wasm).call("run", &[]).unwrap(),
            ["2000"]
        );
    }
}

#[test]
fn every_trap_of_an_indirect_call_stays_whatever_the_profile_says() {
    for (index_type, index) in [
        ("i32", "(local.get 0)"),
        ("i64", "(i64.extend_i32_s (local.get 0))"),
    ] {
        let wasm = assemble(&format!(
            r#"(module (table {index_type} 3 funcref) (elem ({index_type}.const 0) $right $wrong)
              (func $right (result i32) (i32.const 7))
              (func $wrong (result i64) (i64.const 8))
              (func (export "run") (param i32) (result i32) (call_indirect (result i32) {index})))"#
        ));
        for usual in [0, 1, 2, 3, u32::MAX] {
            let optimized = optimize(&wasm, &always(&[usual]));
            assert_eq!(count(&optimized, Action::Inlined), usize::from(usual == 0));
            let mut guest = Guest::new(&optimized.wasm);
            assert_eq!(guest.call("run", &[0]).unwrap(), ["7"]);
            assert_eq!(guest.call("run", &[1]), Err(Some(Trap::BadSignature)));
            assert_eq!(guest.call("run", &[2]), Err(Some(Trap::IndirectCallToNull)));
            assert_eq!(guest.call("run", &[3]), Err(Some(Trap::TableOutOfBounds)));
            assert_eq!(guest.call("run", &[-1]), Err(Some(Trap::TableOutOfBounds)));
        }
    }
}

#[test]
fn several_callees_with_several_results_are_guarded_and_inlined() {
    let text = summing(
        r#"(import "host" "double" (func $double (param i32) (result i32)))
           (table funcref (elem $a $b $c $a))
           (func $a (param i32) (result i32 i32) (local.get 0) (i32.const 1))
           (func $b (param i32) (result i32 i32) (i32.const 2) (local.get 0))
           (func $c (param i32) (result i32 i32) (return (i32.const 5) (call $double (local.get 0))))"#,
        "(i32.sub (call_indirect (param i32) (result i32 i32)
           (local.get $i) (i32.rem_u (local.get $i) (local.get $x))))",
    );
    let optimized = check(&text, &[&[9000, 3], &[100, 4], &[100, 5]]);
    assert_eq!(count(&optimized, Action::Devirtualized), 3);
    assert_eq!(calls_made(&optimized.wasm, &[9000, 3]), 0);

    let wasm = assemble(&text);
    let profile = train(&wasm, Strategy::HostCalls, &[9000, 3]);
    let single = Optimizer::new()
        .max_targets(1)
        .optimize_with_report(&profile, &wasm)
        .unwrap();
    assert_eq!(count(&single, Action::PassedOver(Reason::NoUsualCallee)), 1);
    assert_eq!(single.wasm, wasm);
}

#[test]
fn tail_calls_still_take_no_stack() {
    let text = r#"(module (table funcref (elem $even $odd))
      (func $even (param i32 i32) (result i32)
        (if (i32.eqz (local.get 0)) (then (return (i32.const 1))))
        (if (local.get 1) (then (return_call $odd (i32.sub (local.get 0) (i32.const 1)) (local.get 1))))
        (return_call_indirect (param i32 i32) (result i32)
          (i32.sub (local.get 0) (i32.const 1)) (local.get 1) (i32.const 1)))
      (func $odd (param i32 i32) (result i32)
        (if (i32.eqz (local.get 0)) (then (return (i32.const 0))))
        (return_call $even (i32.sub (local.get 0) (i32.const 1)) (local.get 1)))
      (func (export "run") (param i32 i32) (result i32)
        (i32.add (i32.const 10) (call $even (local.get 0) (local.get 1)))))"#;
    let optimized = check(text, &[&[20_000, 0], &[3_000_001, 0], &[3_000_000, 1]]);
    assert_eq!(count(&optimized, Action::Devirtualized), 1);
    assert!(calls_made(&optimized.wasm, &[20_000, 0]) <= 10_001);
}

#[test]
fn exceptions_reach_the_same_handlers() {
    let text = summing(
        r#"(tag $odd (param i32)) (tag $other)
           (func $check (param i32) (result i32)
             (if (i32.and (local.get 0) (i32.const 1)) (then (throw $odd (local.get 0))))
             (if (i32.lt_s (local.get 0) (i32.const 0)) (then (throw $other)))
             (i32.const 3))
           ;; A tail call leaves the frame, and so its handler.
           (func $pass (param i32) (result i32)
             (block $never (try_table (catch_all $never) (return_call $check (local.get 0))))
             (i32.const 1000))"#,
        "(block $caught (result i32) (try_table (result i32) (catch $odd $caught)
           (call $pass (i32.add (local.get $i) (local.get $x)))))",
    );
    let optimized = check(&text, &[&[4000, 0], &[10, -5]]);
    assert_eq!(calls_made(&optimized.wasm, &[4000, 0]), 0);
}

#[test]
fn recursion_is_inlined_once() {
    let text = r#"(module (func $fib (export "run") (param i32) (result i32)
      (if (result i32) (i32.lt_u (local.get 0) (i32.const 2)) (then (local.get 0))
        (else (i32.add (call $fib (i32.sub (local.get 0) (i32.const 1)))
                       (call $fib (i32.sub (local.get 0) (i32.const 2))))))))"#;
    let optimized = check(text, &[&[22], &[0], &[1], &[2], &[3], &[25]]);
    assert!(count(&optimized, Action::PassedOver(Reason::Recursive)) > 0);
    assert!(calls_made(&optimized.wasm, &[22]) < calls_made(&assemble(text), &[22]) * 6 / 10);
}

#[test]
fn an_early_exit_is_inlined_and_puts_the_stack_pointer_back() {
    let too_much_to_inline =
        "(i32.store (i32.const 8) (i32.add (i32.load (i32.const 8)) (local.get 0)))".repeat(400);
    let items = format!(
        r#"(memory (export "memory") 1) (global $sp (export "sp") (mut i32) (i32.const 4096))
           (func $slow (param i32) (result i32) (local $frame i32)
             (global.set $sp (local.tee $frame (i32.sub (global.get $sp) (i32.const 16))))
             (local.set 0 (i32.add (local.get 0) (i32.const 1)))
             (if (i32.eqz (i32.rem_u (local.get 0) (i32.const 10))) (then {}))
             (global.set $sp (i32.add (local.get $frame) (i32.const 16)))
             (i32.add (local.get $frame) (local.get 0)))"#,
        too_much_to_inline
    );
    let optimized = check(
        &summing(&items, "(call $slow (local.get $i))"),
        &[&[5000, 0], &[33, 0]],
    );
    assert_eq!(count(&optimized, Action::InlinedEarlyExit), 1);
    assert_eq!(calls_made(&optimized.wasm, &[5000, 0]), 500);
}

#[test]
fn the_usual_case_of_a_table_of_branches_is_peeled() {
    let text = summing(
        "",
        "(block $done (result i32)
           (block $c (block $b (block $a (br_table $a $b $b $c (local.get $x)))
             (br $done (i32.const 1))) (br $done (i32.const 20))) (i32.const 300))",
    );
    for usual in [0, 2, 9] {
        let inputs = [
            [2000, usual],
            [1, 0],
            [1, 1],
            [1, 2],
            [1, 3],
            [1, 4],
            [1, -1],
        ];
        let optimized = check(&text, &inputs.each_ref().map(|input| input.as_slice()));
        let peeled = optimized
            .decisions
            .iter()
            .filter(|it| it.action == Action::Peeled);
        assert_eq!(Vec::from_iter(peeled.map(|it| it.count)), [2000]);
    }
}

#[test]
fn the_thresholds_and_the_fuel_limit_what_is_done() {
    let wasm = assemble(&summing(
        "(func $inner (result i32) (i32.const 1)) (func $outer (result i32) (call $inner))",
        "(call $outer)",
    ));
    let profile = train(&wasm, Strategy::Counters, &[2000, 0]);
    let calls = |optimizer: &mut Optimizer| {
        calls_made(&optimizer.optimize(&profile, &wasm).unwrap(), &[10, 0])
    };
    assert_eq!(calls(Optimizer::new().min_total_calls(2000)), 0);
    assert_eq!(calls(Optimizer::new().min_total_calls(2001)), 20);
    assert_eq!(calls(Optimizer::new().max_inline_depth(1)), 10);
    assert_eq!(calls(Optimizer::new().max_inline_depth(0)), 20);
    assert_eq!(calls(Optimizer::new().fuel(Some(1))), 10);
    assert_eq!(
        Optimizer::new()
            .fuel(Some(0))
            .optimize(&profile, &wasm)
            .unwrap(),
        wasm
    );
    assert_eq!(
        Optimizer::new()
            .max_growth(0.0)
            .unwrap()
            .optimize(&profile, &wasm)
            .unwrap(),
        wasm
    );
    for ratio in [-0.1, 1.1, f64::NAN] {
        assert!(Optimizer::new().min_ratio(ratio).is_err());
    }
}
