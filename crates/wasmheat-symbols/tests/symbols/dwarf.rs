use std::collections::HashSet;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use wasmheat_symbols::Frame;

use crate::support::{EXAMPLE, all_frames, edited, instructions, real_program, symbolizer};

#[test]
fn nested_inlines_have_their_own_lines() {
    let source = include_str!("../../../../examples/raytrace.c");
    let line_of =
        |text: &str| source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
    let expected = [
        ("dot", line_of("float dot(")),
        ("distance_to", line_of("float along =")),
        ("nearest_hit", line_of("float candidate =")),
    ];
    let frames = all_frames(&mut symbolizer(EXAMPLE, None), EXAMPLE);
    let found = frames.iter().find(|frames| {
        frames
            .iter()
            .map(|at| (at.name.as_str(), at.line))
            .eq(expected)
    });
    let found = found.unwrap();
    assert!(
        found
            .iter()
            .all(|frame| frame.file.ends_with("examples/raytrace.c"))
    );
    assert_eq!(found[1].start_line, line_of("float distance_to("));
}

#[test]
fn broken_dwarf_gives_a_warning_and_the_name_section() {
    for section in [".debug_info", ".debug_abbrev", ".debug_line"] {
        let broken = edited(EXAMPLE, |name, data| {
            Some(if name == section {
                vec![0xf7; 99]
            } else {
                data.to_vec()
            })
        });
        let mut symbolizer = symbolizer(&broken, None);
        let frames = all_frames(&mut symbolizer, &broken);
        assert!(frames.iter().any(|frames| frames[0].name == "nearest_hit"));
        assert!(symbolizer.warnings()[0].contains("DWARF"), "{section}");
    }
}

#[test]
fn damaged_dwarf_never_panics() {
    for seed in 1..40 {
        let damaged = edited(EXAMPLE, |name, data| {
            let flip = |(at, byte): (usize, &u8)| {
                if name.starts_with(".debug") && at % 1499 == seed * 37 {
                    !byte
                } else {
                    *byte
                }
            };
            Some(data.iter().enumerate().map(flip).collect())
        });
        let mut symbolizer = symbolizer(&damaged, None);
        for offset in instructions(&damaged).1.into_iter().step_by(50) {
            assert!(!symbolizer.frames(offset).is_empty());
        }
    }
}

#[test]
fn dwarf_for_code_that_has_moved_is_not_believed() {
    // The count of functions, padded, moves every body by four bytes.
    let padded = |data: &[u8]| [&[data[0] | 0x80, 0x80, 0x80, 0x80, 0], &data[1..]].concat();
    let moved = edited(EXAMPLE, |name, data| {
        Some(if name == "10" {
            padded(data)
        } else {
            data.to_vec()
        })
    });
    let mut symbolizer = symbolizer(&moved, None);
    let frames = all_frames(&mut symbolizer, &moved);
    assert!(frames.iter().flatten().all(|frame| frame.name != "dot"));
    assert!(symbolizer.warnings()[0].contains("do not line up"));
    assert_eq!(symbolizer.inlined_calls(0, &|_| true), []);
    let keys = instructions(&moved)
        .1
        .into_iter()
        .map(|at| symbolizer.line_key(at));
    assert_eq!(HashSet::<_>::from_iter(keys).len(), 1);

    let unnamed = edited(&moved, |name, data| (name != "name").then(|| data.to_vec()));
    let functions = self::symbolizer(&unnamed, None).functions(0, &|_| true);
    assert!(!functions.is_empty() && functions.iter().all(|it| it.is_export_alone));
}

