//! The answers that stand at the top of the files in tests/cases.

use std::collections::BTreeSet;

use crate::support::{Sandbox, assert_share, case, under};

#[test]
#[cfg(target_os = "linux")]
fn bulk_memory_lies_under_the_function_that_fills() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", &case("bulk-memory.wat")]);
    assert_share(&sandbox.profile(), &["main", "clear"], 0.95..=1.0);
    assert_share(&sandbox.profile(), &["[broken stack]"], 0.0..=0.0);
}

#[test]
#[cfg(target_os = "linux")]
fn straight_line_code_keeps_its_own_time() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", &case("straight-line.wat")]);
    assert_share(&sandbox.profile(), &["main", "heavy"], 0.9..=1.0);
}

#[test]
fn two_loops_share_cpu_nine_to_one() {
    for sampler in [&[][..], &["--sampler", "epoch"]] {
        let sandbox = Sandbox::new();
        sandbox.succeed(&[&["run"], sampler, &[&case("two-loops.wat")]].concat());
        assert_share(&sandbox.profile(), &["main", "long"], 0.82..=0.95);
        assert_share(&sandbox.profile(), &["main", "short"], 0.05..=0.17);
    }
}

#[test]
fn two_loops_share_sampled_fuel_nine_to_one() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&[
        "run",
        "-e",
        "fuel",
        "--sampler",
        "epoch",
        &case("two-loops.wat"),
    ]);
    assert_eq!(sandbox.profile().total(1), 2_700_000_009);
    assert_share(&sandbox.profile(), &["main", "long"], 0.8999..=0.9001);
}

#[test]
fn a_sleep_is_wall_time_and_not_cpu_time() {
    const NAP: [&str; 3] = ["main", "nap", "poll_oneoff"];
    for sampler in [&[][..], &["--sampler", "epoch"]] {
        let run = |event: &str| {
            let sandbox = Sandbox::new();
            let finished = sandbox.run(
                &[
                    &["run", "-e", event],
                    sampler,
                    &[&case("sleep-then-exit.wat")],
                ]
                .concat(),
            );
            assert_eq!(finished.status, Some(7), "{}", finished.stderr);
            sandbox.profile()
        };
        let slept = under(&run("wall"), 1, &NAP);
        assert!((280_000_000..600_000_000).contains(&slept), "{slept}");
        assert_share(&run("cpu"), &NAP, 0.0..=0.03);
    }
}

#[test]
fn a_function_with_no_instructions_has_its_file_and_line() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-e", "fuel", &case("blank-file.wat")]);
    let rows = sandbox.succeed(&["top", "--by", "line"]).stdout;
    let row = rows.lines().find(|row| row.contains(" empty ")).unwrap();
    assert!(row.ends_with("blank-file.wat:3"), "{rows}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_stack_is_whole_while_an_exception_is_thrown() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "--frequency", "20000", &case("exceptions.wat")]);
    let profile = sandbox.profile();
    assert_share(&profile, &["main", "middle", "throw"], 0.5..=1.0);
    for marker in ["[broken stack]", "[unregistered code]"] {
        assert_eq!(under(&profile, 0, &[marker]), 0, "{marker}");
    }
}

#[test]
fn text_on_one_line_keeps_its_lines_and_the_place_of_an_error() {
    let functions = "(func (drop (i32.const 1)))".repeat(4000);
    let text = |last| format!("(module {functions}\n(func $main (export \"_start\") {last}))");
    let sandbox = Sandbox::with("a.wat", text("(call 3999)")).and("b.wat", text("wrong"));
    sandbox.succeed(&["run", "-e", "fuel", "a.wat"]);
    let profile = sandbox.profile();
    let lines = profile.locations().flat_map(|(_, at)| profile.frames(at));
    let lines = BTreeSet::from_iter(lines.map(|at| (at.function.name.as_str(), at.line.line)));
    assert_eq!(lines, [("func[3999]", 1), ("main", 2)].into());
    sandbox.fail(&["run", "b.wat"], 1, "b.wat:2:");
}

#[test]
fn many_call_sites_keep_their_callers() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-e", "fuel", &case("many-call-sites.wat")]);
    let (profile, stack) = (
        sandbox.profile(),
        ["f1", "f2", "f3", "f4", "f5", "f6", "f7", "leaf"],
    );
    assert_eq!(
        (
            under(&profile, 0, &stack),
            under(&profile, 0, &["[folded]"])
        ),
        (2_097_152, 0)
    );
}
