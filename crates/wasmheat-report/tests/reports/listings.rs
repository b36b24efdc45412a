//! Listings of made-up profiles, whose every cost is known.

use std::path::Path;

use pulley_interpreter::encode;
use pulley_interpreter::{BinaryOperands, XReg};
use unicode_width::UnicodeWidthStr;
use wasmheat_profile::pulley::Recorder;
use wasmheat_profile::{
    Code, Function, InstructionSet, LabelsId, Line, Location, Mapping, Profile, ValueType,
};
use wasmheat_report::{Annotated, Finder, Language, Listings, Style, write_html};
use wasmheat_wasm::Binary;

const FIB: &[u8] = include_bytes!("../../../../tests/cases/fib31-pulley.data");

fn annotate(profile: &Profile, finder: &Finder, languages: &[Language]) -> Annotated {
    let mut style = Style::new(0);
    style.languages = languages.to_vec();
    Listings::new(profile, finder)
        .annotate(None, &style)
        .unwrap()
}

fn finder(folder: &Path) -> Finder {
    let mut finder = Finder::default();
    finder.folders.push(folder.to_owned());
    finder
}

fn empty() -> Profile {
    Profile::new(vec![ValueType::new("samples", "count")])
}

fn add(profile: &mut Profile, location: Location, value: i64) {
    let location = profile.add_location(location);
    let stack = profile.add_stack(None, location);
    profile.add_sample(stack, LabelsId::NONE, &[value]);
}

fn lines_of(file: &str, costs: &[(u32, i64)]) -> Profile {
    let mut profile = empty();
    let mut function = Function::new("work");
    (function.file, function.start_line) = (file.to_owned(), 2);
    let function = profile.add_function(function);
    for &(line, value) in costs {
        add(
            &mut profile,
            Location::new(None, 0, vec![Line::new(function, line, 0)]),
            value,
        );
    }
    profile
}

/// One sample at each of `offsets`.
fn code_of(instruction_set: InstructionSet, bytes: &[u8], offsets: &[u32]) -> Profile {
    let mut profile = empty();
    let code = profile.add_code(Code::new("work", instruction_set, bytes.to_vec()));
    let function = profile.add_function(Function::new("work"));
    for offset in offsets {
        let mut location = Location::new(None, 0, vec![Line::new(function, 0, 0)]);
        location.machine = Some((code, *offset));
        add(&mut profile, location, 1);
    }
    profile
}

/// The rows under the column headings, with single spaces.
fn rows(annotated: &Annotated) -> Vec<String> {
    let lines = annotated.text.lines().skip(5);
    lines
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn source_shows_the_function_alone_with_every_cost() {
    let folder = tempfile::tempdir().unwrap();
    let source = "\u{feff}before\r\nvoid work() {\r\n\ta();\r\n\tb(\"\x1b[2J\");\r\n\tc();\r\n}\r\nafter\r\n";
    std::fs::write(folder.path().join("a.c"), source).unwrap();
    let profile = lines_of("a.c", &[(3, 60), (4, 30), (0, 10)]);
    let expected = r#"samples: 100

work
self 100 (100.0%), total 100 (100.0%)
   self   total  line  source
                       a.c
                    2  void work() {
 60.00%  60.00%     3      a();
 30.00%  30.00%     4      b("\u{1b}[2J");
                    5      c();
                    6  }
 10.00%  10.00%        [no line]
"#;
    let annotated = annotate(&profile, &finder(folder.path()), &[]);
    assert_eq!(
        (annotated.text.as_str(), annotated.warnings.len()),
        (expected, 0)
    );

    let longer = annotate(
        &lines_of("a.c", &[(3, 1), (u32::MAX, 1)]),
        &finder(folder.path()),
        &[],
    );
    assert!(longer.warnings[0].contains("has changed") && longer.text.contains("4294967295"));
}

#[test]
fn a_long_listing_keeps_its_hot_rows_and_sums_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("a.c"),
        format!("  {}\n", "長".repeat(90)).repeat(300),
    )
    .unwrap();
    let profile = lines_of("a.c", &[(100, 997), (200, 1), (250, 2)]);
    let finder = finder(folder.path());
    let shown = rows(&annotate(&profile, &finder, &[]));
    assert_eq!(
        (shown.len(), &*shown[1], &*shown[9]),
        (10, "⋮ 95 more", "0.30% 0.30% ⋮ 147 more")
    );

    let mut style = Style::new(0);
    (style.threshold, style.width) = (0.0, Some(40));
    let text = Listings::new(&profile, &finder)
        .annotate(None, &style)
        .unwrap()
        .text;
    assert_eq!(text.lines().count(), 6 + 249);
    assert!(text.lines().all(|line| line.width() <= 40), "{text}");
}

