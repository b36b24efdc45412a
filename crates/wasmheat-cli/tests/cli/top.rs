use crate::support::{Sandbox, case};

#[test]
fn top_lists_functions_or_lines_of_the_last_run() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-q", &case("two-loops.wat")]);
    let first_row = |arguments: &[&str]| {
        sandbox
            .succeed(arguments)
            .stdout
            .lines()
            .nth(2)
            .unwrap()
            .to_owned()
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
