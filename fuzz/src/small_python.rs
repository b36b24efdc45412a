//! Stand-ins for CPython 3.14, which has a table of offsets, and for 3.11, which needs DWARF.

use wasm_encoder::{CustomSection, Section};

const RUNTIME: u32 = 64;
const VERSION: u32 = 32;
const INTERPRETER: u32 = 768;
const THREAD: u32 = 784;
const FRAMES: [u32; 3] = [816, 848, 880];
const CODE: [u32; 2] = [912, 1088];

/// Each struct's name and size, and its members. A member's type is always the first struct.
type Struct = (&'static str, u8, &'static [(&'static str, u8)]);
const STRUCTS: [Struct; 11] = [
    ("PyObject", 8, &[("head", 0)]),
    ("pyruntimestate", 0, &[("interpreters", 32)]),
    ("_is", 0, &[("next", 0), ("threads", 4)]),
    ("_ts", 0, &[("next", 0), ("cframe", 8)]),
    ("_PyCFrame", 0, &[("current_frame", 4)]),
    (
        "_PyInterpreterFrame",
        0,
        &[
            ("f_code", 0),
            ("previous", 4),
            ("prev_instr", 8),
            ("owner", 12),
            ("is_entry", 13),
        ],
    ),
    (
        "PyCodeObject",
        0,
        &[
            ("co_filename", 20),
            ("co_qualname", 24),
            ("co_linetable", 28),
            ("co_firstlineno", 32),
            ("co_code_adaptive", 40),
        ],
    ),
    ("PyVarObject", 0, &[("ob_size", 8)]),
    ("PyBytesObject", 0, &[("ob_sval", 16)]),
    ("PyASCIIObject", 20, &[("length", 8), ("state", 16)]),
    ("PyCompactUnicodeObject", 28, &[]),
];

/// One Python function has called another.
pub fn memory(has_table: bool) -> Vec<u8> {
    let mut memory = vec![0; 1280];
    memory[..22].copy_from_slice(b"Python runtime state: ");
    let mut words = |at: u32, words: &[u32]| {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        memory[at as usize..][..bytes.len()].copy_from_slice(&bytes);
    };
    let text = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    if has_table {
        words(RUNTIME, &[text(b"xdeb"), text(b"ugpy"), 3 << 24 | 14 << 16]);
        let positions = [
            5, 9, 26, 32, 34, 36, 40, 42, 43, 44, 48, 50, 75, 76, 78, 79, 80,
        ];
        let offsets = [32, 4, 4, 4, 8, 12, 20, 24, 28, 32, 40, 8, 8, 16, 16, 8, 20];
        for (position, offset) in positions.into_iter().zip(offsets) {
            words(RUNTIME + 8 * position, &[offset]);
        }
    }
    words(VERSION, &[3 << 24 | 11 << 16]);
    words(RUNTIME + 32, &[INTERPRETER]);
    words(INTERPRETER, &[0, THREAD]);
    words(THREAD, &[0, FRAMES[0], THREAD]);
    words(FRAMES[0], &[CODE[0], FRAMES[1], CODE[0] + 44]);
    words(FRAMES[1], &[CODE[1], FRAMES[2], CODE[1] + 40]);
    words(FRAMES[2], &[0, 0, 0, 3]);
    for code in CODE {
        words(code + 20, &[code + 48, code + 80, code + 128, 10]);
        words(code + 56, &[4, 0, 0x64, text(b"a.py")]);
        words(code + 88, &[2, 0, 0x28, 0, 0, text(b"f\0\x77\x95")]);
        words(
            code + 136,
            &[8, 0, text(b"\xd8\0\0\xe8"), text(b"\x43\x01\xe0\0")],
        );
    }
    memory
}

pub fn debug_info() -> Vec<u8> {
    const HEADER: [u8; 7] = [4, 0, 0, 0, 0, 0, 4];
    const FIRST_STRUCT: u32 = 20;
    let entry = |code: u8, name: &str, rest: &[u8]| [&[code], name.as_bytes(), &[0], rest].concat();
    let mut unit = [&HEADER[..], &entry(1, "ceval.c", &[])].concat();
    for (name, size, members) in STRUCTS {
        unit.extend(entry(2, name, &[size]));
        for (name, offset) in members {
            unit.extend(entry(
                3,
                name,
                &[&[*offset][..], &FIRST_STRUCT.to_le_bytes()].concat(),
            ));
        }
        unit.push(0);
    }
    for (name, address) in [("_PyRuntime", RUNTIME), ("Py_Version", VERSION)] {
        unit.extend(entry(
            4,
            name,
            &[&[5, 3][..], &address.to_le_bytes()].concat(),
        ));
    }
    unit.push(0);
    [&(unit.len() as u32).to_le_bytes()[..], &unit].concat()
}

/// `code` is a module without data.
pub fn module(code: &[u8], memory: &[u8], debug_info: &[u8]) -> Vec<u8> {
    // A unit, a struct, a member and a variable.
    const ABBREVIATIONS: [&[u8]; 5] = [
        &[1, 0x11, 1, 3, 8, 0, 0],
        &[2, 0x13, 1, 3, 8, 0x0b, 0x0b, 0, 0],
        &[3, 0x0d, 0, 3, 8, 0x38, 0x0b, 0x49, 0x13, 0, 0],
        &[4, 0x34, 0, 3, 8, 2, 0x18, 0, 0],
        &[0],
    ];
    let mut module = code.to_vec();
    let mut data = wasm_encoder::DataSection::new();
    data.active(
        0,
        &wasm_encoder::ConstExpr::i32_const(0),
        memory.iter().copied(),
    );
    data.append_to(&mut module);
    for (name, data) in [
        (".debug_abbrev", &*ABBREVIATIONS.concat()),
        (".debug_info", debug_info),
    ] {
        let (name, data) = (name.into(), data.into());
        CustomSection { name, data }.append_to(&mut module);
    }
    module
}