#[test]
fn source_comes_only_from_allowed_folders() {
    let root = tempfile::tempdir().unwrap();
    let (project, outside) = (root.path().join("project"), root.path().join("secret.c"));
    std::fs::create_dir_all(project.join(".git")).unwrap();
    for file in [
        &outside,
        &project.join(".env"),
        &project.join(".git/config"),
    ] {
        std::fs::write(file, "\nTOP SECRET\n").unwrap();
    }
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut names = vec![
        outside.to_str().unwrap(),
        "../secret.c",
        ".env",
        ".git/config",
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, project.join("link.c")).unwrap();
        names.extend(["link.c", "/dev/zero"]);
    }
    let page = |name: &str, finder: &Finder| {
        let mut page = Vec::new();
        write_html(&lines_of(name, &[(2, 1)]), finder, &mut page).unwrap();
        String::from_utf8(page).unwrap()
    };
    for name in names {
        let page = page(name, &finder(&project));
        assert!(
            !page.contains("TOP SECRET") && page.contains("--source-dir"),
            "{name}"
        );
    }
    assert!(page("../secret.c", &finder(root.path())).contains("--remap"));
    assert!(page("secret.c", &finder(root.path())).contains("TOP SECRET"));

    let mut remapping = Finder::default();
    remapping
        .remaps
        .push((r"C:\build".into(), root.path().to_owned()));
    assert!(page(r"C:\build\secret.c", &remapping).contains("TOP SECRET"));
    remapping.remaps[0].1 = project;
    assert!(!page(r"C:\build\..\secret.c", &remapping).contains("TOP SECRET"));
}

#[test]
fn wasm_is_listed_by_offset_until_the_module_changes() {
    let text = r#"(module (import "" "" (func)) (memory 1) (data "x") (func nop)
        (func $_ZN3app4workEi (param i32) (result i32) local.get 0 i32.const 7 i32.mul))"#;
    let bytes = wat::parse_str(text).unwrap();
    let multiply = bytes
        .windows(3)
        .position(|at| at == [0x41, 7, 0x6c])
        .unwrap()
        + 2;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.wasm");
    std::fs::write(&path, &bytes).unwrap();

    let mut profile = empty();
    let mut mapping = Mapping::new(path.to_str().unwrap());
    mapping.build_id = Binary::parse(bytes.clone()).unwrap().build_id();
    let mapping = Some(profile.add_mapping(mapping));
    let line = Line::new(profile.add_function(Function::new("work")), 0, 0);
    add(
        &mut profile,
        Location::new(mapping, multiply as u64, vec![line]),
        3,
    );
    add(
        &mut profile,
        Location::new(mapping, multiply as u64 + 1, vec![line]),
        1,
    );

    let finder = Finder::default();
    assert_eq!(
        rows(&annotate(&profile, &finder, &[]))[1..],
        [
            format!("{:x} local.get 0", multiply - 4),
            format!("{:x} i32.const 7", multiply - 2),
            format!("75.00% 75.00% {multiply:x} i32.mul"),
            format!("25.00% 25.00% {:x} end", multiply + 1),
        ]
    );
    assert!(
        annotate(&profile, &finder, &[])
            .text
            .contains("(func $app::work(int) ")
    );
    let opcodes = Listings::new(&profile, &finder)
        .opcodes(&Style::new(0))
        .unwrap();
    assert_eq!(
        opcodes.rows,
        [("i32.mul".to_owned(), 3), ("end".to_owned(), 1)]
    );

    std::fs::write(
        &path,
        wat::parse_str(text.replace("i32.mul", "i32.add")).unwrap(),
    )
    .unwrap();
    let changed = annotate(&profile, &finder, &[Language::Wasm]);
    assert!(changed.warnings[0].contains("has changed since the recording"));
    assert!(!changed.text.contains("i32."), "{}", changed.text);
}

