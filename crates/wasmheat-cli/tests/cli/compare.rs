//! `diff` and `merge`.

use wasmheat::Profile;

use crate::support::{Sandbox, case};

fn two_builds() -> Sandbox {
    Sandbox::with("base", "main;parse 600\nmain;render 300\nmain;old 100\n")
        .and("new", "main;parse 700\nmain;render 300\nmain;a|`b` 20\n")
}

#[test]
fn diff_shows_what_grew_and_shrank() {
    let expected = "\
samples: 1,000 → 1,020, +20 (+2.00%), which chance could give
self change        %  base  new  total change  function  source
       -100     gone   100    0          -100  old
       +100  +16.67%   600  700          +100  parse
        +20      new     0   20           +20  a|`b`
          0       0%     0    0           +20  main
";
    assert_eq!(
        two_builds().succeed(&["diff", "base", "new"]).stdout,
        expected
    );
    assert!(
        two_builds()
            .succeed(&["diff", "base", "base"])
            .stdout
            .ends_with("Nothing has changed.\n")
    );
}

#[test]
fn diff_fails_only_above_its_limit() {
    let sandbox = two_builds();
    for (limit, status) in [
        ("2%", 0),
        ("1.9%", 1),
        ("20", 0),
        ("19", 1),
        ("0", 1),
        ("5ms", 2),
        ("many", 2),
    ] {
        assert_eq!(
            sandbox
                .run(&["diff", "base", "new", "--fail-above", limit])
                .status,
            Some(status),
            "{limit}"
        );
    }
    sandbox.succeed(&["diff", "new", "base", "--fail-above", "0%"]);
    sandbox.fail(
        &["diff", "base", "gone", "--fail-above", "2%"],
        2,
        "cannot read gone",
    );
}

#[test]
fn markdown_keeps_names_as_text() {
    let table = two_builds()
        .succeed(&["diff", "base", "new", "--markdown"])
        .stdout;
    assert!(
        table.starts_with(
            "**samples: 1,000 → 1,020, +20 (+2.00%), which chance could give**\n\n| self change |"
        ),
        "{table}"
    );
    assert!(
        table.contains("| +20 | new | 0 | 20 | +20 | `` a\\|`b` `` |  |\n"),
        "{table}"
    );
}

#[test]
fn fuel_is_compared_by_name_across_builds() {
    let module = |extra: &str| {
        format!(
            r#"(module {extra} (func $work (drop (i32.const 1))) (func $main (export "_start") (call $work)))"#
        )
    };
    let sandbox = Sandbox::with("a.wat", module("")).and(
        "b.wat",
        module("\n(func $unused)\n").replace("(call $work)", "(call $work) (call $work)"),
    );
    sandbox.succeed(&["run", "-e", "fuel", "-o", "a.pprof", "a.wat"]);
    sandbox.succeed(&["run", "-e", "fuel", "-o", "b.pprof", "b.wat"]);
    let finished = sandbox.run(&["diff", "a.pprof", "b.pprof", "--fail-above", "2%"]);
    assert_eq!(
        (finished.status, finished.stdout.lines().count()),
        (Some(1), 4)
    );
    assert!(
        finished.stdout.starts_with("fuel: 4 → 7, +3 (+75.00%)"),
        "{}",
        finished.stdout
    );
}

#[test]
fn merge_adds_profiles_and_refuses_other_sample_types() {
    let sandbox = two_builds().and("huge", format!("main {}", i64::MAX));
    sandbox.succeed(&["merge", "base", "new", "base", "-o", "sum.folded"]);
    let sum = std::fs::read_to_string(sandbox.path("sum.folded")).unwrap();
    assert_eq!(
        sum,
        "main;a|`b` 20\nmain;old 200\nmain;parse 1900\nmain;render 900\n"
    );
    sandbox.fail(
        &["merge", "sum.folded", "new", "-o", "sum.folded"],
        1,
        "is an input",
    );
    sandbox.fail(
        &["merge", "huge", "new", "-o", "sum.folded"],
        1,
        "too large",
    );

    sandbox.succeed(&[
        "run",
        "-e",
        "fuel",
        "-o",
        "fuel.pprof",
        &case("two-loops.wat"),
    ]);
    sandbox.succeed(&["merge", "fuel.pprof", "fuel.pprof", "-o", "wasmheat.pb.gz"]);
    let (once, twice) = (
        Profile::open(sandbox.path("fuel.pprof")).unwrap(),
        sandbox.profile(),
    );
    assert_eq!(
        (twice.total(1), twice.samples().len()),
        (2 * once.total(1), once.samples().len())
    );
    sandbox.fail(
        &["merge", "base", "fuel.pprof", "-o", "sum.folded"],
        1,
        "calls/count, fuel/count, and not samples/count",
    );
    sandbox.fail(&["diff", "base", "fuel.pprof"], 2, "has only samples/count");
}

#[test]
fn a_limit_on_a_focus_that_matches_nothing_cannot_pass() {
    let diff = |focus| {
        [
            "diff",
            "base",
            "new",
            "--fail-above",
            "50%",
            "--focus",
            focus,
        ]
    };
    let sandbox = two_builds();
    sandbox.succeed(&diff("parse"));
    // The second is in the base alone, as after a change of name.
    for focus in ["prase", "old"] {
        sandbox.fail(&diff(focus), 2, "matches no function in new");
    }
    sandbox.succeed(&["diff", "base", "new", "--focus", "prase"]);
}

#[test]
fn a_limit_counts_fractions_as_they_were_written() {
    let sandbox = Sandbox::with("base", "a 1000.5").and("new", "a 1002.25");
    let shown = sandbox
        .succeed(&["diff", "base", "new", "--fail-above", "2"])
        .stdout;
    assert!(
        shown.starts_with("samples: 1,000.5 → 1,002.25, +1.75"),
        "{shown}"
    );
    sandbox.fail(
        &["diff", "base", "new", "--fail-above", "1.5"],
        1,
        "grew by more",
    );
}
