//! Source maps and symbol maps.

#![no_main]

use std::sync::LazyLock;

use wasmheat_fuzz::symbols;
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::Binary;

static MODULE: LazyLock<Binary> = LazyLock::new(|| {
    let text = format!("(module (func {0}) (func {0}))", "nop ".repeat(20));
    Binary::parse(wat::parse_str(text).unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json).unwrap();
    let mut symbolizer = Symbolizer::new(MODULE.clone(), None);
    if symbolizer.use_symbols_file(file.path()).is_ok() {
        symbols::exercise(&MODULE, &mut symbolizer);
    }
});