#[test]
fn x86_tables_and_constants_are_not_taken_for_instructions() {
    let bytes = [
        &[0x48, 0x8d, 0x05, 2, 0, 0, 0][..], // lea rax, [rip + 2]
        &[0xff, 0xe0],                       // jmp rax
        &[8, 0, 0, 0, 16, 0, 0, 0],
        &[0xf2, 0x0f, 0x10, 0x05, 3, 0, 0, 0], // movsd xmm0, [rip + 3]
        &[0x75, 0xf6, 0xc3],                   // jnz, ret
        &[0x90; 8],
    ];
    let profile = code_of(InstructionSet::X86_64, &bytes.concat(), &[0x11, 0x19]);
    assert_eq!(
        rows(&annotate(&profile, &Finder::default(), &[]))[1..],
        [
            "7 jmp rax",
            "9 .case 0x11",
            "d .case 0x19",
            "50.00% 50.00% 11 movsd xmm0, qword [rip + 0x3]",
            "50.00% 50.00% 19 jnz 0x11",
            "1b ret",
            "1c .byte 90 90 90 90 90 90 90 90",
        ]
    );
}

#[test]
fn aarch64_is_disassembled_on_any_machine() {
    let words = [0x8b01_0000_u32, 0x17ff_ffff, 0xd65f_03c0].map(u32::to_le_bytes);
    let profile = code_of(InstructionSet::Aarch64, words.as_flattened(), &[4]);
    assert_eq!(
        rows(&annotate(&profile, &Finder::default(), &[])),
        ["0 add x0, x0, x1", "100.00% 100.00% 4 b 0x0", "8 ret"]
    );
}

#[test]
fn pairs_do_not_cross_a_branch_or_its_target() {
    let add = BinaryOperands::new(XReg::x0, XReg::x0, XReg::x1);
    let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
    encode::push_frame(&mut bytes);
    for _ in 0..2 {
        offsets.push(bytes.len() as u32);
        encode::xadd32(&mut bytes, add);
    }
    let back = 1 - bytes.len() as i32;
    offsets.extend([bytes.len() as u32; 3]);
    encode::br_if32(&mut bytes, XReg::x0, back);
    encode::ret(&mut bytes);
    let (profile, finder) = (
        code_of(InstructionSet::PULLEY, &bytes, &offsets),
        Finder::default(),
    );
    let pairs = Listings::new(&profile, &finder)
        .opcode_pairs(&Style::new(0))
        .unwrap();
    assert_eq!(
        pairs.rows,
        [
            ("xadd32 + br_if32".to_owned(), 4),
            ("xadd32 + xadd32".to_owned(), 2)
        ]
    );
}

#[test]
fn bytecode_of_another_version_is_not_disassembled() {
    let is_refused = |profile: &Profile| {
        let text = annotate(profile, &Finder::default(), &[]).text;
        text.contains("not that of this version of Pulley") && !text.contains("offset")
    };
    let own = Profile::from_bytes(FIB).unwrap();
    let (_, fib) = own.codes().next().unwrap();
    assert!(!is_refused(&own));
    assert!(is_refused(&code_of(
        InstructionSet::Pulley(Some(47)),
        &fib.bytes,
        &[0]
    )));
    assert!(is_refused(&code_of(
        InstructionSet::Pulley(None),
        &fib.bytes,
        &[1]
    )));

    // A version with one opcode more or less, anywhere among those that `fib` uses.
    let starts = [
        0, 5, 0xc, 0x10, 0x13, 0x16, 0x1e, 0x21, 0x24, 0x27, 0x2b, 0x33, 0x36, 0x39, 0x3e, 0x40,
        0x45,
    ];
    for (first_moved, step) in (0..0xab).flat_map(|opcode| [(opcode, 1), (opcode, -1)]) {
        let mut bytes = fib.bytes.clone();
        for start in starts
            .into_iter()
            .filter(|start| fib.bytes[*start] >= first_moved)
        {
            bytes[start] = bytes[start].wrapping_add_signed(step);
        }
        let mut recorder = Recorder::new(Vec::new());
        recorder.add_function(4096, "fib", &bytes).unwrap();
        recorder.add_sample(4096).unwrap();
        let profile = Profile::from_bytes(&recorder.finish().unwrap()).unwrap();
        assert!(is_refused(&profile), "{first_moved} by {step}");
    }
}

