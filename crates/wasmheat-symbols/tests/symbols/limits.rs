//! Small modules that would take a huge stack, or much time or memory.

use wasm_encoder::{CustomSection, Encode, Section};
use wasmheat_wasm::Binary;

use crate::support::{all_frames, edited, symbolizer};

const MODULE: &[u8] = b"\0asm\x01\0\0\0";
const COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

fn section(id: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![id];
    content.encode(&mut bytes);
    bytes
}

fn refusal(bytes: Vec<u8>) -> String {
    Binary::parse(bytes).err().unwrap().to_string()
}

#[test]
fn the_index_is_bounded() {
    let nested = |depth| {
        let wrap = |inner: Vec<u8>, _| [COMPONENT, &section(4, &inner)].concat();
        (1..depth).fold(COMPONENT.to_vec(), wrap)
    };
    assert!(Binary::parse(nested(100)).is_ok());
    assert!(refusal(nested(101)).contains("100 levels"));

    let modules = |count| [COMPONENT, &section(1, MODULE).repeat(count)].concat();
    assert_eq!(Binary::parse(modules(4095)).unwrap().module_count(), 4095);
    assert!(refusal(modules(4096)).contains("4096 core modules and components"));

    let mut imports = Vec::new();
    4_000_001_u32.encode(&mut imports);
    imports.extend([0, 0, 1, 0x70, 0, 0].repeat(4_000_001));
    assert!(refusal([MODULE, &section(2, &imports)].concat()).contains("4 million"));
}

/// A module with one function, and so many units of DWARF 4 with these entries.
fn with_dwarf(abbreviations: &[u8], entries: &[u8], units: usize, other: (&str, &[u8])) -> Vec<u8> {
    let mut module = wat::parse_str("(module (func $plain nop))").unwrap();
    let length = (entries.len() as u32 + 7).to_le_bytes();
    let unit = [&length[..], &[4, 0, 0, 0, 0, 0, 4], entries].concat();
    let info = unit.repeat(units);
    for (name, data) in [
        (".debug_abbrev", abbreviations),
        (".debug_info", &info),
        other,
    ] {
        let (name, data) = (name.into(), data.into());
        CustomSection { name, data }.append_to(&mut module);
    }
    module
}

/// How many frames its first instruction has, and the warnings.
fn outcome(module: &[u8]) -> (usize, String) {
    let mut symbolizer = symbolizer(module, None);
    let frames = all_frames(&mut symbolizer, module).remove(0);
    assert_eq!(frames.last().unwrap().name, "plain");
    (frames.len(), symbolizer.warnings().concat())
}

/// An abbreviation whose entries have children, an address and a length.
fn with_code(code: u8, tag: u8) -> [u8; 9] {
    [code, tag, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0]
}

#[test]
fn inlined_calls_cannot_overflow_the_stack() {
    let abbreviations = [with_code(1, 0x11), with_code(2, 0x2e), with_code(3, 0x1d)].concat();
    let nested = |depth: usize| {
        let codes = [1, 2].into_iter().chain(std::iter::repeat_n(3, depth));
        let mut entries = Vec::from_iter(codes.flat_map(|code| [code, 2, 0, 0, 0, 3]));
        entries.extend(vec![0; depth + 2]);
        outcome(&with_dwarf(&abbreviations, &entries, 1, ("", &[])))
    };
    assert_eq!(nested(256), (257, String::new()));
    let (frames, warning) = nested(200_000);
    assert!(frames == 1 && warning.contains("limit of 256"), "{warning}");
}

#[test]
fn nothing_is_inlined_at_the_entry_of_a_function() {
    let abbreviations = [with_code(1, 0x11), with_code(2, 0x2e), with_code(3, 0x1d)].concat();
    let entries = [
        [1, 2, 3].map(|code| [code, 2, 0, 0, 0, 3]).concat(),
        vec![0; 3],
    ]
    .concat();
    let module = with_dwarf(&abbreviations, &entries, 1, ("", &[]));
    assert_eq!(outcome(&module), (2, String::new()));
    let entry = Binary::parse(module.clone())
        .unwrap()
        .function_start(0, 0)
        .unwrap();
    let frames = symbolizer(&module, None).frames(entry);
    assert_eq!(Vec::from_iter(frames.iter().map(|it| &it.name)), ["plain"]);
}

#[test]
fn the_length_of_dead_code_does_not_overflow_its_address() {
    let abbreviations = [with_code(1, 0x11), with_code(2, 0x2e)].concat();
    let entries = [1, 2, 0, 0, 0, 3, 2, 0, 0, 0, 0, 3, 0, 0];
    let module = with_dwarf(&abbreviations, &entries, 1, ("", &[]));
    let unnamed = edited(&module, |name, data| {
        (name != "name").then(|| data.to_vec())
    });
    assert_eq!(symbolizer(&unnamed, None).functions(0, &|_| true), []);
}

#[test]
fn tables_that_are_shared_without_end_are_refused() {
    let assert_refused = |module: Vec<u8>| {
        let (_, warning) = outcome(&module);
        assert!(warning.contains("many times their size"), "{warning}");
    };
    let entries = [&[1, 2, 0, 0, 0, 3][..], &[2, 0, 0, 0, 0].repeat(20_000)].concat();
    let with_ranges = [&with_code(1, 0x11)[..], &[2, 0x2e, 0, 0x55, 0x17, 0, 0]].concat();
    let ranges = [1, 0, 0, 0, 2, 0, 0, 0].repeat(20_000);
    assert_refused(with_dwarf(
        &with_ranges,
        &entries,
        1,
        (".debug_ranges", &ranges),
    ));

    let empty_attributes = [&[1, 0x11, 1][..], &[0x3f, 0x19].repeat(50_000), &[0, 0]].concat();
    assert_refused(with_dwarf(&empty_attributes, &[1; 50_000], 1, ("", &[])));

    let header = [
        &[1, 1, 1, 0, 1, 1, 0][..],
        &b"a\0\0\0\0".repeat(20_000),
        &[0],
    ]
    .concat();
    let [whole, rest] = [6, 0].map(|more| (header.len() as u32 + more).to_le_bytes());
    let lines = [&whole[..], &[4, 0], &rest, &header].concat();
    let with_lines = [1, 0x11, 0, 0x10, 0x17, 0, 0];
    assert_refused(with_dwarf(
        &with_lines,
        &[1, 0, 0, 0, 0],
        20_000,
        (".debug_line", &lines),
    ));
}

#[cfg(unix)]
#[test]
fn a_pipe_or_a_device_is_not_read_for_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let plain = wat::parse_str("(module (func $plain nop))").unwrap();
    for path in [pipe.to_str().unwrap(), "/dev/zero"] {
        let error = symbolizer(&plain, None)
            .use_symbols_file(path.as_ref())
            .unwrap_err();
        assert!(error.to_string().contains("not a regular file"), "{error}");
        for link in ["external_debug_info", "sourceMappingURL"] {
            let (_, warning) = outcome(&crate::support::with_section(plain.clone(), link, path));
            assert!(warning.contains("not a regular file"), "{warning}");
        }
    }
}
