//! At a limit a file is rewritten, and past it the file or the function is refused by name.

use wasm_encoder::{Component, ComponentSectionId, Encode, InstructionSink, RawSection};
use wasmheat_rewrite::pgo::{Action, Objective, Optimized, Optimizer, Profile, Reason};

use crate::support::{
    assemble, module_of, optimize_all, optimize_for, refusals, with_counters, with_fuel,
    with_timing,
};

const BLOCK: &[u8] = &[0x02, 0x40];
const LOOP: &[u8] = &[0x03, 0x40];
const END: &[u8] = &[0x0b];
const CALL_ITSELF: &[u8] = &[0x10, 0];

#[track_caller]
fn assert_all_refuse(wasm: &[u8], cause: &str) {
    for refusal in refusals(wasm) {
        assert!(
            refusal.as_ref().is_some_and(|it| it.contains(cause)),
            "{refusal:?}"
        );
    }
}

#[track_caller]
fn assert_all_accept(wasm: &[u8]) {
    assert_eq!(refusals(wasm), [const { None }; 5]);
}

fn actions(optimized: &Optimized) -> Vec<Action> {
    optimized.decisions.iter().map(|it| it.action).collect()
}

#[track_caller]
fn assert_passed_over(wasm: &[u8]) {
    let optimized = optimize_all(wasm, 5000);
    assert!(actions(&optimized).contains(&Action::PassedOver(Reason::TooLarge)));
    assert!(optimized.wasm == wasm);
}

fn component_of(id: ComponentSectionId, sections: &[&[u8]]) -> Vec<u8> {
    let mut component = Component::new();
    for data in sections {
        let id = id.into();
        component.section(&RawSection { id, data });
    }
    component.finish()
}

#[test]
fn a_length_of_four_gigabytes_is_not_believed() {
    let (header, huge) = (b"\0asm\x01\0\0\0", [0xff, 0xff, 0xff, 0xff, 0x0f]);
    for id in 0..=13 {
        assert_all_refuse(&[header, &[id][..], &huge, &[0]].concat(), "not valid");
        assert_all_refuse(&[header, &[id, 5][..], &huge].concat(), "not valid");
    }
    assert_all_refuse(&module_of(u32::MAX, &[]), "too many locals");
    assert_all_refuse(&module_of(0, &[&[0x41, 0, 0x0e], &huge]), "not valid");
}

#[test]
fn components_nest_a_hundred_deep() {
    let nested = |depth| {
        let innermost = component_of(ComponentSectionId::CoreModule, &[&module_of(0, &[])]);
        (1..depth).fold(innermost, |inner, _| {
            component_of(ComponentSectionId::Component, &[&inner])
        })
    };
    assert_all_accept(&nested(100));
    assert_all_refuse(&nested(101), "more than 100 levels of components");
}

#[test]
fn deeply_nested_component_types_do_not_overflow_the_stack() {
    let nested = |kind: u8, depth: usize| {
        let types = [&[1], &*[kind, 1, 1].repeat(depth - 1), &[kind, 0]].concat();
        component_of(ComponentSectionId::Type, &[&types])
    };
    for kind in [0x41, 0x42] {
        assert_all_accept(&nested(kind, 100));
        assert_all_refuse(&nested(kind, 100_000), "100 levels of component types");
    }
}

#[test]
fn a_file_has_at_most_4096_parts() {
    let module = module_of(0, &[]);
    let inner = component_of(ComponentSectionId::CoreModule, &[module.as_slice(); 1000]);
    let outer = component_of(ComponentSectionId::Component, &[inner.as_slice(); 5]);
    assert_all_refuse(&outer, "more than 4096 core modules and components");
}

#[test]
fn blocks_nest_as_deep_as_they_like_but_are_not_optimized() {
    let wasm = module_of(0, &[&BLOCK.repeat(100_000), &END.repeat(100_000)]);
    assert_all_accept(&wasm);
    assert_passed_over(&wasm);
    assert_passed_over(&module_of(0, &[&LOOP.repeat(101), &END.repeat(101)]));
}

#[test]
fn a_switch_of_thousands_of_nested_blocks_is_optimized() {
    let mut switch = vec![0x20, 0, 0x0e];
    Vec::from_iter(0..5000_u32).encode(&mut switch);
    switch.push(0);
    let case = [END, &[0x20, 0, 0x45, 0x45, 0x0d, 0], CALL_ITSELF].concat();
    let wasm = module_of(1, &[&BLOCK.repeat(5000), &switch, &case.repeat(5000)]);
    let lean = optimize_for(Objective::Fuel, &wasm, 5000);
    assert!(actions(&lean).contains(&Action::LaidOut));
}

