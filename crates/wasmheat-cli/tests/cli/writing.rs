//! Outputs that cannot be written.

use crate::support::{Sandbox, in_repository};

/// Each writes `out.*`, to which some kilobytes would go.
const WRITERS: [&str; 7] = [
    "run -o out.html app.wasm 1",
    "convert in.folded -o out.pb.gz",
    "merge in.folded in.folded -o out.folded",
    "diff in.folded in.folded -o out.html",
    "view --no-open in.folded -o out.html",
    "pgo instrument app.wasm -o out.wasm",
    "pgo optimize app.wasm --profile empty.json -o out.wasm",
];
const OUTPUTS: [&str; 4] = ["out.html", "out.pb.gz", "out.folded", "out.wasm"];

fn sandbox() -> Sandbox {
    let stacks = String::from_iter((0..3000).map(|number| format!("main;f{number} {number}\n")));
    let sandbox = Sandbox::with(
        "app.wasm",
        std::fs::read(in_repository("examples/raytrace.wasm")).unwrap(),
    )
    .and("in.folded", stacks)
    .and("empty.json", r#"{"call_sites":{}}"#);
    OUTPUTS
        .iter()
        .fold(sandbox, |sandbox, name| sandbox.and(name, "old"))
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox) {
    for name in OUTPUTS {
        assert_eq!(std::fs::read(sandbox.path(name)).unwrap(), b"old", "{name}");
    }
}

/// Past a limit on the size of files, a write fails as on a full disk.
#[test]
fn a_write_that_fails_midway_leaves_the_old_file_and_no_other() {
    let sandbox = sandbox();
    let files = || std::fs::read_dir(sandbox.path("")).unwrap().count();
    let before = files();
    for writer in WRITERS {
        let writer = writer.replace("run", "run --no-cache");
        let finished = sandbox.shell(&format!("trap '' XFSZ; ulimit -f 4; wasmheat {writer}"));
        assert!(
            matches!(finished.status, Some(1 | 2)),
            "{writer}: {}",
            finished.stderr
        );
        assert!(
            finished.stderr.contains("cannot write out."),
            "{writer}: {}",
            finished.stderr
        );
        assert_untouched(&sandbox);
        assert_eq!(files(), before, "{writer}");
    }
}

/// Unless SIGXFSZ is ignored, the same limit kills the process in the middle of a write.
#[test]
fn a_kill_during_a_write_leaves_the_old_file() {
    let sandbox = sandbox();
    for writer in WRITERS {
        let writer = writer.replace("run", "run --no-cache");
        let finished = sandbox.shell(&format!(
            "ulimit -c 0 -f 4; wasmheat {writer} || kill -l $?"
        ));
        assert!(
            finished.stdout.ends_with("XFSZ\n"),
            "{writer}: {}",
            finished.stderr
        );
        assert_untouched(&sandbox);
    }
}

/// Not even root can make a file in /proc.
#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let sandbox = sandbox();
    for writer in WRITERS {
        let finished = sandbox.shell(&format!(
            "wasmheat {}",
            writer.replace("out.", "/proc/out.")
        ));
        assert!(
            matches!(finished.status, Some(1 | 2)) && finished.stdout.is_empty(),
            "{writer}"
        );
        assert!(
            finished.stderr.contains("cannot write /proc/out."),
            "{writer}: {}",
            finished.stderr
        );
    }
}

#[test]
fn a_full_or_closed_stdout_fails_the_command() {
    let sandbox = sandbox();
    for words in [
        "top in.folded",
        "diff in.folded in.folded",
        "pgo merge empty.json",
        "completions bash",
    ] {
        let finished = sandbox.shell(&format!("wasmheat {words} >/dev/full"));
        assert!(matches!(finished.status, Some(1 | 2)), "{words}");
        assert!(
            finished.stderr.contains("cannot write to stdout"),
            "{}",
            finished.stderr
        );

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(&Vec::from_iter(words.split(' ')));
        // Another test's child may hold the reader for a moment, between its fork and its exec.
        while std::io::Write::write(&mut &writer, b" ").is_ok() {}
        let finished = crate::support::finish(command.stdout(writer));
        assert_eq!(
            (finished.status, finished.stderr.as_str()),
            (Some(141), ""),
            "{words}"
        );
    }
}

#[test]
fn no_output_overwrites_an_input() {
    let sandbox = sandbox();
    std::os::unix::fs::symlink("out.folded", sandbox.path("link.folded")).unwrap();
    for words in [
        "run --dir . -o out.html app.wasm out.html",
        "run --read-only-dir .::/data -o out.html app.wasm --input=/data/out.html",
        "run -o out.html app.wasm <out.html",
        "run --symbols out.html -o out.html app.wasm",
        "-mount .:/ -cpuprofile out.html app.wasm /out.html",
        "convert out.folded -o link.folded",
        "convert in.folded --module out.html -o out.html",
        "merge in.folded out.folded -o ./out.folded",
        "diff in.folded in.folded --symbols out.html -o out.html",
        "pgo profile --dir . app.wasm -o out.html -- out.html",
        "pgo optimize app.wasm --profile empty.json -o app.wasm",
        "pgo merge empty.json -o empty.json",
    ] {
        let finished = sandbox.shell(&format!("wasmheat {words}"));
        assert!(matches!(finished.status, Some(1 | 2)), "{words}");
        assert!(
            finished.stderr.contains("is an input"),
            "{words}: {}",
            finished.stderr
        );
        assert_untouched(&sandbox);
    }
}
