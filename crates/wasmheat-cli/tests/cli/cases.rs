//! The answers that stand at the top of the files in tests/cases.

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