#[test]
fn a_damaged_unit_costs_only_its_own_functions() {
    let expected = all_frames(&mut symbolizer(EXAMPLE, None), EXAMPLE);
    let is_own = |frames: &[Frame]| {
        frames
            .last()
            .unwrap()
            .declaring_file
            .ends_with("crt1-command.c")
    };
    assert!(expected.iter().any(|frames| is_own(frames)));
    // The first entry of the first unit gets an abbreviation that does not exist.
    let damaged = edited(EXAMPLE, |name, data| {
        let mut data = data.to_vec();
        if name == ".debug_info" {
            data[11] = 0x7f;
        }
        Some(data)
    });
    let mut symbolizer = symbolizer(&damaged, None);
    for (frames, expected) in all_frames(&mut symbolizer, &damaged).iter().zip(&expected) {
        match is_own(expected) {
            true => assert_eq!((frames.len(), frames[0].line), (1, 0)),
            false => assert_eq!(frames, expected),
        }
    }
    let [warning] = &symbolizer.warnings()[..] else {
        panic!("{:?}", symbolizer.warnings());
    };
    assert!(
        warning.contains("is used, except for 1 of its"),
        "{warning}"
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn split_dwarf_gives_the_frames_of_whole_dwarf_or_a_warning() {
    let frames = |path: &Path, symbols: Option<&Path>| {
        let bytes = std::fs::read(path).unwrap();
        let mut symbolizer = symbolizer(&bytes, Some(path));
        symbols.inspect(|path| symbolizer.use_symbols_file(path).unwrap());
        let frames = all_frames(&mut symbolizer, &bytes);
        let inlined = symbolizer.inlined_calls(0, &|name| name == "rot");
        (frames, inlined, symbolizer.warnings().concat())
    };
    let whole = frames(&real_program("symbols/plain/app.wasm"), None);
    assert!(!whole.1.is_empty());
    for version in [4, 5] {
        let built = |form: &str, name: &str| {
            real_program(&format!("symbols/split/{form}-{version}/{name}"))
        };
        for form in ["dwo", "dwp"] {
            assert!(
                frames(&built(form, "app.wasm"), None) == whole,
                "{form}-{version}"
            );
        }
        let folder = tempfile::tempdir().unwrap();
        let alone = folder.path().join("app.wasm");
        std::fs::copy(built("dwo", "app.wasm"), &alone).unwrap();
        assert!(frames(&alone, Some(&built("dwp", "app.wasm.dwp"))) == whole);
        let (_, inlined, warning) = frames(&alone, None);
        assert!(
            inlined.is_empty() && warning.contains("app.dwo was not found"),
            "{warning}"
        );

        let other = |name: &str| {
            real_program(&format!("symbols/split/{name}").replace('*', &(9 - version).to_string()))
        };
        std::fs::copy(other("dwo-*/app.dwo"), folder.path().join("app.dwo")).unwrap();
        let (_, inlined, warning) = frames(&alone, None);
        assert!(
            inlined.is_empty() && warning.contains("from another build"),
            "{warning}"
        );
        let refused = symbolizer(&std::fs::read(&alone).unwrap(), None)
            .use_symbols_file(&other("dwp-*/app.wasm.dwp"));
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("none of the module's units")
        );
    }
}

#[test]
fn dead_code_at_address_zero_hides_no_function() {
    let tombstones_to_zero = |name: &str, data: &[u8]| {
        let mut data = data.to_vec();
        let places: Vec<_> = (0..data.len())
            .filter(|at| data[*at..].starts_with(&[0xff; 4]))
            .collect();
        if name == ".debug_info" || name == ".debug_line" {
            assert!(!places.is_empty());
            places.into_iter().for_each(|at| data[at..][..4].fill(0));
        }
        Some(data)
    };
    let zeroed = edited(EXAMPLE, tombstones_to_zero);
    let expected = all_frames(&mut symbolizer(EXAMPLE, None), EXAMPLE);
    let mut symbolizer = symbolizer(&zeroed, None);
    let found = all_frames(&mut symbolizer, &zeroed);
    assert_eq!(symbolizer.warnings(), [""; 0]);
    for (frames, expected) in found.iter().zip(&expected) {
        assert_eq!(frames, expected);
    }
}

#[test]
#[ignore = "needs guests/build and guests/symbols/build"]
fn frames_agree_with_llvm_symbolizer() {
    // DWARF 4 and 5, from Clang, rustc and Zig, and split.
    for name in [
        "sqlite.wasm",
        "quickjs.wasm",
        "cpython.wasm",
        "shapes.wasm",
        "json.wasm",
        "primes-zig.wasm",
        "symbols/split/dwp-4/app.wasm",
        "symbols/split/dwp-5/app.wasm",
    ] {
        let path = real_program(name);
        let bytes = std::fs::read(&path).unwrap();
        let (code, offsets) = instructions(&bytes);
        let offsets: Vec<_> = offsets
            .iter()
            .step_by(offsets.len().div_ceil(3000))
            .collect();
        let mut addresses = tempfile::tempfile().unwrap();
        offsets
            .iter()
            .for_each(|offset| writeln!(addresses, "{}", offset.0 - code).unwrap());
        addresses.rewind().unwrap();
        let mut llvm = Command::new("llvm-symbolizer-19");
        let answers = llvm
            .args(["--no-demangle", "--obj"])
            .arg(&path)
            .stdin(addresses)
            .output()
            .unwrap();

        let mut symbolizer = symbolizer(&bytes, Some(&path));
        let (mut compared, mut inlined) = (0, 0);
        for (offset, answer) in offsets
            .iter()
            .zip(String::from_utf8(answers.stdout).unwrap().split("\n\n"))
        {
            let theirs: Vec<_> = answer.lines().collect();
            if theirs[1].starts_with("??") {
                continue;
            }
            let ours = symbolizer.frames(**offset);
            assert_eq!(
                ours.len() * 2,
                theirs.len(),
                "{name} at {offset:?}: {ours:#?}\n{answer}"
            );
            for (depth, (frame, theirs)) in ours.iter().zip(theirs.chunks(2)).enumerate() {
                let file = frame.file.rsplit('/').next().unwrap();
                let (place, column) = theirs[1].rsplit_once(':').unwrap();
                assert!(
                    place.ends_with(&format!("{file}:{}", frame.line)),
                    "{name}: {frame:?}\n{answer}"
                );
                assert!(
                    frame.line == 0 || column == frame.column.to_string(),
                    "{name}: {frame:?}\n{answer}"
                );
                // For the outermost frame, either tool may prefer the name section.
                assert!(
                    frame.system_name == theirs[0] || depth + 1 == ours.len(),
                    "{name}: {frame:?}\n{answer}"
                );
            }
            compared += 1;
            inlined += usize::from(ours.len() > 1);
        }
        assert!(
            compared * 2 > offsets.len() && inlined > 20,
            "{name}: {compared}, {inlined}"
        );
        assert_eq!(symbolizer.warnings(), [""; 0]);
    }
}
