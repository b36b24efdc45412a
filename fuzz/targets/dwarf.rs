//! Damaged DWARF, from Clang and from the assembler of the text format.

#![no_main]

use std::ops::Range;
use std::sync::LazyLock;

use wasmheat_fuzz::{Patch, symbols};
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::Binary;
use wasmparser::{Parser, Payload};

const EXAMPLE: &[u8] = include_bytes!("../../examples/raytrace.wasm");
const TEXT: &str = include_str!("../../tests/cases/two-loops.wat");

/// Each section of DWARF, with the module that it is in.
static SECTIONS: LazyLock<Vec<(Vec<u8>, Range<usize>)>> = LazyLock::new(|| {
    let mut assembler = wat::Parser::new();
    assembler.generate_dwarf(wat::GenerateDwarf::Full);
    let assembled = assembler.parse_str(Some("a.wat".as_ref()), TEXT).unwrap();
    let mut sections = Vec::new();
    for module in [EXAMPLE, &assembled] {
        for payload in Parser::new(0).parse_all(module) {
            if let Payload::CustomSection(section) = payload.unwrap()
                && section.name().starts_with(".debug_")
                && !section.name().starts_with(".debug_loc")
            {
                sections.push((module.to_vec(), section.data_offset()..section.range().end));
            }
        }
    }
    sections
});

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u8, Patch)>)| {
    let (choice, patches) = input;
    let (module, _) = &SECTIONS[usize::from(choice) % SECTIONS.len()];
    let sections = Vec::from_iter(SECTIONS.iter().filter(|(other, _)| other == module));
    let mut bytes = module.clone();
    for (section, patch) in patches {
        let (_, range) = sections[usize::from(section) % sections.len()];
        Patch::apply_all(&[patch], &mut bytes[range.clone()]);
    }
    let binary = Binary::parse(bytes).unwrap();
    symbols::exercise(&binary, &mut Symbolizer::new(binary.clone(), None));
});
