//! What is kept, dropped and refused.

use std::collections::BTreeMap;

use wasmheat::pgo::{
    Action, Error, Instrumenter, Objective, Optimizer, Pass, Profile, Reason, Strategy,
};
use wasmparser::{KnownCustom, Name, Operator, Parser, Payload};

use super::counting::CYCLE;
use super::support::{Guest, always, assemble, count, fuel_burnt, instrument, optimize, train};

fn custom_sections(wasm: &[u8]) -> Vec<wasmparser::CustomSectionReader<'_>> {
    let sections = Parser::new(0)
        .parse_all(wasm)
        .filter_map(|payload| match payload.unwrap() {
            Payload::CustomSection(section) => Some(section),
            _ => None,
        });
    sections.collect()
}

/// The names of functions, and the functions that have names for locals.
fn names(wasm: &[u8]) -> (BTreeMap<u32, &str>, Vec<u32>) {
    let (mut functions, mut with_locals) = (BTreeMap::new(), Vec::new());
    for section in custom_sections(wasm) {
        let KnownCustom::Name(names) = section.as_known() else {
            continue;
        };
        for names in names {
            match names.unwrap() {
                Name::Function(all) => {
                    functions.extend(
                        all.into_iter()
                            .map(Result::unwrap)
                            .map(|it| (it.index, it.name)),
                    );
                }
                Name::Local(all) => with_locals.extend(all.into_iter().map(|it| it.unwrap().index)),
                _ => {}
            }
        }
    }
    (functions, with_locals)
}

fn with_customs() -> Vec<u8> {
    let customs = r#"(func $cold (param $kept i32))
        (@custom ".debug_line" "old") (@custom "sourceMappingURL" "old") (@custom "mine" "kept"))"#;
    assemble(&format!("{}{customs}", CYCLE.strip_suffix(')').unwrap()))
}

#[test]
fn an_empty_profile_returns_the_same_bytes() {
    let wasm = with_customs();
    let optimized = optimize(&wasm, &Profile::default());
    assert_eq!(optimized.wasm, wasm);
    assert!(optimized.dropped_sections.is_empty());
}

#[test]
fn names_stay_and_stale_debug_information_goes_with_a_notice() {
    let wasm = with_customs();
    let optimized = optimize(&wasm, &always(&[1]));
    assert_eq!(
        Vec::from_iter(&optimized.dropped_sections),
        [".debug_line", "sourceMappingURL"]
    );
    let kept = Vec::from_iter(custom_sections(&optimized.wasm).iter().map(|it| it.name()));
    assert!(
        kept.contains(&"mine") && !kept.contains(&"sourceMappingURL"),
        "{kept:?}"
    );
    assert!(
        custom_sections(&optimized.wasm)
            .iter()
            .all(|it| it.data() != b"old")
    );
    assert_eq!(names(&optimized.wasm), (names(&wasm).0, vec![4]));
}

#[test]
fn host_calls_move_names_exports_and_tables_with_the_functions() {
    let wasm = with_customs();
    let instrumented = instrument(&wasm, Strategy::HostCalls);
    let functions = BTreeMap::from([(0, "double"), (2, "f"), (3, "g"), (5, "cold")]);
    assert_eq!(names(&instrumented), (functions, vec![4, 5]));
    let run = |wasm| Guest::new(wasm).call("run", &[100, 0, 22]).unwrap();
    assert_eq!(run(&instrumented), run(&wasm));
}

#[test]
fn a_profile_fits_only_its_own_code_stripped_or_not() {
    let wasm = assemble(CYCLE);
    let mut profile = train(&wasm, Strategy::Counters, &[2000, 1, 1]);
    let with_more = [&wasm[..], b"\0\x03\x01xy"].concat();
    assert_eq!(count(&optimize(&with_more, &profile), Action::Inlined), 1);

    let other =
        assemble(&CYCLE.replace("(i32.const 1))\n  (func $g", "(i32.const 2))\n  (func $g"));
    let is_refused = |profile| {
        matches!(
            Optimizer::new().optimize(profile, &other),
            Err(Error::OtherModule(_))
        )
    };
    assert!(is_refused(&profile));
    assert!(is_refused(&always(&[0, 0])));
    assert!(
        profile
            .merge(&train(&other, Strategy::ThreeGlobals, &[1, 1, 1]))
            .is_err()
    );
}

