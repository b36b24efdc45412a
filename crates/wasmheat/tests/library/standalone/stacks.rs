//! Stacks of fuel where the host has a part in them.

use wasmheat::Event;
use wasmheat::standalone::{Instrumenter, Storage};

use super::{by_lines, dump_on_wasmi, dump_on_wasmtime, module, resolve, same_everywhere, truth};
use crate::support::summary;

const CALLS: usize = 0;

#[test]
fn a_call_back_lies_under_its_import() {
    let text = r#"(module (import "host" "call_back" (func $call_back (param i32)))
      (func $leaf (param i32) SPIN)
      (func $inner (export "inner") (param i32) (call $leaf (local.get 0)))
      (func $run (export "run") (param i32)
        (call $call_back (local.get 0))
        (call $leaf (local.get 0))))"#;
    assert_eq!(
        summary(&same_everywhere(Event::Fuel, text, &[3, 5]), CALLS),
        "run 2, run;call_back 2, run;call_back;inner 2, \
         run;call_back;inner;leaf 2, run;leaf 2"
    );
}

#[test]
fn a_tail_call_takes_the_place_of_its_caller() {
    let text = r#"(module (table funcref (elem $odd $even))
      (func $even (param i32) (if (local.get 0) (then (return_call $odd (i32.sub (local.get 0) (i32.const 1))))))
      (func $odd (param i32) (return_call_indirect (param i32) (local.get 0) (i32.const 1)))
      (func $run (export "run") (param i32) (return_call $even (local.get 0))))"#;
    assert_eq!(
        summary(&same_everywhere(Event::Fuel, text, &[100_000, 1]), CALLS),
        "even 100003, odd 100001, run 2"
    );
}

#[test]
fn a_call_after_a_trap_or_an_exception_starts_at_the_root() {
    for failure in ["unreachable", "(throw $error)"] {
        let text = format!(
            r#"(module (tag $error)
              (func $fail (param i32) (if (local.get 0) (then {failure})))
              (func $middle (param i32) (call $fail (local.get 0)))
              (func $run (export "run") (param i32) (call $middle (local.get 0))))"#
        );
        let (wasm, arguments) = (module(&text), [1, 0, 1, 1, 0]);
        let dump = dump_on_wasmtime(&Instrumenter::new(Event::Fuel), &wasm, &arguments);
        let profile = resolve(&wasm, &dump);
        assert_eq!(
            summary(&profile, CALLS),
            "run 5, run;middle 5, run;middle;fail 5"
        );
        let truth = truth(Event::Fuel, &text, &arguments);
        assert_eq!(by_lines(&profile, usize::MAX), by_lines(&truth, usize::MAX));
    }
}

/// Exporting a function gives it nodes of its own, and must not change its profile.
#[test]
fn a_leaf_has_the_same_profile_in_the_node_of_its_caller() {
    let text = r#"(module (memory 1) (type $one (func (param i32)))
      (table funcref (elem $listed)) (global $held (ref $one) (ref.func $held))
      (func $listed (type $one))
      (func $held (type $one))
      (func $leaf EXPORT (param i32)
        (memory.fill (i32.const 0) (i32.const 0) (local.get 0))
        (if (i32.eq (local.get 0) (i32.const 5)) (then unreachable))
        SPIN)
      (func $tail (param i32) (return_call $leaf (local.get 0)))
      (func $run (export "run") (param i32)
        (call $leaf (i32.const 3))
        (call $tail (local.get 0))
        (call $listed (i32.const 0)) (call_indirect (type $one) (i32.const 0) (i32.const 0))
        (call $held (i32.const 0)) (call_ref $one (i32.const 0) (global.get $held))
        (return_call $leaf (i32.const 2))))"#;
    let (wasm, arguments) = (module(&text.replace("EXPORT", "")), [4, 7, 5, 1]);
    let dump = dump_on_wasmtime(&Instrumenter::new(Event::Fuel), &wasm, &arguments);
    let [exported, embedded] = [r#"(export "leaf")"#, ""]
        .map(|it| truth(Event::Fuel, &text.replace("EXPORT", it), &arguments));
    assert_eq!(
        summary(&embedded, CALLS),
        "leaf 3, run 4, run;held 6, run;leaf 8, run;listed 6, run;tail 4"
    );
    assert_eq!(
        by_lines(&embedded, usize::MAX),
        by_lines(&exported, usize::MAX)
    );
    assert_eq!(
        by_lines(&resolve(&wasm, &dump), usize::MAX),
        by_lines(&exported, usize::MAX)
    );
}

#[test]
fn a_host_that_traps_its_guest_again_and_again_folds_nothing() {
    let text = r#"(module
      (func $fail unreachable)
      (func $run (export "run") (param i32) (call $fail)))"#;
    let wasm = module(text);
    let dump = dump_on_wasmtime(&Instrumenter::new(Event::Fuel), &wasm, &[0; 3000]);
    assert_eq!(
        summary(&resolve(&wasm, &dump), CALLS),
        "run 3000, run;fail 3000"
    );
}

#[test]
fn without_multi_memory_fuel_has_lines_and_says_that_it_has_no_stacks() {
    let text = r#"(module (memory 1)
      (func $leaf (param i32) SPIN)
      (func $run (export "run") (param i32) (call $leaf (local.get 0))))"#;
    let (wasm, instrumenter) = (
        module(text),
        Instrumenter::new(Event::Fuel).storage(Storage::Globals),
    );
    let features = wasmparser::WasmFeatures::WASM1;
    let probed = instrumenter.instrument(&wasm).unwrap();
    (wasmparser::Validator::new_with_features(features).validate_all(&probed)).unwrap();
    let profile = resolve(&wasm, &dump_on_wasmi(&instrumenter, &wasm, &[7]));
    assert_eq!(summary(&profile, CALLS), "leaf 1, run 1");
    assert_eq!(
        by_lines(&profile, 1),
        by_lines(&truth(Event::Fuel, text, &[7]), 1)
    );
    assert!(
        profile.notes[0].contains("without stacks"),
        "{:?}",
        profile.notes
    );
}

#[test]
fn what_cannot_be_counted_is_refused_by_name() {
    for (event, text, cause) in [
        (Event::Fuel, "(component)", "it is a component"),
        (Event::Cpu, "(module)", "only fuel, heap or coverage"),
        (Event::Heap, "(module)", "no linear memory"),
        (
            Event::Heap,
            "(module (memory 1 1 shared))",
            "it uses threads",
        ),
    ] {
        let error = Instrumenter::new(event)
            .instrument(&module(text))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let instrumenter = Instrumenter::new(Event::Fuel);
    let probed = instrumenter.instrument(&module("(module (func))")).unwrap();
    let again = instrumenter.instrument(&wasmheat::Wasm::from_bytes("probed", probed).unwrap());
    assert!(
        again
            .unwrap_err()
            .to_string()
            .contains("instrumented already")
    );
}
