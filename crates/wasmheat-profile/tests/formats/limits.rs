//! Small files that stand for huge profiles.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use prost::encoding::encode_varint;
use wasmheat_profile::{Format, Profile};

use crate::memory::within_mebibytes;
use crate::written;

fn field(tag: u64, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(tag << 3 | 2, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

/// A message whose first fields are these numbers.
fn numbers(values: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (tag, value) in (1..).zip(values) {
        encode_varint(tag << 3, &mut bytes);
        encode_varint(*value, &mut bytes);
    }
    bytes
}

/// Sample types, the function 1, whose `name` is the string 1, and the location 1 with its `lines`.
fn pprof(types: usize, name: &[u8], lines: usize, rest: &[u8]) -> Vec<u8> {
    let location = [numbers(&[1]), field(4, &numbers(&[1])).repeat(lines)].concat();
    let parts = [
        field(1, &[]).repeat(types),
        field(6, b""),
        field(6, name),
        field(5, &numbers(&[1, 1])),
        field(4, &location),
    ];
    [&parts.concat(), rest].concat()
}

fn sample(depth: usize, types: usize, labels: usize) -> Vec<u8> {
    let values = field(2, &vec![1; types]);
    field(
        2,
        &[
            field(1, &vec![1; depth]),
            values,
            field(3, &[]).repeat(labels),
        ]
        .concat(),
    )
}

fn many(count: u64, entry: impl Fn(u64) -> Vec<u8>) -> Vec<u8> {
    Vec::from_iter((2..count + 2).map(entry)).concat()
}

fn refusal(bytes: &[u8]) -> String {
    Profile::from_bytes(bytes)
        .map(drop)
        .unwrap_err()
        .to_string()
}

#[track_caller]
fn assert_refused(mebibytes: usize, bytes: &[u8], cause: &str) {
    let error = within_mebibytes(mebibytes, || refusal(bytes));
    assert!(error.contains(cause), "{error}");
}

/// So many mebibytes of `byte`, gzipped.
fn zipped(byte: u8, mebibytes: usize) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![byte; 1 << 20]).unwrap();
    encoder.finish().unwrap().repeat(mebibytes)
}

#[test]
fn a_gzip_bomb_is_refused_without_being_kept() {
    assert_refused(128, &zipped(0, 1025), "limit of 1 GiB");
    assert_refused(128, &zipped(0, 130), "not enough memory");
}

#[test]
fn a_large_gzipped_file_is_read_whole() {
    let mut encoder = GzEncoder::new(zipped(b'a', 1), Compression::fast());
    encoder.write_all(b";").unwrap();
    let mut encoder = GzEncoder::new(encoder.finish().unwrap().repeat(61), Compression::fast());
    encoder.write_all(b"leaf 7\n").unwrap();
    let profile = Profile::from_bytes(&encoder.finish().unwrap()).unwrap();
    assert_eq!((profile.stacks().len(), profile.total(0)), (62, 7));
}

#[test]
fn claimed_lengths_are_not_allocated() {
    let four_gigabytes = [0x32, 0xff, 0xff, 0xff, 0xff, 0x0f, 0];
    assert_refused(1, &four_gigabytes, "cut off");
    assert_refused(1, &[&[1][..], &[0; 8], &[0xff; 4]].concat(), "cut off");
    assert_refused(1, &[2, 0xff, 0xff, 0xff, 0xff], "cut off");
}

#[test]
fn floods_of_empty_messages_are_refused_before_they_are_kept() {
    let flood = |tag, count| pprof(1, b"f", 1, &field(tag, &[]).repeat(count));
    assert_refused(1, &flood(6, 16_000_001), "16 million entries");
    assert_refused(1, &flood(1, 64), "64 sample types");
    assert_refused(1, &flood(2, 100_000), "0 values for 1 sample types");
    for table in [3, 4, 5, 1000] {
        assert_refused(1, &flood(table, 100_000), "defined twice");
    }
    assert_refused(
        4,
        &pprof(1, b"f", 1, &field(13, &[1; 100_001])),
        "100,000 notes",
    );
    assert_refused(1, &pprof(1, b"f", 1, &sample(1, 1, 1001)), "1,000 labels");
    assert_refused(1, &pprof(1, b"f", 600_000, &[]), "2 MiB in one");
    let mappings = many(100_001, |id| field(3, &numbers(&[id, id])));
    assert_refused(64, &pprof(1, b"f", 1, &mappings), "100,000 mappings");
}