#[test]
fn each_hint_is_on_a_branch_and_says_how_it_went() {
    let wasm = assemble(
        r#"(module (global $rare (mut i32) (i32.const 0))
          (func (export "run") (param $n i32)
            (loop $next
              (if (i32.eq (local.get $n) (i32.const 77)) (then (global.set $rare (local.get $n))))
              (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"#,
    );
    let optimized = optimize(&wasm, &train(&wasm, Strategy::Counters, &[5000])).wasm;
    let (mut hints, mut branches) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(&optimized) {
        match payload.unwrap() {
            Payload::CustomSection(section) => {
                if let KnownCustom::BranchHints(functions) = section.as_known() {
                    let all = functions.into_iter().flat_map(|it| it.unwrap().hints);
                    hints.extend(
                        all.map(Result::unwrap)
                            .map(|it| (it.func_offset as usize, it.taken)),
                    );
                }
            }
            Payload::CodeSectionEntry(body) => {
                assert!(!hints.is_empty(), "hints must come before the code");
                let operators = body
                    .get_operators_reader()
                    .unwrap()
                    .into_iter_with_offsets();
                let all = operators
                    .map(Result::unwrap)
                    .filter_map(|(it, offset)| match it {
                        Operator::If { .. } => Some((offset, false)),
                        Operator::BrIf { .. } => Some((offset, true)),
                        _ => None,
                    });
                branches.extend(all.map(|(offset, taken)| (offset - body.range().start, taken)));
            }
            _ => {}
        }
    }
    // One leads to the rare store, and one repeats the loop. The code has stayed as it was.
    assert_eq!((hints.len(), hints), (2, branches));
}

#[test]
fn the_code_grows_by_no_more_than_it_may() {
    let work = "(local.set 0 (i32.mul (i32.add (local.get 0) (i32.const 12345)) (local.get 0)))"
        .repeat(10);
    let calls = "(local.set 1 (call $step (local.get 1)))".repeat(3000);
    let wasm = assemble(&format!(
        r#"(module (func $step (param i32) (result i32) {work} (local.get 0))
          (func (export "run") (param i32 i32) (result i32)
            (loop $next {calls} (br_if $next (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))
            (local.get 1)))"#
    ));
    let optimized = optimize(&wasm, &train(&wasm, Strategy::Counters, &[1000, 1]));
    let growth = optimized.new_code_size as f64 / optimized.old_code_size as f64 - 1.0;
    assert!(growth <= 0.1, "{growth}");
    assert!(count(&optimized, Action::Inlined) > 10);
    assert!(count(&optimized, Action::PassedOver(Reason::OverBudget)) > 10);
}

#[test]
fn deep_nesting_takes_neither_stack_nor_ages() {
    const DEPTH: usize = 15_000;
    let (open, close) = ("local.get 0 if ".repeat(DEPTH), "end ".repeat(DEPTH));
    let wasm = assemble(&format!(
        "(module (table funcref (elem 0)) (func) (func (param i32) {open} i32.const 0 call_indirect {close}))"
    ));
    assert_eq!(count(&optimize(&wasm, &always(&[0])), Action::Inlined), 1);

    let (open, close) = (
        "loop ".repeat(DEPTH),
        "local.get 0 br_if 0 end ".repeat(DEPTH),
    );
    let wasm = assemble(&format!(
        "(module (table funcref (elem 0)) (func) (func (param i32) {open} i32.const 0 call_indirect {close}))"
    ));
    assert_eq!(
        count(
            &optimize(&wasm, &always(&[0])),
            Action::PassedOver(Reason::TooLarge)
        ),
        1
    );
}

#[test]
fn broken_and_instrumented_modules_are_refused() {
    let wasm = assemble(CYCLE);
    for length in (0..wasm.len()).filter(|&length| wasmparser::validate(&wasm[..length]).is_err()) {
        assert!(Instrumenter::new().instrument(&wasm[..length]).is_err());
        assert!(
            Optimizer::new()
                .optimize(&Profile::default(), &wasm[..length])
                .is_err()
        );
    }
    let instrumented = instrument(&wasm, Strategy::Counters);
    assert!(Instrumenter::new().instrument(&instrumented).is_err());
    assert!(
        Optimizer::new()
            .optimize(&always(&[0]), &instrumented)
            .is_err()
    );
}

#[test]
fn a_handler_s_fuel_is_foretold_too() {
    let wasm = assemble(
        r#"(module (tag $t) (func $f (param i32) (if (i32.eqz (local.get 0)) (then (throw $t))))
          (func (export "run") (param $n i32)
            (block $caught (try_table (catch_all $caught)
              (loop $next
                (call $f (i32.ne (local.get $n) (i32.const 0)))
                (br_if $next (i32.eqz (i32.eqz (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))))))"#,
    );
    let mut optimizer = Optimizer::new();
    optimizer.objective(Objective::Fuel).skip(Pass::Inline);
    let profile = train(&wasm, Strategy::Counters, &[5000]);
    let lean = optimizer.optimize_with_report(&profile, &wasm).unwrap();
    let burnt = [&wasm, &lean.wasm].map(|wasm| fuel_burnt(wasm, &[5000]).unwrap());
    assert!(
        burnt == [lean.old_fuel, lean.new_fuel] && burnt[1] < burnt[0],
        "{burnt:?}: {lean:?}"
    );
}
