//! Profiles to and from files.

mod cpuprofile;
mod exports;
mod history;
mod limits;
mod memory;
mod others;
mod pulley;
mod writing;

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use wasmheat_profile::{
    Code, Format, FrameKind, Function, InstructionSet, Label, LabelValue, LabelsId, Line, Location,
    Mapping, Profile, ValueType,
};

fn example() -> Profile {
    let cpu = ValueType::new("cpu", "nanoseconds");
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), cpu.clone()]);
    profile.period = Some((cpu, 1000));
    profile.start_time = Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    profile.duration = Duration::from_millis(250);
    profile.notes.push("3 samples were lost".to_owned());

    let mut mapping = Mapping::new("app.wasm");
    (mapping.build_id, mapping.end) = ("00ff".to_owned(), 4096);
    let mapping = profile.add_mapping(mapping);
    let lines = [("inlined<T>", 7), ("main", 20)].map(|(name, line)| {
        let mut function = Function::new(name);
        (function.file, function.start_line) = ("app.rs".to_owned(), line - 1);
        Line::new(profile.add_function(function), line, 3)
    });
    let outer = profile.add_location(Location::new(Some(mapping), 99, lines.to_vec()));
    let outer = profile.add_stack(None, outer);
    let hostile = profile.add_named_location("a;b\n\x1b[2J");
    let inner = profile.add_stack(Some(outer), hostile);
    let labels = profile.add_labels(vec![
        Label::new("tenant", LabelValue::Text("acme".to_owned())),
        Label::new("size", LabelValue::Number(64, "bytes".to_owned())),
    ]);
    profile.add_sample(outer, LabelsId::NONE, &[1, 1000]);
    profile.add_sample(outer, labels, &[2, 2000]);
    profile.add_sample(inner, labels, &[4, 4000]);
    profile
}

fn written(profile: &Profile, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write(format, &mut bytes).unwrap();
    bytes
}

fn collapsed(profile: &Profile) -> String {
    String::from_utf8(written(profile, Format::Collapsed)).unwrap()
}

fn unzipped(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut plain).unwrap();
    plain
}

#[test]
fn pprof_keeps_everything_with_or_without_gzip() {
    let zipped = written(&example(), Format::Pprof);
    for bytes in [&zipped, &unzipped(&zipped)] {
        assert_eq!(
            format!("{:?}", Profile::from_bytes(bytes).unwrap()),
            format!("{:?}", example())
        );
    }
}

/// Written once from `example`, and never again: releases must go on reading it.
#[test]
fn format_1_still_opens_whole() {
    let stored = Profile::from_bytes(include_bytes!("format-1.pb.gz")).unwrap();
    assert_eq!(format!("{stored:?}"), format!("{:?}", example()));
}

#[test]
fn a_later_format_is_refused() {
    let mut plain = unzipped(&written(&example(), Format::Pprof));
    let at = plain
        .windows(8)
        .position(|window| window == b"format 1")
        .unwrap();
    plain[at + 7] = b'9';
    assert!(
        Profile::from_bytes(&plain)
            .unwrap_err()
            .to_string()
            .contains("upgrade")
    );
}

#[test]
fn damaged_pprof_never_panics() {
    let zipped = written(&example(), Format::Pprof);
    assert!((0..zipped.len()).all(|length| Profile::from_bytes(&zipped[..length]).is_err()));

    let plain = unzipped(&zipped);
    let mut refused = 0;
    for (position, byte) in
        (0..plain.len()).flat_map(|at| [0, 1, 9, 0x7f, 0xff].map(|byte| (at, byte)))
    {
        let mut damaged = plain.clone();
        damaged[position] = byte;
        match Profile::from_bytes(&damaged) {
            Ok(profile) => drop((collapsed(&profile), written(&profile, Format::Pprof))),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > plain.len());
}

#[test]
fn collapsed_stacks_expand_inlines_and_keep_names_as_text() {
    assert_eq!(
        collapsed(&example()),
        "main;inlined<T> 3000\nmain;inlined<T>;a；b\\n\\u{1b}[2J 4000\n"
    );
}

#[test]
fn collapsed_stacks_are_read_as_other_systems_save_them() {
    let text = "\u{feff}main;operator new(unsigned long) 3\r\n\r\nmain\t1 \r\nmain 2";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16, text.replace('\n', "").as_bytes()] {
        assert_eq!(
            collapsed(&Profile::from_bytes(bytes).unwrap()),
            "main 3\nmain;operator new(unsigned long) 3\n"
        );
    }
}