#[test]
fn a_long_name_counts_each_time_that_it_is_used() {
    let name = vec![b'a'; 1 << 20];
    let functions = many(2000, |id| field(5, &numbers(&[id, 1, 0, 0, id])));
    assert_refused(64, &pprof(1, &name, 1, &functions), "not enough memory");
    assert_refused(
        4,
        &pprof(1, &name, 1, &field(13, &[1; 2000])),
        "1 GiB of names",
    );
    assert_refused(16, &pprof(1, &name, 9000, &[]), "8 GiB of names");
    assert_refused(
        16,
        &pprof(1, &name, 1, &sample(65, 1, 0)),
        "64 MiB of names in one stack",
    );
}

#[test]
fn inlined_frames_count_in_each_stack() {
    let deep = |types| pprof(types, b"", 1000, &sample(65_000, types, 0));
    assert_refused(64, &deep(1), "not enough memory");
    assert!(refusal(&deep(1)).contains("64 million frames"));
    assert!(refusal(&deep(64)).contains("256 million values"));
}

#[test]
fn a_stack_may_be_deep_but_not_endless() {
    let collapsed = |depth: usize| format!("{}a 1", "a;".repeat(depth - 1));
    let deepest = Profile::from_bytes(collapsed(500_000).as_bytes()).unwrap();
    let stored = Profile::from_bytes(&written(&deepest, Format::Pprof)).unwrap();
    assert_eq!(stored.stacks().len(), 500_000);
    assert_refused(16, collapsed(5_000_000).as_bytes(), "500,000 frames");
    assert_refused(
        32,
        &pprof(1, b"f", 1, &sample(500_001, 1, 0)),
        "500,000 frames",
    );
}

#[test]
fn a_profile_that_does_not_fit_in_memory_is_an_error() {
    let names = String::from_iter((0..100_000).map(|index| format!("f{index} 1\n")));
    let stacks =
        String::from_iter((0..10).map(|root| format!("{root}{} 1\n", ";a".repeat(99_999))));
    for text in [names, stacks] {
        for cap in [8, 16, 24] {
            assert_refused(cap, text.as_bytes(), "not enough memory");
        }
    }
}

#[test]
fn sums_that_would_be_cut_are_refused() {
    let most = i64::MAX;
    for text in [
        format!("a {most}\na 1"),
        format!("a {most}\nb 1\nc -1"),
        format!("a {}", i64::MIN),
    ] {
        assert_refused(1, text.as_bytes(), "sum of samples/count is too large");
    }
    let profile = Profile::from_bytes(format!("a {}\nb 1", most - 1).as_bytes()).unwrap();
    assert_eq!(profile.total(0), most);
}

#[test]
fn a_flame_graph_of_a_deep_recursion_is_cut_and_says_so() {
    let mut profile = Profile::from_bytes(b"root 1").unwrap();
    let (location, mut stack) = (profile.add_named_location(&"f".repeat(20_000)), None);
    for _ in 0..2000 {
        let callee = profile.add_stack(stack, location);
        profile.add_sample(callee, wasmheat_profile::LabelsId::NONE, &[1]);
        stack = Some(callee);
    }
    let svg = String::from_utf8(within_mebibytes(600, || written(&profile, Format::Svg))).unwrap();
    assert!(svg.contains("are not drawn") && svg.contains("all (2,001 "));
}

#[cfg(unix)]
#[test]
fn only_files_and_pipes_of_a_bounded_size_are_opened() {
    let folder = tempfile::tempdir().unwrap();
    let (pipe, huge) = (folder.path().join("pipe"), folder.path().join("huge"));
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    std::thread::scope(|scope| {
        scope.spawn(|| std::fs::write(&pipe, "main 7").unwrap());
        assert_eq!(Profile::open(&pipe).unwrap().total(0), 7);
    });
    std::fs::File::create(&huge)
        .unwrap()
        .set_len((1 << 30) + 1)
        .unwrap();
    for (path, cause) in [
        ("/dev/zero".into(), "not a regular file"),
        (huge, "limit of 1024 MiB"),
    ] {
        let error = within_mebibytes(1, || Profile::open(path).unwrap_err().to_string());
        assert!(error.contains(cause), "{error}");
    }
}
