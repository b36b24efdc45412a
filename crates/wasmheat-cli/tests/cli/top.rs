use wasmheat::Profile;
use wasmheat::profile::ValueType;

use crate::support::{Sandbox, case};

#[test]
fn top_lists_functions_or_lines_of_the_last_run() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-q", &case("two-loops.wat")]);
    let first_row = |arguments: &[&str]| {
        let text = sandbox.succeed(arguments).stdout;
        let mut rows = text.lines().skip_while(|line| !line.contains("self"));
        rows.nth(1).unwrap().to_owned()
    };
    assert!(first_row(&["top"]).contains("  long  "));
    assert!(first_row(&["top", "--sort", "total"]).contains("  main  "));
    assert!(first_row(&["top", "wasmheat.pb.gz", "--by", "line"]).contains("two-loops.wat:"));
    assert!(
        sandbox
            .succeed(&["top", "--sample-type", "samples"])
            .stdout
            .starts_with("samples: ")
    );
    sandbox.fail(&["top", "--sample-type", "heap"], 1, "only: samples, cpu");
}

#[test]
fn top_reads_by_content_and_names_what_it_cannot_read() {
    let sandbox = Sandbox::with("stacks.txt", "a;b 3\na 1\n").and("bad.pb.gz", b"\x1f\x8b\x08");
    assert!(
        sandbox
            .succeed(&["top", "stacks.txt"])
            .stdout
            .contains("3  75.0%")
    );
    sandbox.fail(
        &["top", "bad.pb.gz"],
        1,
        "cannot read bad.pb.gz: cannot decompress",
    );
    sandbox.fail(&["top", "gone"], 1, "cannot read gone");
}

#[test]
fn a_sample_type_that_is_all_zero_points_to_those_that_are_not() {
    let types =
        ["alloc_space", "freed_space", "inuse_space"].map(|name| ValueType::new(name, "bytes"));
    let stacks = Profile::from_bytes(b"main 64").unwrap();
    let profile = stacks.with_values(types.into(), |values, row| row[0] = values[0]);
    let sandbox = Sandbox::new();
    profile.save(sandbox.path("wasmheat.pb.gz")).unwrap();
    for command in [&["top"][..], &["convert", "-o", "a.folded"]] {
        let warning = sandbox.succeed(command).stderr;
        assert!(warning.contains("every value of inuse_space"), "{warning}");
        assert!(
            warning.ends_with("--sample-type: alloc_space\n"),
            "{warning}"
        );
    }
    assert_eq!(
        sandbox
            .succeed(&["top", "--sample-type", "alloc_space"])
            .stderr,
        ""
    );
}