#[test]
fn a_state_machine_is_threaded_unless_its_loops_would_nest_too_deeply() {
    // The states of the second half jump back to those of the first, the innermost first.
    let is_threaded = |depth: usize| {
        let cases = String::from_iter((0..2 * depth).map(|case| format!("{case} ")));
        let jumps = (0..depth).rev().map(|state| {
            format!("end (if (call $more) (then (local.set 0 (i32.const {state})) (br $dispatch)))")
        });
        let wasm = assemble(&format!(
            r#"(module (import "" "" (func $more (result i32)))
                 (func (param i32) loop $dispatch {} (br_table {cases} (local.get 0)) {} {} end))"#,
            "block ".repeat(2 * depth),
            "end (drop (call $more)) ".repeat(depth),
            String::from_iter(jumps)
        ));
        let optimized = Optimizer::new()
            .max_growth(10.0)
            .unwrap()
            .optimize_with_report(&Profile::default(), &wasm);
        actions(&optimized.unwrap()).contains(&Action::Threaded)
    };
    assert_eq!([90, 5000].map(is_threaded), [true, false]);
}

#[test]
fn probes_need_room_for_their_locals() {
    assert_all_accept(&module_of(49_995, &[]));
    let wasm = module_of(50_000, &[]);
    for outcome in [with_fuel(&wasm), with_timing(&wasm)] {
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "it is too large to rewrite: function 0 would have more than 50000 locals"
        );
    }
}

#[test]
fn the_optimizer_counts_only_the_locals_that_are_used() {
    let using = |locals: u32| {
        let mut code = Vec::new();
        for local in 0..locals {
            InstructionSink::new(&mut code).local_get(local).br_if(0);
        }
        module_of(50_000, &[&code, CALL_ITSELF])
    };
    assert!(actions(&optimize_all(&using(10), 5000)).contains(&Action::Inlined));
    assert_passed_over(&using(8001));
}

#[test]
fn probes_need_room_in_the_body() {
    let wasm = module_of(0, &[&CALL_ITSELF.repeat(600_000)]);
    let error = with_fuel(&wasm).unwrap_err().to_string();
    assert!(
        error.ends_with("function 0 would have more than 7654321 bytes"),
        "{error}"
    );
}

#[test]
fn probes_need_room_for_their_memory() {
    assert_all_accept(&assemble(&format!(
        "(module {} (func))",
        "(memory 0)".repeat(99)
    )));
    let wasm = assemble(&format!("(module {} (func))", "(memory 0)".repeat(100)));
    for outcome in [with_fuel(&wasm), with_counters(&wasm)] {
        assert!(
            outcome
                .unwrap_err()
                .to_string()
                .ends_with("more than 100 memories")
        );
    }
}

#[test]
fn probes_do_not_grow_with_a_functions_parameters() {
    let size = |parameters: usize| {
        let (ty, functions) = ("i32 ".repeat(parameters), "(func (type 0))".repeat(100));
        let wasm = assemble(&format!("(module (type (func (param {ty}))) {functions})"));
        with_timing(&wasm).unwrap().len()
    };
    assert!(size(1000) < 2 * size(0));
}

#[test]
fn a_deep_stack_across_many_blocks_is_not_optimized() {
    let (pushes, blocks) = ([0x41, 0].repeat(100), [BLOCK, END].concat().repeat(1000));
    assert_passed_over(&module_of(0, &[&pushes, &blocks, &[0x1a; 100]]));
}

#[test]
fn thousands_of_calls_in_one_block_are_inlined() {
    let text = format!(
        "(module (func $leaf) (func {}))",
        "(call $leaf)".repeat(5000)
    );
    let optimized = optimize_all(&assemble(&text), 5000);
    assert_eq!(actions(&optimized), [Action::Inlined; 5000]);
}

#[test]
fn counts_take_64_bits_and_numbers_32() {
    let profile = |site: u64, count: u128| {
        let calls = format!(r#""total_call_count":{count},"callee_to_count":{{"0":{count}}}"#);
        serde_json::from_str::<Profile>(&format!(r#"{{"call_sites":{{"{site}":{{{calls}}}}}}}"#))
    };
    let wasm =
        assemble("(module (table funcref (elem 0)) (func) (func (call_indirect (i32.const 0))))");
    let optimize = |profile| Optimizer::new().optimize_with_report(&profile, &wasm);

    let mut largest = profile(0, u64::MAX.into()).unwrap();
    largest.merge(&largest.clone()).unwrap();
    assert_eq!(largest.indirect_calls(), u64::MAX);
    assert!(actions(&optimize(largest).unwrap()).contains(&Action::Inlined));

    let error = optimize(profile(u32::MAX.into(), 1).unwrap()).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("site 4294967295, and there are 1"),
        "{error}"
    );
    assert!(
        profile(1 << 32, 1)
            .unwrap_err()
            .to_string()
            .contains("expected u32")
    );
    assert!(
        profile(0, 1 << 64)
            .unwrap_err()
            .to_string()
            .contains("expected u64")
    );
}