#[test]
fn errors_name_the_cause() {
    let inputs: [(&[u8], _); 4] = [
        (b"", "empty"),
        (b"\0asm\x01\0\0\0", "module"),
        (b"a 1\nb 1,5", "line 2"),
        (b"a", "line 1"),
    ];
    for (bytes, cause) in inputs {
        let error = Profile::from_bytes(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_first_name_that_starts_like_another_format_survives_collapsed_stacks() {
    for name in [
        "{\"a\"}",
        "<?xml",
        "\u{feff}",
        "# a",
        "#",
        "#a",
        "#a:",
        "thread 1",
        "heap profile:",
        "--- mutex:",
        "a profile: total",
    ] {
        let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
        let location = profile.add_named_location(name);
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, LabelsId::NONE, &[5]);
        let read = Profile::from_bytes(collapsed(&profile).as_bytes());
        assert_eq!(read.unwrap().total(0), 5);
    }
}

#[test]
fn a_pprof_error_gives_the_offset() {
    let plain = unzipped(&written(&example(), Format::Pprof));
    let error = Profile::from_bytes(&[&plain[..], &[0x12, 9, 0]].concat()).unwrap_err();
    assert!(
        error
            .to_string()
            .contains(&format!("at offset {}", plain.len())),
        "{error}"
    );
}

#[test]
fn collapsed_lines_that_start_alike_stay_apart() {
    let text = "a;b 1\na;b;c 2\na;bc 4\na;b 8\na 16\nab;é 32\nab;è 64\n";
    assert_eq!(
        collapsed(&Profile::from_bytes(text.as_bytes()).unwrap()),
        "a 16\na;b 9\na;b;c 2\na;bc 4\nab;è 64\nab;é 32\n"
    );
}

#[test]
fn compiled_code_survives_pprof() {
    let mut profile = example();
    let mut code = Code::new("main", InstructionSet::PULLEY, vec![1, 2, 3, 4]);
    code.mapping = profile.mappings().next().map(|(mapping, _)| mapping);
    (code.address, code.origins) = (64, vec![(0, 90), (1, u32::MAX), (3, 7)]);
    let mut location = profile.locations().next().unwrap().1.clone();
    location.machine = Some((profile.add_code(code), 3));
    profile.add_location(location.clone());
    let stored = Profile::from_bytes(&written(&profile, Format::Pprof)).unwrap();
    assert_eq!(format!("{stored:?}"), format!("{profile:?}"));

    location.machine = location.machine.map(|(code, _)| (code, 4));
    profile.add_location(location);
    assert!(Profile::from_bytes(&written(&profile, Format::Pprof)).is_err());
}

#[test]
fn a_frame_gets_its_kind_from_its_mapping_and_name() {
    let mut profile = example();
    for (path, name) in [
        ("[host]", "[host function]"),
        ("[engine]", "fill"),
        ("[python]", "<module>"),
        ("app.wasm", "[lost]"),
    ] {
        let mapping = profile.add_mapping(Mapping::new(path));
        let line = Line::new(profile.add_function(Function::new(name)), 0, 0);
        profile.add_location(Location::new(Some(mapping), 0, vec![line]));
    }
    let frames = profile.locations().flat_map(|(_, at)| profile.frames(at));
    use FrameKind::*;
    assert_eq!(
        Vec::from_iter(frames.map(|frame| frame.kind)),
        [Guest, Inlined, Guest, Host, Engine, Interpreted, Marker]
    );
}

#[test]
fn thousands_of_stacks_in_any_order_survive_both_readers() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut text, mut expected) = (String::new(), BTreeMap::new());
    for value in 1..20_000 {
        // Some names have many siblings and ids of several bytes, and the roots are mostly shared.
        let name = |depth| match depth {
            ..30 => "root".to_owned(),
            32 => format!("{:03}", random.u32(..300)),
            _ => random.char('a'..='c').to_string(),
        };
        let names = (0..30 + value % 9).map(name);
        let stack = Vec::from_iter(names).join(";");
        text += &format!("{stack} {value}\n");
        *expected.entry(stack).or_insert(0) += value;
    }
    let expected = String::from_iter(
        expected
            .iter()
            .map(|(stack, sum)| format!("{stack} {sum}\n")),
    );
    let profile = Profile::from_bytes(text.as_bytes()).unwrap();
    let stored = Profile::from_bytes(&written(&profile, Format::Pprof)).unwrap();
    assert_eq!(
        [collapsed(&profile), collapsed(&stored)],
        [expected.as_str(); 2]
    );
}