#[test]
fn damaged_code_neither_panics_nor_hangs() {
    let mut table = Vec::new();
    encode::push_frame(&mut table);
    encode::br_table32(&mut table, XReg::x0, u32::MAX);
    let sets = [
        InstructionSet::X86_64,
        InstructionSet::Aarch64,
        InstructionSet::PULLEY,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..300).map(|_| Vec::from_iter((0..200).map(|_| random.u8(..))));
    for (bytes, set) in noise
        .chain([table])
        .flat_map(|bytes| sets.map(|set| (bytes.clone(), set)))
    {
        let text = annotate(&code_of(set, &bytes, &[0]), &Finder::default(), &[]).text;
        assert!(
            text.contains("100.00%") || text.contains("not disassembled"),
            "{text}"
        );
    }
}

#[cfg(unix)]
#[test]
fn files_without_end_are_neither_source_nor_modules() {
    let folder = tempfile::tempdir().unwrap();
    let [pipe, huge] = ["pipe", "huge"].map(|name| folder.path().join(name));
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    std::fs::File::create(huge)
        .unwrap()
        .set_len(33 << 20)
        .unwrap();
    std::fs::write(folder.path().join("lines"), "\n".repeat(1_000_001)).unwrap();
    for (name, cause) in [
        ("pipe", "not a regular file"),
        ("huge", "limit of 32 MiB"),
        ("lines", "a million lines"),
    ] {
        let listed = annotate(&lines_of(name, &[(2, 1)]), &finder(folder.path()), &[]);
        assert!(listed.warnings[0].contains(cause), "{:?}", listed.warnings);
    }

    struct Greedy;
    impl wasmheat_report::Toolchain for Greedy {
        fn assemble(&self, path: &Path) -> Option<Vec<u8>> {
            panic!("{} would be read to its end", path.display())
        }

        fn compile(&self, _: &[u8], _: &[u32], _: InstructionSet) -> Result<Vec<Code>, String> {
            panic!("there is no module")
        }
    }
    let mut finder = Finder::default();
    finder.toolchain = Some(Box::new(Greedy));
    for path in [pipe.to_str().unwrap(), "/dev/zero", "/proc/self/pagemap"] {
        let (mut profile, mut mapping) = (empty(), Mapping::new(path));
        mapping.build_id = "0".repeat(32);
        profile.add_mapping(mapping);
        assert!(Listings::new(&profile, &finder).warnings()[0].contains("was not found"));
    }
}

#[test]
fn code_beyond_the_limit_is_not_disassembled() {
    let profile = code_of(InstructionSet::X86_64, &vec![0x90; (8 << 20) + 1], &[0]);
    let listed = annotate(&profile, &Finder::default(), &[Language::Machine]);
    assert!(listed.text.contains("limit of 8 MiB"), "{}", listed.text);
}

#[test]
fn one_function_cannot_take_a_page_past_its_limits() {
    // The first has too much code, and the rows of the second take too much room.
    for (bytes, step) in [(400_001, 100_000), (399_000, 10)] {
        let offsets = Vec::from_iter((0..bytes).step_by(step));
        let profile = code_of(
            InstructionSet::X86_64,
            &vec![0x90; bytes as usize],
            &offsets,
        );
        let mut page = Vec::new();
        write_html(&profile, &Finder::default(), &mut page).unwrap();
        let page = String::from_utf8(page).unwrap();
        assert!(page.contains("left out to keep this page small; see wasmheat annotate"));
        assert!(page.len() < 2 << 20 && !page.contains("\"nop\""));
    }
}

#[test]
fn a_page_that_is_not_written_whole_is_an_error() {
    let (profile, mut page) = (lines_of("a.c", &[(2, 1)]), Vec::new());
    write_html(&profile, &Finder::default(), &mut page).unwrap();
    let too_small = std::io::BufWriter::with_capacity(1 << 20, &mut page[1..]);
    assert!(write_html(&profile, &Finder::default(), too_small).is_err());
}
