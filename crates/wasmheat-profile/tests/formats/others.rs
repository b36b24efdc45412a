//! Collapsed stacks and pprof, as other tools write them.

use std::process::Command;

use prost::Message;
use prost::encoding::{bytes, int64};
use wasmheat_profile::{Format, Function, LabelsId, Line, Location, Profile, ValueType};

use crate::{collapsed, unzipped, written};

fn refusal(bytes: &[u8]) -> String {
    Profile::from_bytes(bytes).unwrap_err().to_string()
}

#[test]
fn a_differential_file_is_refused_by_name() {
    let text = include_str!("../../../../tests/cases/two-columns.folded");
    for text in [text, "# before, after\r\na\t1.5\t2\r\n"] {
        assert!(refusal(text.as_bytes()).contains("differential"));
    }
    // A line with one number shows that the others' are parts of names.
    for text in [
        "main 1\nmain;worker 2 30\n",
        "# one value on each line\nmain;worker 2 30\n",
    ] {
        assert_eq!(
            collapsed(&Profile::from_bytes(text.as_bytes()).unwrap()),
            text
        );
    }
}

#[test]
fn comments_are_passed_over_and_fractions_kept() {
    let text = include_bytes!("../../../../tests/cases/comments-and-fractions.folded");
    let profile = Profile::from_bytes(text).unwrap();
    assert_eq!(
        profile.sample_types(),
        [ValueType::new("samples", "millionths")]
    );
    assert_eq!(profile.total(0), 42_500_000);
    assert_eq!(
        collapsed(&profile),
        "main;idle 0.5\nmain;parse 30\nmain;render 12\n"
    );

    let whole = Profile::from_bytes(b"#rate: 5\n#\n#next;a 1e3\n#next 2.0\n# 7").unwrap();
    assert_eq!(whole.sample_types()[0].unit, "count");
    assert_eq!(collapsed(&whole), "#next 2\n#next;a 1000\n");

    let tiny = Profile::from_bytes(b"a 1e-9\nb -0.25").unwrap();
    assert_eq!(collapsed(&tiny), "b -0.25\n");
    assert!(tiny.notes[0].contains("count as 0"));
    for text in ["a nan", "a inf", "a 1e30", "a 0.5\nb 9223372036854775807"] {
        assert!(refusal(text.as_bytes()).starts_with("line "), "{text}");
    }
}

#[test]
fn legacy_pprof_is_refused_by_name() {
    for text in [
        "heap profile: 1: 64 [2: 128] @ heap/1048576\n1: 64 [2: 128] @ 0x1 0x2\n",
        "goroutine profile: total 1\n1 @ 0x1 0x2\n",
        "threadcreate profile: total 0\n",
        "--- mutex:\ncycles/second=1000\n",
        "# comment\n--- threadz 1 ---\n",
    ] {
        assert!(refusal(text.as_bytes()).contains("legacy text"), "{text}");
    }
    let words = [0_u32, 3, 0, 10_000, 0, 0, 1, 0];
    for bytes in [
        words.map(u32::to_le_bytes).concat(),
        words.map(|word| u64::from(word).to_le_bytes()).concat(),
        words.map(|word| u64::from(word).to_be_bytes()).concat(),
    ] {
        assert!(refusal(&bytes).contains("legacy binary"));
    }
}

/// The strings of a pprof file.
#[derive(Message)]
struct Strings {
    #[prost(bytes = "vec", repeated, tag = "6")]
    strings: Vec<Vec<u8>>,
}

/// In a stack, `+` joins a function and one that is inlined into it.
fn with_patterns(drop: &str, keep: &str) -> Vec<u8> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let stacks = [
        "main;malloc;sbrk",
        "main;malloc_kept;sbrk",
        "main;parse+malloc+inner;sbrk",
        "malloc;main;malloc",
        "main;my_malloc",
        "main;(anonymous namespace)::operator()(int)",
        "main;.malloc(unsigned long)",
    ];
    for (position, stack) in stacks.into_iter().enumerate() {
        let stack = stack.split(';').fold(None, |caller, names| {
            let line = |name| Line::new(profile.add_function(Function::new(name)), 1, 0);
            let lines = names.rsplit('+').map(line).collect();
            let location = profile.add_location(Location::new(None, 0, lines));
            Some(profile.add_stack(caller, location))
        });
        profile.add_sample(stack.unwrap(), LabelsId::NONE, &[1 << position]);
    }
    let mut file = unzipped(&written(&profile, Format::Pprof));
    let first = Strings::decode(&file[..]).unwrap().strings.len() as i64;
    for (position, pattern) in (0..).zip([drop, keep]) {
        bytes::encode(6, &pattern.as_bytes().to_vec(), &mut file);
        int64::encode(7 + position, &(first + i64::from(position)), &mut file);
    }
    file
}

const DROP: &str = r"malloc\w*|\(anonymous namespace\)::operator\(\)";
const PRUNED: &str =
    "main 97\nmain;malloc_kept;sbrk 2\nmain;my_malloc 16\nmain;parse 4\nmalloc;main 8\n";

#[test]
fn frames_are_dropped_and_kept_as_the_file_asks() {
    let profile = Profile::from_bytes(&with_patterns(DROP, ".*_kept")).unwrap();
    assert_eq!(collapsed(&profile), PRUNED);

    let whole = collapsed(&Profile::from_bytes(&with_patterns("", "")).unwrap());
    for pattern in ["(", "(a{1000}){1000}", &"a".repeat(70_000)] {
        let profile = Profile::from_bytes(&with_patterns(pattern, "")).unwrap();
        assert_eq!(collapsed(&profile), whole);
        assert!(profile.notes[0].contains("so no frames were dropped"));
    }
}

#[test]
#[ignore = "needs guests/build"]
fn pprof_drops_the_same_frames() {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/guests");
    let guests = std::env::var("WASMHEAT_GUESTS").unwrap_or(default.to_owned());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, with_patterns(DROP, ".*_kept")).unwrap();
    let mut pprof = Command::new(format!("{guests}/tools/go/bin/go"));
    pprof.args(["tool", "pprof", "-symbolize=none", "-traces"]);
    let output = pprof.arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    // After a rule come a value and the names of a stack, the innermost first.
    let traces = String::from_utf8(output.stdout).unwrap();
    let stacks = traces.split("-----------+").skip(1).filter_map(|trace| {
        let mut words = trace
            .split_whitespace()
            .skip(1)
            .filter(|word| *word != "(inline)");
        let value = words.next()?;
        let mut names = Vec::from_iter(words);
        names.reverse();
        Some(format!("{} {value}\n", names.join(";")))
    });
    let theirs = Profile::from_bytes(String::from_iter(stacks).as_bytes()).unwrap();
    assert_eq!(collapsed(&theirs), PRUNED);
}

#[test]
fn a_value_alone_and_a_semicolon_at_the_end_lose_no_cost() {
    let profile = Profile::from_bytes(b" 5\nmain;parse; 10\n").unwrap();
    let stacks = profile
        .samples()
        .map(|it| (profile.stack_names(it.stack).join(";"), it.values[0]));
    assert_eq!(
        Vec::from_iter(stacks),
        [("[no stack]".to_owned(), 5), ("main;parse".to_owned(), 10)]
    );
    let error = Profile::from_bytes(b"5\n7\n").unwrap_err().to_string();
    assert!(error.contains("no stacks"), "{error}");
}
