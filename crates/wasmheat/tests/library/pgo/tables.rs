//! No guard relies on a table whose content is not certain.

use wasmheat::pgo::{Action, Optimizer, Reason};

use super::support::{Guest, always, assemble, count, optimize};

/// Site 0 calls through `$doubtful`, and site 1 through a table that is certain.
fn module(items: &str) -> Vec<u8> {
    assemble(&format!(
        r#"(module {items}
          (table $certain funcref (elem $one))
          (elem $spare func $two)
          (func $one (result i32) (i32.const 1))
          (func $two (result i32) (i32.const 2))
          (func (export "run") (result i32 i32)
            (call_indirect $doubtful (result i32) (i32.const 0))
            (call_indirect $certain (result i32) (i32.const 0))))"#
    ))
}

const OWN: &str = "(table $doubtful 1 funcref) (elem (table $doubtful) (i32.const 0) func $one)";

#[track_caller]
fn assert_passed_over(items: &str, reason: Reason) -> Vec<u8> {
    let optimized = optimize(&module(items), &always(&[0, 0]));
    assert_eq!(count(&optimized, Action::PassedOver(reason)), 1, "{items}");
    assert_eq!(count(&optimized, Action::Inlined), 1, "{items}");
    optimized.wasm
}

#[test]
fn a_table_that_the_module_can_change_is_left_alone() {
    let changes = [
        "(table.set $doubtful (i32.const 0) (ref.func $two))",
        "(table.fill $doubtful (i32.const 0) (ref.func $two) (i32.const 1))",
        "(table.init $doubtful $spare (i32.const 0) (i32.const 0) (i32.const 1))",
        "(table.copy $doubtful $source (i32.const 0) (i32.const 0) (i32.const 1))",
    ];
    for change in changes {
        let items = format!(
            "{OWN} (table $source funcref (elem $two)) (func (export \"change\") {change})"
        );
        let mut guest = Guest::new(&assert_passed_over(&items, Reason::TableChanged));
        guest.call("change", &[]).unwrap();
        assert_eq!(guest.call("run", &[]).unwrap(), ["2", "1"]);
    }
}

#[test]
fn so_is_one_that_is_imported_or_filled_at_an_unknown_offset() {
    assert_passed_over(
        r#"(import "env" "table" (table $doubtful 1 funcref)) (elem (table $doubtful) (i32.const 0) func $one)"#,
        Reason::TableImported,
    );
    let items = format!(
        r#"(import "env" "at" (global $at i32)) {OWN} (elem (table $doubtful) (global.get $at) func $two)"#
    );
    let mut guest = Guest::new(&assert_passed_over(&items, Reason::TableOffsetUnknown));
    assert_eq!(guest.call("run", &[]).unwrap(), ["2", "1"]);
}

#[test]
fn a_later_segment_overwrites_an_earlier() {
    let nulled = format!("{OWN} (elem (table $doubtful) (i32.const 0) funcref (ref.null func))");
    assert!(
        Guest::new(&assert_passed_over(&nulled, Reason::CalleeUnknown))
            .call("run", &[])
            .is_err()
    );

    let replaced = module(&format!(
        "{OWN} (elem (table $doubtful) (i32.const 0) func $two)"
    ));
    let optimized = optimize(&replaced, &always(&[0, 0]));
    assert_eq!(count(&optimized, Action::Inlined), 2);
    assert_eq!(
        Guest::new(&optimized.wasm).call("run", &[]).unwrap(),
        ["2", "1"]
    );
}

#[test]
fn an_exported_table_needs_a_promise_which_the_report_records() {
    let items = format!(r#"{OWN} (export "table" (table $doubtful)) (export "two" (func $two))"#);
    let mut guest = Guest::new(&assert_passed_over(&items, Reason::TableExported));
    let table = guest.instance.get_table(&mut guest.store, "table").unwrap();
    let two = guest.instance.get_func(&mut guest.store, "two");
    table.set(&mut guest.store, 0, two.into()).unwrap();
    assert_eq!(guest.call("run", &[]).unwrap(), ["2", "1"]);

    let mut optimizer = Optimizer::new();
    let promised = optimizer
        .allow_table_exports(true)
        .optimize_with_report(&always(&[0, 0]), &module(&items));
    let promised = promised.unwrap();
    assert_eq!(count(&promised, Action::Inlined), 2);
    assert_eq!(Vec::from_iter(promised.trusted_tables), [(0, 0)]);
}
