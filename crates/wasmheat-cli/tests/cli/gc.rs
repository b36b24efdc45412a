//! Structs and arrays of the GC proposal.

use std::collections::BTreeMap;

use wasmheat::Profile;
use wasmheat::profile::LabelValue;

use crate::support::{Sandbox, assert_share};

/// `_start` makes each kind of object twice, and three more points by another way.
const OBJECTS: &str = r#"(module MEMORY
  (type $point (struct (field i8) (field f64) (field anyref)))
  (type $bytes (array (mut i8)))
  (type $longs (array i64))
  (type (array funcref))
  (data $text "hello") (elem $functions func $make $make)
  (func $point (drop (struct.new $point (i32.const 1) (f64.const 2) (ref.null any))))
  (func $make (param $length i32)
    (call $point)
    (drop (struct.new_default $point))
    (if (i32.ne (local.get $length) (array.len (array.new $longs (i64.const 7) (local.get $length)))) (then unreachable))
    (drop (array.new_default $bytes (local.get $length)))
    (drop (array.new_fixed $longs 2 (i64.const 1) (i64.const 2)))
    (drop (array.new_data $bytes $text (i32.const 1) (i32.const 3)))
    (drop (array.new_elem 3 $functions (i32.const 0) (i32.const 2))))
  (func $main (export "_start")
    (call $make (i32.const 10)) (call $make (i32.const 1000))
    (call $point) (call $point) (call $point)))"#;

/// The objects and bytes of each stack, line and type.
fn rows(profile: &Profile) -> BTreeMap<String, [i64; 2]> {
    let mut rows = BTreeMap::<String, [i64; 2]>::new();
    for sample in profile.samples().filter(|it| it.values[0] != 0) {
        let label = profile
            .labels(sample.labels)
            .iter()
            .find(|it| it.key == "gc_type");
        let LabelValue::Text(ty) = &label.unwrap().value else {
            panic!("a type has a name");
        };
        let line = profile.location(profile.stack(sample.stack).location).lines[0].line;
        let stack = profile.stack_names(sample.stack).join(" ");
        let row = rows.entry(format!("{stack}:{line} {ty}")).or_default();
        *row = [row[0] + sample.values[0], row[1] + sample.values[1]];
    }
    rows
}

#[test]
fn each_object_is_counted_by_stack_line_and_type_on_any_engine() {
    const POINT: i64 = 8 + 1 + 8 + 4;
    let expected = [
        ("main make point:7 point", [2, 2 * POINT]),
        ("main point:7 point", [3, 3 * POINT]),
        ("main make:10 point", [2, 2 * POINT]),
        ("main make:11 longs", [2, 2 * 12 + 1010 * 8]),
        ("main make:12 bytes", [2, 2 * 12 + 1010]),
        ("main make:13 longs", [2, 2 * (12 + 16)]),
        ("main make:14 bytes", [2, 2 * (12 + 3)]),
        ("main make:15 type[3]", [2, 2 * (12 + 8)]),
    ];
    let expected = BTreeMap::from(expected.map(|(row, values)| (row.to_owned(), values)));
    for memory in ["", r#"(memory (export "memory") 1)"#] {
        let sandbox = Sandbox::with("app.wat", OBJECTS.replace("MEMORY", memory));
        let summary = sandbox.succeed(&["run", "-e", "heap", "app.wat"]).stderr;
        assert!(
            summary.contains("by type") && summary.contains("in use is left out"),
            "{summary}"
        );
        assert_eq!(rows(&sandbox.profile()), expected);
        assert_eq!(sandbox.profile().sample_type("inuse_space"), None);
        if !memory.is_empty() {
            let probes = [
                "instrument",
                "-e",
                "heap",
                "--dump-to",
                "/dump",
                "app.wat",
                "-o",
                "a.wasm",
            ];
            sandbox.succeed(&probes);
            sandbox.succeed(&["run", "--dir", ".::/", "a.wasm"]);
            sandbox.succeed(&["resolve", "dump", "--module", "app.wat"]);
            assert_eq!(rows(&sandbox.profile()), expected);
        }
    }
}

/// It keeps a long list alive, which each collection must copy, while it makes garbage.
const CHURN: &str = r#"(module
  (type $node (struct (field (ref null $node))))
  (global $last (mut (ref null $node)) (ref.null $node))
  (func $churn (export "churn") (param $kept i32) (param $rounds i32) (local $list (ref null $node))
    (loop $keep
      (local.set $list (struct.new $node (local.get $list)))
      (br_if $keep (local.tee $kept (i32.sub (local.get $kept) (i32.const 1)))))
    (loop $waste
      (global.set $last (struct.new $node (local.get $list)))
      (br_if $waste (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1)))))))"#;

#[test]
fn sampled_objects_come_near_the_exact_count() {
    let sandbox = Sandbox::with("app.wat", CHURN);
    let sampled = [
        "run",
        "-e",
        "heap",
        "--heap-rate",
        "1200",
        "--invoke",
        "churn(1, 1000000)",
        "app.wat",
    ];
    sandbox.succeed(&sampled);
    // Some 10,000 samples have a deviation of 1%.
    assert!((940_000..1_060_000).contains(&sandbox.profile().total(0)));
}

#[test]
#[cfg(target_os = "linux")]
fn collecting_is_told_from_allocating() {
    let sandbox = Sandbox::with("app.wat", CHURN);
    sandbox.succeed(&["run", "--invoke", "churn(20000, 500000)", "app.wat"]);
    assert_share(
        &sandbox.profile(),
        &["churn", "[engine] garbage collection"],
        0.5..=1.0,
    );
    let counting = [
        "run",
        "-C",
        "collector=drc",
        "--invoke",
        "churn(1, 50000)",
        "app.wat",
    ];
    let summary = sandbox.succeed(&counting).stderr;
    assert!(summary.contains("both allocates and collects"), "{summary}");
    assert_share(
        &sandbox.profile(),
        &["[engine] garbage collection"],
        0.0..=0.0,
    );
}
